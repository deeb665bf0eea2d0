// Gather and scatter on the CPU, as sparse products vectorised over channels. There are three routes:
//   in place  both sides are channels-last and in the summing type, so vectors load straight from them;
//   packed    otherwise one block of channels of the source is first transposed into a cached pack;
//   blocks    with few channels, or few samples for the maps' size, no matrix is worth building.
#include "sampling/cpu.h"

#include "sampling/batches.h"
#include "sampling/cpu_blocks.h"

namespace mmrot {
namespace {

constexpr int64_t kTaskSamples = 1 << 11;   // in a batch that one thread builds and uses while it is cached
constexpr int64_t kBatchSamples = 1 << 20;  // 32 MB of taps
constexpr int64_t kWaveSamples = 1 << 21;
constexpr int64_t kLeastForMatrix = 128;  // cells times channels on an image, to repay its matrix

template <class T>
ChannelRange group_channels(const Sampling<T>& sampling, const Planes& cells, int group) {
  const int count = cells.channels / sampling.groups;
  return {group * count, count};
}

template <class T>
ChannelRange block_of(ChannelRange channels, int64_t block) {
  return {int(channels.first + block * kBlock<T>),
          int(lesser<int64_t>(kBlock<T>, channels.count - block * kBlock<T>))};
}

template <class T>
bool works_in_place(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells) {
  const auto ready = [](const Planes& planes) {
    return (planes.interleaved || planes.pixels() == 1) && planes.dtype == dtype_of<T>;
  };
  return cells.channels / sampling.groups % kBlock<T> == 0 && ready(cells) &&
         std::all_of(maps.level, maps.level + maps.levels, ready);
}

template <Write kWrite, class T>
void multiply_in_place(const TapMatrix<T>& matrix, typename TapMatrix<T>::Rows rows, const T* from,
                       const Planes& target, ChannelRange channels) {
  constexpr int kWide = 8 * kLanes<T>;  // enough independent sums to keep the multipliers busy
  const int64_t stride = target.channels;
  T* to = target.at_position<T>(rows.run.first, channels.first);
  for (int row = rows.first; row < rows.first + rows.run.count; ++row, to += stride) {
    if (kWrite == Write::kAdd && !matrix.has_taps(row, 1)) continue;
    int c = 0;
    for (; c + kWide <= channels.count; c += kWide) {
      matrix.template multiply_row<kWide, kWrite>(row, from + c, stride, to + c);
    }
    for (; c < channels.count; c += kBlock<T>) {
      matrix.template multiply_row<kBlock<T>, kWrite>(row, from + c, stride, to + c);
    }
  }
}

// target = matrix × source over some channels.
template <class T>
struct Product {
  TapMatrix<T> matrix;
  const Planes *source, *target;
  ChannelRange channels;
  Write write;
};

template <class T>
void multiply_in_place(const std::vector<Product<T>>& products) {
  for (const Product<T>& product : products) {
    const auto& rows = product.matrix.rows();
    const T* from = product.source->template at<T>(0, product.channels.first);
    const auto multiply = product.write == Write::kAdd ? multiply_in_place<Write::kAdd, T>
                                                       : multiply_in_place<Write::kReplace, T>;
    // Long pieces, so that two threads seldom fault in the same huge page.
    parallel_ranges(rows.size(), ceil_div(rows.size() + 1, 32), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        multiply(product.matrix, rows[i], from, *product.target, product.channels);
    });
  }
}

template <class T>
void multiply_packed(const std::vector<Product<T>>& products) {
  const int64_t blocks = ceil_div(products[0].channels.count, kBlock<T>);
  int64_t pack_size = 0;
  for (const Product<T>& product : products)
    pack_size = greater<int64_t>(pack_size, product.matrix.pack_size());
  run_workers(products.size() * blocks, [&](TaskQueue& queue) {
    TileMover<T> mover;
    Buffer<T> pack(pack_size * kBlock<T>), tile(kMaxRun * kBlock<T>);
    for (int64_t task; queue.take(task);) {
      const Product<T>& product = products[task % products.size()];
      const ChannelRange channels = block_of<T>(product.channels, task / products.size());
      product.matrix.fill_pack(mover, *product.source, channels, pack.data());
      for (const auto& rows : product.matrix.rows()) {
        if (product.write == Write::kAdd && !product.matrix.has_taps(rows.first, rows.run.count)) continue;
        for (int i = 0; i < rows.run.count; ++i) {
          product.matrix.template multiply_row<kBlock<T>>(rows.first + i, pack.data(), kBlock<T>,
                                                          &tile[i * kBlock<T>]);
        }
        mover.write(tile.data(), *product.target, rows.run, channels, product.write);
      }
    }
  });
}

// Builds each wave's products in parallel, as prepare(batch), and then multiplies them out.
template <class T, class Prepare>
void multiply_batches(const Batches& batches, bool in_place, const Prepare& prepare) {
  batches.for_each_wave(kWaveSamples, [&](const Batch* wave, int64_t count) {
    std::vector<Product<T>> products(count);
    parallel_ranges(count, 1, [&](int64_t i, int64_t) { products[i] = prepare(wave[i]); });
    in_place ? multiply_in_place(products) : multiply_packed(products);
  });
}

// By the shapes alone: the routes round differently, and one RoI must not change the bits of another.
template <class T>
bool suits_blocks(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells) {
  const int64_t channels = cells.channels / sampling.groups;
  const int64_t images = lesser(sampling.count, int64_t(maps.levels) * maps.level[0].images);
  if (channels <= (sampling.one_sample ? 16 : 12)) return true;
  if (cells.positions() * channels < kLeastForMatrix * images) return true;
  // Lone samples far apart would leave most of each pack unread.
  const Planes& map = maps.level[maps.levels - 1];
  return sampling.one_sample && sampling.unordered && !map.interleaved &&
         16 * cells.positions() < images * map.pixels();
}

// Blocks add to a pixel without compensation. For a very few channels a matrix would be too slow even so.
template <class T>
bool crowds_pixels(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells) {
  return cells.channels / sampling.groups > 4 &&
         count_samples(sampling) > kShortSum * maps.level[0].positions();
}

template <class T>
void gather_by_matrix(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells,
                      Quantity quantity) {
  if (works_in_place(sampling, maps, cells)) {
    const Batches batches(sampling, maps, kTaskSamples, Batches::kUsedImages);
    const int64_t count = batches.all().size();
    return parallel_ranges(count, ceil_div(count + 1, 32), [&](int64_t begin, int64_t end) {
      for (const Batch* batch = &batches.all()[begin]; begin < end; ++begin, ++batch) {
        const Planes& map = maps.level[batch->level];
        const ChannelRange channels = group_channels(sampling, cells, batch->group);
        const TapMatrix<T> matrix(sampling, *batch, map, cells, quantity);
        for (const auto& rows : matrix.rows()) {
          multiply_in_place<Write::kReplace>(matrix, rows, map.at<T>(batch->image, channels.first), cells,
                                             channels);
        }
      }
    });
  }
  multiply_batches<T>(Batches(sampling, maps, kBatchSamples, Batches::kUsedImages), false,
                      [&](const Batch& batch) {
                        const Planes& map = maps.level[batch.level];
                        TapMatrix<T> matrix(sampling, batch, map, cells, quantity);
                        matrix.pack_pixels(batch.image * map.pixels(), map.pixels());
                        return Product<T>{std::move(matrix), &map, &cells,
                                          group_channels(sampling, cells, batch.group), Write::kReplace};
                      });
}

// Calls visit(mover, tile, run) on runs that cover `planes`. `tile` has room for two.
template <class T, class Visit>
void for_each_run(const Planes& planes, const Visit& visit) {
  const int64_t per_image = ceil_div(planes.pixels(), kMaxRun);
  run_workers(planes.images * per_image, [&](TaskQueue& queue) {
    TileMover<T> mover;
    Buffer<T> tile(2 * kMaxRun * kBlock<T>);
    for (int64_t task; queue.take(task);) {
      const int first = task % per_image * kMaxRun;
      visit(mover, tile.data(),
            Run{int(task / per_image * planes.pixels() + first), lesser(kMaxRun, planes.pixels() - first)});
    }
  });
}

template <class T>
void swap_pairs(T* values, int count) {
  for (int i = 0; i < count; i += kLanes<T>) store(values + i, swapped_lanes<1>(load(values + i)));
}

// to[field * step] = the product of `a` and `b` at that field's cell, summed over its group's channels.
template <class T>
void dot_cells(const Sampling<T>& sampling, const Planes& a, const Planes& b, T* to, int step) {
  for_each_run<T>(a, [&](TileMover<T>& mover, T* tile, Run run) {
    T* other = tile + kMaxRun * kBlock<T>;
    for (int group = 0; group < sampling.groups; ++group) {
      const ChannelRange channels = group_channels(sampling, a, group);
      Vec<T> sums[kMaxRun];
      std::fill_n(sums, run.count, Vec<T>{});
      const auto add = [&](const T* x, const T* y, int64_t stride, int count) {
        for (int i = 0; i < run.count; ++i) {
          Vec<T> sum = sums[i];
          for (int c = 0; c < count; c += kLanes<T>)
            sum += load(x + i * stride + c) * load(y + i * stride + c);
          sums[i] = sum;
        }
      };
      if (works_in_place(sampling, Pyramid{{a}, 1}, b)) {
        add(a.at_position<T>(run.first, channels.first), b.at_position<T>(run.first, channels.first),
            a.channels, channels.count);
      } else {
        for (int block = 0; block < ceil_div(channels.count, kBlock<T>); ++block) {
          mover.read(a, run, block_of<T>(channels, block), tile);
          mover.read(b, run, block_of<T>(channels, block), other);
          add(tile, other, kBlock<T>, kBlock<T>);
        }
      }
      for (int i = 0; i < run.count; ++i) {
        T sum = 0;
        for (int lane = 0; lane < kLanes<T>; ++lane) sum += sums[i][lane];
        const int position = run.first + i;
        to[sampling.field_index(position / sampling.cells(), group, position % sampling.cells()) * step] =
            sum;
      }
    }
  });
}

}  // namespace

void copy_features(Cpu, const Features& from, const Features& to, Pairs pairs) {
  dispatch_sums(from.tensor(), [&](auto sum) {
    using T = decltype(sum);
    const ChannelRange all{0, from.planes().channels};
    for_each_run<T>(from.planes(), [&](TileMover<T>& mover, T* tile, Run run) {
      for (int block = 0; block < ceil_div(all.count, kBlock<T>); ++block) {
        mover.read(from.planes(), run, block_of<T>(all, block), tile);
        if (pairs == Pairs::kSwap) swap_pairs(tile, run.count * kBlock<T>);
        mover.write(tile, to.planes(), run, block_of<T>(all, block), Write::kReplace);
      }
    });
  });
}

template <class T>
void gather_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells) {
  const Pyramid pyramid = pyramid_of(maps);
  if (suits_blocks(sampling, pyramid, cells.planes()))
    return ByBlocks<T>{sampling, pyramid, cells.planes()}.gather();
  gather_by_matrix(sampling, pyramid, cells.planes(), Quantity::kValue);
}

template <class T>
void scatter_on_cpu(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write) {
  const Pyramid pyramid = pyramid_of(maps);
  const Planes& source = cells.planes();
  std::optional<Batches> batches;
  if (!suits_blocks(sampling, pyramid, source) || crowds_pixels(sampling, pyramid, source))
    batches.emplace(sampling, pyramid, kBatchSamples, Batches::kAllImages);
  if ((!batches || batches->has_parts()) && pyramid.level[0].dtype != dtype_of<T>) {
    Levels sums;  // Pixels are added to more than once, and must be rounded only once.
    for (const Features& map : maps) sums.push_back(map.empty_like(dtype_of<T>, map.planes().interleaved));
    scatter_on_cpu(sampling, cells, sums, Write::kReplace);
    for (size_t level = 0; level < maps.size(); ++level) copy_features(Cpu{}, sums[level], maps[level]);
  } else if (!batches) {
    if (write == Write::kReplace) {
      for (Features map : maps) map.zero();
    }
    ByBlocks<T>{sampling, pyramid, source}.scatter();
  } else {
    const bool in_place = works_in_place(sampling, pyramid, source);
    multiply_batches<T>(*batches, in_place, [&](const Batch& batch) {
      const Planes& map = pyramid.level[batch.level];
      const Write how = batch.part > 0 ? Write::kAdd : write;
      return Product<T>{TapMatrix<T>(sampling, batch, map, source, Quantity::kValue)
                            .transposed(batch.image * map.pixels(), map.pixels(), !in_place, how),
                        &source, &map, group_channels(sampling, source, batch.group), how};
    });
  }
}

template <class T>
void field_gradients_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells,
                            FieldGradients<T> gradients) {
  const Pyramid pyramid = pyramid_of(maps);
  if (suits_blocks(sampling, pyramid, cells.planes()))
    return ByBlocks<T>{sampling, pyramid, cells.planes()}.field_gradients(gradients);
  const Features derivative = cells.empty_like(dtype_of<T>, cells.planes().interleaved);
  const auto contract = [&](Quantity quantity, T* to, int step) {
    gather_by_matrix(sampling, pyramid, derivative.planes(), quantity);
    dot_cells(sampling, derivative.planes(), cells.planes(), to, step);
  };
  if (gradients.offset) {
    contract(Quantity::kByOffsetX, gradients.offset, 2);
    contract(Quantity::kByOffsetY, gradients.offset + 1, 2);
  }
  if (gradients.mask) contract(Quantity::kByMask, gradients.mask, 1);
}

#define INSTANTIATE(T)                                                                     \
  template void gather_on_cpu(const Sampling<T>&, const Levels&, const Features&);         \
  template void scatter_on_cpu(const Sampling<T>&, const Features&, const Levels&, Write); \
  template void field_gradients_on_cpu(const Sampling<T>&, const Levels&, const Features&, FieldGradients<T>)
INSTANTIATE(float);
INSTANTIATE(double);

}  // namespace mmrot
