// The overlap of every box in one list with every box in another, on the CPU.
#pragma once

#include <utility>

#include "common/parallel.h"
#include "geometry/pairwise.h"

namespace mmrot {

template <template <class> class Box, class T>
void fill_overlaps(Cpu, BoxType<Box>, const AllPairs<T>& pairs, bool iof, const Tensor& result) {
  using V = Vec<T>;
  // A tile's columns stay in the first-level cache while its rows pass over them.
  constexpr int64_t kColumns = Box<T>::kColumns, kWidth = kLanes<T>, kTileWidth = 512, kTileHeight = 128;
  const int64_t rows = pairs.rows, columns = pairs.columns;
  const T *row_data = pairs.first.data(), *column_data = pairs.second.data();
  T* out = data_of<T>(result);

  const int64_t tiles_down = ceil_div(rows, kTileHeight);
  run_workers(tiles_down * ceil_div(columns, kTileWidth), [&](TaskQueue& queue) {
    std::vector<Box<V>> packs(ceil_div(std::min(columns, kTileWidth), kWidth));
    std::vector<Bounds<V>> bounds(packs.size());
    for (int64_t tile, loaded = -1; queue.take(tile);) {
      const int64_t top = tile % tiles_down * kTileHeight, left = tile / tiles_down * kTileWidth;
      const int64_t width = std::min(kTileWidth, columns - left);
      if (std::exchange(loaded, left) != left) {
        std::fill(bounds.begin(), bounds.end(), Bounds<V>::none());
        for (int64_t j = 0; j < width; ++j) {
          const auto box = Box<T>::read(column_data + (left + j) * kColumns);
          set_lane(packs[j / kWidth], j % kWidth, box);
          set_lane(bounds[j / kWidth], j % kWidth, box.bounds());
        }
      }
      for (int64_t i = top; i < std::min(rows, top + kTileHeight); ++i) {
        const auto box = Box<T>::read(row_data + i * kColumns);
        const auto own = in_every_lane(box);
        const auto own_bounds = in_every_lane(box.bounds());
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
}

}  // namespace mmrot
