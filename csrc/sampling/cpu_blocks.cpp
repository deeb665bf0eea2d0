#include "sampling/cpu_blocks.h"

#include "common/parallel.h"
#include "sampling/sample_walk.h"

namespace mmrot {
namespace {

template <class T>
using Values = typename SampleBlock<T>::template List<T>;

// No result depends on how the work is cut, so the number of tasks may follow the number of threads.
template <class T>
int64_t count_tasks(const ByBlocks<T>& call, int per_thread) {
  constexpr double kLeastTask = 1 << 13;  // samples times channels
  const int64_t threads = torch::stable::get_num_threads();
  if (threads == 1) return 1;
  const double work = double(count_samples(call.sampling) + call.cells.positions()) * call.cells.channels;
  return int64_t(clamp<double>(work / kLeastTask, 1, threads * per_thread));
}

// Calls a use(block) on all the samples. Each thread gets its own from make_use(channels of a group).
template <class T, class MakeUse>
void for_each_block(const ByBlocks<T>& call, const MakeUse& make_use) {
  if (call.sampling.count == 0) return;
  const SampleWalk<T> walk(call.sampling, call.maps, call.cells);
  const Span patches{0, call.sampling.count}, fields{0, walk.fields()}, images{0, call.maps.level[0].images};
  const int64_t wanted = count_tasks(call, 8), by_patch = lesser(wanted, patches.size());
  const int64_t by_field = lesser(wanted / by_patch, fields.size());
  run_workers(by_patch * by_field, [&](TaskQueue& queue) {
    const typename SampleWalk<T>::Use use = make_use(walk.channels());
    for (int64_t task; queue.take(task);)
      walk.run(patches.part(task / by_field, by_patch), fields.part(task % by_field, by_field), images, use);
  });
}

}  // namespace

template <class T>
void ByBlocks<T>::gather() const {
  for_each_block(*this, [&](int channels) {
    return [this, channels, carries = Buffer<CompensatedSum<Vec<T>>>(1),
            values = Values<T>()](SampleBlock<T>& block) mutable {
      if (!block.closes) carries.resize(channels);
      for (int c = 0; c < channels; ++c) {
        block.interpolate(c, values);
        with_storage_for<T>(cells.dtype, [&](auto stored) {
          using S = decltype(stored);
          S* to = cells.at<S>(0, c);
          block.for_each_sum(values, carries[carries.size() > 1 ? c : 0],
                             [&](int cell, T sum) INLINE_LAMBDA { to[block.address[cell]] = S(sum); });
        });
      }
    };
  });
}

template <class T>
void ByBlocks<T>::gather_maxima(T* argmax) const {
  for_each_block(*this, [&](int channels) {
    return [this, argmax, channels, carries = Buffer<T>(channels),
            values = Values<T>()](SampleBlock<T>& block) mutable {
      const int64_t bins = sampling.cells();
      for (int c = 0; c < channels; ++c) {
        block.interpolate(c, values);
        with_storage_for<T>(cells.dtype, [&](auto stored) {
          using S = decltype(stored);
          S* to = cells.at<S>(0, c);
          for (int cell = 0; cell < block.cells; ++cell) {
            const int first = block.first[cell];
            const int above = block.first_above(values, cell, block.opens ? values[first] : carries[c]);
            if (!block.opens && above < 0) continue;
            const int winner = greater(above, first);
            to[block.address[cell]] = S(carries[c] = values[winner]);
            T* where =
                argmax + 2 * (block.field[cell] + (block.patch[cell] * int64_t(channels - 1) + c) * bins);
            where[0] = block.x[winner], where[1] = block.y[winner];
          }
        });
      }
    };
  });
}

// Each pixel belongs to one task, which adds to it in the order of the patches.
template <class T>
void ByBlocks<T>::scatter() const {
  if (sampling.count == 0 || cells.channels == 0) return;
  const SampleWalk<T> walk(sampling, maps, cells);
  const Span images{0, maps.level[0].images}, groups{0, sampling.groups}, channels{0, walk.channels()};
  const int64_t wanted = count_tasks(*this, 1), by_image = lesser(wanted, images.size());
  const int64_t by_group = lesser(wanted / by_image, groups.size());
  const int64_t by_channel = lesser(wanted / by_image / by_group, ceil_div(channels.size(), 4));
  parallel_ranges(by_image * by_group * by_channel, 1, [&](int64_t task, int64_t) {
    const Span own_groups = groups.part(task / by_channel % by_group, by_group);
    const Span own_channels = channels.part(task % by_channel, by_channel);
    Values<T> values;
    walk.run({0, sampling.count}, {own_groups.first * sampling.cells(), own_groups.stop * sampling.cells()},
             images.part(task / by_channel / by_group, by_image), [&](SampleBlock<T>& block) {
               for (int c = int(own_channels.first); c < own_channels.stop; ++c) {
                 block.read_cells(cells, c, values);
                 block.spread(values, c);
               }
             });
  });
}

// Each tap is read once, into its product with the cell's gradient. All three derivatives mix those products.
template <class T>
void ByBlocks<T>::field_gradients(FieldGradients<T> gradients) const {
  using V = Vec<T>;
  for_each_block(*this, [&](int channels) {
    return [this, gradients, channels,
            carries = Buffer<CompensatedSum<V>>(3)](SampleBlock<T>& block) mutable {
      Values<T> factors, products[4];
      for (int c = 0; c < channels; ++c) {
        block.read_cells(cells, c, factors);
        block.for_each_vector(c, [&](int i, const V(&taps)[4]) INLINE_LAMBDA {
          UNROLL
          for (int k = 0; k < 4; ++k)
            store(&products[k][i], load(&products[k][i]) + load(&factors[i]) * taps[k]);
        });
      }
      Values<T> by_x, by_y, by_mask;
      block.for_each_lerp([&](int i, const LerpLanes<T>& y, const LerpLanes<T>& x) INLINE_LAMBDA {
        const auto mix = [&](const V(&rows)[2], const V(&columns)[2], V scale) INLINE_LAMBDA {
          V sum{};
          UNROLL
          for (int k = 0; k < 4; ++k)
            sum += weighted(weighted(rows[k / 2] * columns[k % 2], scale), load(&products[k][i]));
          return sum;
        };
        store(&by_x[i], mix(y.weight, x.derivative, load(&block.scale[i])));
        store(&by_y[i], mix(y.derivative, x.weight, load(&block.scale[i])));
        store(&by_mask[i], mix(y.weight, x.weight, splat<T>(1)));
      });
      const auto patch_of = [&](int cell) -> const Patch<T>& { return sampling.patches[block.patch[cell]]; };
      if (gradients.mask) {
        block.for_each_sum(by_mask, carries[2], [&](int cell, T sum) INLINE_LAMBDA {
          gradients.mask[block.field[cell]] = sum * sampling.share(patch_of(cell));
        });
      }
      if (!gradients.offset) return;
      block.for_each_sum(by_x, carries[0], [&](int cell, T x) INLINE_LAMBDA { factors[cell] = x; });
      block.for_each_sum(by_y, carries[1], [&](int cell, T y) INLINE_LAMBDA {
        const T x = factors[cell];
        const auto along = [&](Point<T> unit) { return weighted(x, unit.x) + weighted(y, unit.y); };
        T* to = gradients.offset + 2 * block.field[cell];
        to[0] = sampling.relative ? along(sampling.unit_x(patch_of(cell))) : x;
        to[1] = sampling.relative ? along(sampling.unit_y(patch_of(cell))) : y;
      });
    };
  });
}

template struct ByBlocks<float>;
template struct ByBlocks<double>;

}  // namespace mmrot
