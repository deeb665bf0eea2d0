// Gather and scatter on the CPU, as sparse products vectorised over channels. There are three routes:
//   in place  both sides are channels-last and in the summing type, so vectors load straight from them;
//   packed    otherwise one block of channels of the source is first transposed into a cached pack;
//   direct    with too few channels to fill vectors, or few samples on each image, no matrix is worth
//   building.
#include "sampling/cpu.h"

#include "sampling/batches.h"
#include "sampling/cell_lanes.h"
#include "sampling/direct.h"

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

template <class T>
int64_t count_samples(const Sampling<T>& sampling) {
  int64_t samples = 0;
  for (int64_t i = 0; i < sampling.count; ++i) samples += sampling.samples(sampling.patches[i]);
  return samples * sampling.cells();
}

// Calls body(begin, end) on pieces of `count` tasks that share `samples`.
template <class Body>
void share_samples(int64_t count, int64_t samples, const Body& body) {
  parallel_ranges(count, 1 + count * kTaskSamples / (samples + count + 1), body);
}

template <class T>
void gather_in_lanes(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells, int64_t samples) {
  const CellsInLanes<T> lanes(sampling, cells);
  const int64_t vectors = lanes.vectors_per_patch();
  share_samples(sampling.count * vectors, samples * sampling.groups / kLanes<T>,
                [&](int64_t begin, int64_t end) {
                  with_storage_for<T>(cells.dtype, [&](auto s) {
                    for (int64_t i = begin; i < end; ++i)
                      lanes.template gather<decltype(s)>(i / vectors, i % vectors, maps);
                  });
                });
}

template <int kChannels, class T>
void gather_directly(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells, Quantity quantity,
                     int64_t samples) {
  share_samples(cells.positions(), samples * sampling.groups, [&](int64_t begin, int64_t end) {
    for (int position = int(begin); position < end; ++position) {
      for (int group = 0; group < sampling.groups; ++group) {
        const Cell<T> cell(sampling, position / sampling.cells(), group, position % sampling.cells());
        const Planes& map = maps.level[cell.patch().level];
        const ChannelRange range = group_channels(sampling, cells, group);
        for (int done = 0; done < range.count; done += kChannels) {
          const StridedChannels<kChannels> channels{range.first + done, range.first + range.count};
          T sums[kChannels];
          with_storage_for<T>(map.dtype, [&](auto s) {
            if (cell.is_long_sum())
              return gather_cell<decltype(s), CompensatedSum<T>>(cell, map, quantity, channels, sums);
            gather_cell<decltype(s), T>(cell, map, quantity, channels, sums);
          });
          with_storage_for<T>(cells.dtype,
                              [&](auto s) { write_cell<decltype(s)>(cells, position, channels, sums); });
        }
      }
    }
  });
}

// An image's batch stays on one thread.
template <class T>
void scatter_narrow(const Sampling<T>& sampling, const Planes& cells, const Pyramid& maps) {
  const Batches batches(sampling, maps, INT64_MAX, Batches::kUsedImages);
  parallel_ranges(batches.all().size(), 1, [&](int64_t task, int64_t) {
    const Batch& batch = batches.all()[task];
    const ChannelRange group = group_channels(sampling, cells, batch.group);
    const StridedChannels<kNarrow> channels{group.first, group.first + group.count};
    for (const int* patch = batch.patches; patch < batch.patches + batch.count; ++patch) {
      for (int cell = 0; cell < sampling.cells(); ++cell) {
        T values[kNarrow] = {};
        with_storage_for<T>(cells.dtype, [&](auto s) {
          read_cell<decltype(s)>(cells, *patch * sampling.cells() + cell, channels, values);
        });
        scatter_cell<T>(Cell<T>(sampling, *patch, batch.group, cell), maps, channels, values,
                        [](T* sum, T value) { *sum += value; });
      }
    }
  });
}

template <class T>
void gather_quantity(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells,
                     Quantity quantity) {
  const int64_t samples = count_samples(sampling), channels = cells.channels / sampling.groups;
  if (CellsInLanes<T>::suits(sampling, maps, cells, quantity))
    return gather_in_lanes(sampling, maps, cells, samples);
  if (channels <= kNarrow) return gather_directly<kNarrow>(sampling, maps, cells, quantity, samples);
  const int64_t images = lesser(sampling.count, int64_t(maps.levels) * maps.level[0].images);
  // By the shapes alone: the routes round differently, and one RoI must not change the bits of another.
  if (cells.positions() * channels < kLeastForMatrix * images)
    return gather_directly<8>(sampling, maps, cells, quantity, samples);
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

void copy_features(Cpu, const Features& from, const Features& to) {
  dispatch_sums(from.tensor(), [&](auto sum) {
    using T = decltype(sum);
    const ChannelRange all{0, from.planes().channels};
    for_each_run<T>(from.planes(), [&](TileMover<T>& mover, T* tile, Run run) {
      for (int block = 0; block < ceil_div(all.count, kBlock<T>); ++block) {
        mover.read(from.planes(), run, block_of<T>(all, block), tile);
        mover.write(tile, to.planes(), run, block_of<T>(all, block), Write::kReplace);
      }
    });
  });
}

template <class T>
void gather_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells) {
  gather_quantity(sampling, pyramid_of(maps), cells.planes(), Quantity::kValue);
}

template <class T>
void scatter_on_cpu(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write) {
  const Pyramid pyramid = pyramid_of(maps);
  const Planes& source = cells.planes();
  const Batches batches(sampling, pyramid, kBatchSamples, Batches::kAllImages);
  const bool narrow = source.channels / sampling.groups <= kNarrow;
  if ((narrow || batches.has_parts()) && pyramid.level[0].dtype != dtype_of<T>) {
    Levels sums;  // Pixels are added to more than once, and must be rounded only once.
    for (const Features& map : maps) sums.push_back(map.empty_like(dtype_of<T>, map.planes().interleaved));
    scatter_on_cpu(sampling, cells, sums, Write::kReplace);
    for (size_t level = 0; level < maps.size(); ++level) copy_features(Cpu{}, sums[level], maps[level]);
  } else if (narrow) {
    if (write == Write::kReplace) {
      for (Features map : maps) map.zero();
    }
    scatter_narrow(sampling, source, pyramid);
  } else {
    const bool in_place = works_in_place(sampling, pyramid, source);
    multiply_batches<T>(batches, in_place, [&](const Batch& batch) {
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
  const Features derivative = cells.empty_like(dtype_of<T>, cells.planes().interleaved);
  const auto contract = [&](Quantity quantity, T* to, int step) {
    gather_quantity(sampling, pyramid_of(maps), derivative.planes(), quantity);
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
