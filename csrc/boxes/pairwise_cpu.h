// The overlap of every shape in one list with every shape in another, on the CPU.
#pragma once

#include <utility>

#include "boxes/bounds.h"
#include "common/parallel.h"

namespace mmrot {

template <template <class> class Figure, class T>
Tensor pairwise_overlaps_cpu(const Tensor& boxes1, const Tensor& boxes2, bool iof) {
  using V = Vec<T>;
  // A tile's columns stay in the first-level cache while its rows pass over them.
  constexpr int64_t kColumns = Figure<T>::kColumns, kWidth = kLanes<T>, kTileWidth = 512, kTileHeight = 128;
  const Dense<T> first(boxes1, "boxes1", {kAny, kColumns}, boxes1);
  const Dense<T> second(boxes2, "boxes2", {kAny, kColumns}, boxes1);
  const int64_t rows = first.size(0), columns = second.size(0);
  const T *row_data = first.data(), *column_data = second.data();
  Tensor result = new_empty<T>(boxes1, {rows, columns});
  T* out = data_of<T>(result);

  const int64_t tiles_down = ceil_div(rows, kTileHeight);
  run_workers(tiles_down * ceil_div(columns, kTileWidth), [&](TaskQueue& queue) {
    std::vector<Figure<V>> packs(ceil_div(std::min(columns, kTileWidth), kWidth));
    std::vector<Bounds<V>> bounds(packs.size());
    for (int64_t tile, loaded = -1; queue.take(tile);) {
      const int64_t top = tile % tiles_down * kTileHeight, left = tile / tiles_down * kTileWidth;
      const int64_t width = std::min(kTileWidth, columns - left);
      if (std::exchange(loaded, left) != left) {
        std::fill(bounds.begin(), bounds.end(), Bounds<V>::none());
        for (int64_t j = 0; j < width; ++j) {
          const auto figure = Figure<T>::read(column_data + (left + j) * kColumns);
          set_lane(packs[j / kWidth], j % kWidth, figure);
          set_lane(bounds[j / kWidth], j % kWidth, figure.bounds());
        }
      }
      for (int64_t i = top; i < std::min(rows, top + kTileHeight); ++i) {
        const auto figure = Figure<T>::read(row_data + i * kColumns);
        const auto own = in_every_lane(figure);
        const auto own_bounds = in_every_lane(figure.bounds());
        const auto overlaps = [&](int64_t pack) {
          const auto near = own_bounds.meets(bounds[pack]);
          if (!any_lane(near)) return V{};
          const V values = own.overlap(packs[pack], iof);
          return near ? values : V{};
        };
        T* line = out + i * columns + left;
        for (int64_t j = 0; j < width; j += kWidth) store_lanes(line + j, overlaps(j / kWidth), width - j);
      }
    }
  });
  return result;
}

}  // namespace mmrot
