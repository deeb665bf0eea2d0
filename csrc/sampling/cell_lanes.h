// The CPU's gather for too few channels to fill a vector: it takes a cell in each lane instead. The cells of
// a patch, in all its groups, have the same grid of samples, so the lanes keep step.
#pragma once

#include "common/buffer.h"
#include "common/lanes.h"
#include "sampling/sampling.h"

namespace mmrot {

constexpr int kNarrow = 4;  // channels in a group

// Lerp, for a position in each lane. One that is off the map gets no weight.
template <class T>
struct LerpLanes {
  using V = Vec<T>;
  using Pixels = Vec<int, kLanes<T>>;
  Pixels pixel[2];
  V weight[2];

  HOST_DEVICE LerpLanes(V position, int size, Border border) {
    const bool clamped = border == Border::kClamp;
    const auto on_map =
        clamped ? (position >= -1) & (position <= T(size)) : (position > -1) & (position < T(size));
    const V at = on_map ? (clamped ? clamp(position, V{}, splat(T(size - 1))) : position) : V{};
    const Pixels low = __builtin_convertvector(at < 0 ? splat(T(-1)) : at, Pixels);
    const V whole = __builtin_convertvector(low, V), part = at - whole;
    pixel[0] = clamp(low, Pixels{}, Pixels{} + (size - 1));
    pixel[1] = lesser(low + 1, Pixels{} + (size - 1));
    weight[0] = on_map & (whole >= 0) ? 1 - part : V{};
    weight[1] = on_map & (whole + 1 < T(size)) ? part : V{};
  }
};

template <class T, class S>
HOST_DEVICE Vec<T> gather_lanes(const S* from, Vec<int, kLanes<T>> indices) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<S, float>)
    return _mm512_mask_i32gather_ps(Vec<T>{}, 0xffff, __m512i(indices), from, 4);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<S, float>) return _mm256_i32gather_ps(from, __m256i(indices), 4);
#endif
  Vec<T> values;
  for (int l = 0; l < kLanes<T>; ++l) values[l] = T(from[indices[l]]);
  return values;
}

template <class T>
class CellsInLanes {
 public:
  static bool suits(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells,
                    Quantity quantity) {
    const auto fits_indices = [](const Planes& map) {
      return int64_t(map.channels) * map.pixels() <= INT_MAX;
    };
    return std::all_of(maps.level, maps.level + maps.levels, fits_indices) && quantity == Quantity::kValue &&
           !sampling.refine && cells.channels / sampling.groups <= kNarrow &&
           int64_t(sampling.groups) * sampling.cells() >= kLanes<T> / 2;
  }

  CellsInLanes(const Sampling<T>& sampling, const Planes& cells)
      : sampling_(sampling),
        cells_(cells),
        channels_(cells.channels / sampling.groups),
        fields_(int64_t(sampling.groups) * sampling.cells()),
        row_(fields_ + kLanes<T>),
        column_(row_.size()),
        group_(row_.size()),
        cell_(row_.size()) {
    for (int64_t i = 0; i < int64_t(row_.size()); ++i) {  // The spare lanes repeat the last cell.
      const int64_t field = lesser(i, fields_ - 1);
      group_[i] = int(field / sampling.cells()), cell_[i] = int(field % sampling.cells());
      row_[i] = cell_[i] / sampling.cell_columns - T(0.5) * (sampling.cell_rows - 1);
      column_[i] = cell_[i] % sampling.cell_columns - T(0.5) * (sampling.cell_columns - 1);
    }
  }

  int64_t vectors_per_patch() const { return ceil_div(fields_, kLanes<T>); }

  // Sums and stores one vector of a patch's cells.
  template <class S>
  void gather(int64_t index, int64_t vector, const Pyramid& maps) const {
    const Patch<T>& patch = sampling_.patches[index];
    const Planes& map = maps.level[patch.level];
    const int64_t first = vector * kLanes<T>;
    const int *group = &group_[first], *cell = &cell_[first];
    Point<V> centre = in_lanes(patch.centre) + in_lanes(patch.across) * load(&column_[first]) +
                      in_lanes(patch.down) * load(&row_[first]);
    if (sampling_.offset) {
      const Point<V> offset = offsets(index, first);
      centre = centre + in_lanes(sampling_.unit_x(patch)) * offset.x +
               in_lanes(sampling_.unit_y(patch)) * offset.y;
    }
    V scale = splat(sampling_.share(patch));
    for (int l = 0; sampling_.mask && l < kLanes<T>; ++l)
      scale[l] *= sampling_.mask[sampling_.field_index(index, group[l], cell[l])];

    const S* image = map.at<S>(patch.image, 0);
    Indices planes;  // where each lane's channels start
    std::memcpy(&planes, group, sizeof planes);
    planes *= int(channels_ * map.channel_stride());
    CompensatedSum<V> sums[kNarrow];
    const T row_step = T(1) / patch.rows, column_step = T(1) / patch.columns;
    for (int row = 0; row < patch.rows && map.pixels() > 0; ++row) {
      const Point<V> middle =
          centre + in_lanes(patch.down) * splat((row - T(0.5) * (patch.rows - 1)) * row_step);
      for (int column = 0; column < patch.columns; ++column) {
        const V along = splat((column - T(0.5) * (patch.columns - 1)) * column_step);
        add_sample(middle + in_lanes(patch.across) * along, scale, map, image, planes, sums);
      }
    }

    const int count = int(lesser<int64_t>(kLanes<T>, fields_ - first));
    S* out = cells_.at_position<S>(int(index) * sampling_.cells(), 0);
    for (int c = 0; c < channels_; ++c) {
      const V sum = sums[c];
      for (int l = 0; l < count; ++l) {
        out[(group[l] * channels_ + c) * cells_.channel_stride() + cell[l] * cells_.pixel_stride()] =
            S(sum[l]);
      }
    }
  }

 private:
  using V = Vec<T>;
  using Indices = Vec<int, kLanes<T>>;

  static HOST_DEVICE Point<V> in_lanes(Point<T> point) { return {splat(point.x), splat(point.y)}; }

  HOST_DEVICE Point<V> offsets(int64_t index, int64_t first) const {
    T x[kLanes<T>], y[kLanes<T>];
    if (sampling_.offset.dtype == dtype_of<T> && !sampling_.planar_offset && first + kLanes<T> <= fields_) {
      const T* pairs = static_cast<const T*>(sampling_.offset.data) + 2 * (index * fields_ + first);
      for (int l = 0; l < kLanes<T>; ++l) x[l] = pairs[2 * l], y[l] = pairs[2 * l + 1];
    } else {
      for (int l = 0; l < kLanes<T>; ++l) {
        const Point<T> own = sampling_.offset_of(index, group_[first + l], cell_[first + l]);
        x[l] = own.x, y[l] = own.y;
      }
    }
    return {load(x), load(y)};
  }

  template <class S>
  HOST_DEVICE void add_sample(Point<V> point, V scale, const Planes& map, const S* image, Indices planes,
                              CompensatedSum<V> (&sums)[kNarrow]) const {
    const LerpLanes<T> y(point.y, map.height, sampling_.border), x(point.x, map.width, sampling_.border);
    if (!any_lane((y.weight[0] + y.weight[1]) * (x.weight[0] + x.weight[1]) != 0)) return;
    const int step = int(map.pixel_stride());
    const Indices rows[] = {y.pixel[0] * (map.width * step) + planes,
                            y.pixel[1] * (map.width * step) + planes};
    const Indices columns[] = {x.pixel[0] * step, x.pixel[1] * step};
    for (int c = 0; c < channels_; ++c) {
      V value{};
      UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const V share = y.weight[corner / 2] * x.weight[corner % 2];
        const V taps =
            gather_lanes<T>(image + c * map.channel_stride(), rows[corner / 2] + columns[corner % 2]);
        value += (share != 0) & (scale != 0) ? share * scale * taps : V{};
      }
      sums[c] += value;
    }
  }

  const Sampling<T>& sampling_;
  const Planes& cells_;
  int channels_;            // of a group
  int64_t fields_;          // the cells of a patch, in all its groups
  Buffer<T> row_, column_;  // from the middle of the patch
  Buffer<int> group_, cell_;
};

}  // namespace mmrot
