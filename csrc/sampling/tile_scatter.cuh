// The scatter on CUDA in which a block owns a tile of the maps. It looks up the cells that reach its tile and
// sums them in registers, so it needs no zero fill, no atomics and no wider copy of a half-precision map, and
// gives the same bits on every run. This file lists where the patches lie; tile_scatter.cu does the sums.
#pragma once

#include "common/launch.cuh"
#include "sampling/backend.h"

namespace mmrot {

// Eight float32 pixels fill a sector of planar memory.
constexpr int kTileWidth = 8, kTileHeight = 4;

// A rectangle of tiles, both ends included.
struct alignas(16) Footprint {
  int left = INT_MAX, right = -1, top = INT_MAX, bottom = -1;
  HOST_DEVICE bool covers(int column, int row) const {
    return left <= column && column <= right && top <= row && row <= bottom;
  }
};

// Numbers the tiles of all the maps. Their rows are stacked, level under level and image under image.
struct TileGrid {
  Pyramid maps;
  // Within one image. A last entry holds the totals.
  int64_t first_row[kMaxLevels + 1] = {}, first_tile[kMaxLevels + 1] = {};

  explicit TileGrid(const Levels& levels) : maps(pyramid_of(levels)) {
    for (int i = 0; i < maps.levels; ++i) {
      const int64_t rows = ceil_div(maps.level[i].height, kTileHeight);
      first_row[i + 1] = first_row[i] + rows;
      first_tile[i + 1] = first_tile[i] + rows * ceil_div(maps.level[i].width, kTileWidth);
    }
  }

  HOST_DEVICE int64_t tiles() const { return maps.level[0].images * first_tile[maps.levels]; }
  HOST_DEVICE int row(int level, int image, int y) const {
    return int(image * first_row[maps.levels] + first_row[level]) + y / kTileHeight;
  }
};

// Half the width and height of a parallelogram with these sides.
template <class T>
__device__ Point<T> half_extent(Point<T> across, Point<T> down) {
  return {(magnitude(across.x) + magnitude(down.x)) / 2, (magnitude(across.y) + magnitude(down.y)) / 2};
}

// How far from `centre` a tap can lie, if its sample lies within `reach`: a pixel more, and the rounding.
template <class T>
__device__ T tap_reach(T centre, T reach) {
  return (reach + 1) * T(1 + 0x1p-18) + magnitude(centre) * T(0x1p-18);
}

// It holds every tap of the patch, and may hold more.
template <class T>
__device__ Footprint footprint_of(const Sampling<T>& sampling, const Patch<T>& patch, int64_t index,
                                  const TileGrid& grid) {
  if (patch.image < 0 || sampling.samples(patch) == 0) return {};
  Point<T> reach = half_extent(patch.across * T(sampling.cell_columns), patch.down * T(sampling.cell_rows));
  if (sampling.offset) {
    Point<T> most{};
    for (int cell = 0; cell < sampling.cells(); ++cell) {  // A cell that NaN moves has no taps.
      const Point<T> offset = sampling.offset_of(index, 0, cell);
      most = {greater(magnitude(offset.x), most.x), greater(magnitude(offset.y), most.y)};
    }
    reach = reach + half_extent(sampling.unit_x(patch) * most.x, sampling.unit_y(patch) * most.y) * T(2);
  }
  const Planes& map = grid.maps.level[patch.level];
  // If the arithmetic overflows to NaN, these give the whole map.
  const auto span = [](T centre, T reach, int size, int& first, int& last) {
    const T low = centre - tap_reach(centre, reach), high = centre + tap_reach(centre, reach);
    first = low > 0 ? (low < size ? int(low) : size) : 0;
    last = high < size ? (high > -1 ? int(high) : -1) : size - 1;
    return first <= last;
  };
  int left, right, top, bottom;
  if (!span(patch.centre.x, reach.x, map.width, left, right) ||
      !span(patch.centre.y, reach.y, map.height, top, bottom)) {
    return {};
  }
  return {left / kTileWidth, right / kTileWidth, grid.row(patch.level, patch.image, top),
          grid.row(patch.level, patch.image, bottom)};
}

// Where the patches lie: one by one, and in bundles of kWarp, which let a tile pass over most at a glance.
struct PatchIndex {
  Footprint *patches, *bundles;
  int patch_count, bundle_count;
};

constexpr int kIndexThreads = 128;

template <class T, class Place>
__global__ void __launch_bounds__(kIndexThreads)
    index_patches(GRID_CONSTANT Sampling<T> sampling, GRID_CONSTANT Place place, GRID_CONSTANT TileGrid grid,
                  Patch<T>* patches, PatchIndex index) {
  for (int64_t i : thread_tasks(int64_t(index.bundle_count) * kWarp)) {
    Footprint area;
    if (i < index.patch_count) {
      const Patch<T> patch = patches[i] = place(i);
      index.patches[i] = area = footprint_of(sampling, patch, i, grid);
    }
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const auto other = [&](int value) { return __shfl_xor_sync(kAllLanes, value, step); };
      area = {lesser(area.left, other(area.left)), greater(area.right, other(area.right)),
              lesser(area.top, other(area.top)), greater(area.bottom, other(area.bottom))};
    }
    if (i % kWarp == 0) index.bundles[i / kWarp] = area;
  }
}

// Whether tiles are the better way. Their search must stay small beside the sums, wherever the patches lie.
template <class T>
bool suits_tiles(const Sampling<T>& sampling, const TileGrid& grid) {
  const Planes& map = grid.maps.level[0];
  if (sampling.groups > 1 || sampling.cells() > 1024 || grid.tiles() == 0) return false;
  // Few channels leave most lanes idle. That is worth it only where many RoIs' atomics would pile up on a
  // pixel.
  if (map.channels < kWarp / 2 && (sampling.refine || sampling.count * sampling.cells() < grid.tiles()))
    return false;
  if (greater(grid.tiles(), map.images * grid.first_row[grid.maps.levels]) >= INT_MAX / 2 ||
      sampling.count >= INT_MAX / 2)
    return false;
  const double tiles = grid.tiles(), patches = sampling.count;
  const double candidates = sampling.unordered ? patches : patches / map.images + patches / kWarp;
  return tiles * candidates <= 8192 * (2 * tiles + patches * sampling.cells());
}

template <class T>
void sum_tiles(const Sampling<T>& sampling, const PatchIndex& index, const Features& cells,
               const TileGrid& grid);

template <class T, class Place>
void scatter_by_tiles(Sampling<T> sampling, const Place& place, const Features& cells, const TileGrid& grid) {
  const int count = int(sampling.count), bundles = int(ceil_div(count, kWarp));
  const int64_t footprint_bytes = (int64_t(count) + bundles) * sizeof(Footprint);
  const Tensor memory =
      new_empty<uint8_t>(cells.tensor(), {footprint_bytes + count * int64_t(sizeof(Patch<T>))});
  Footprint* footprints = data_of<Footprint>(memory);
  Patch<T>* patches = reinterpret_cast<Patch<T>*>(footprints + count + bundles);
  const PatchIndex index{footprints, footprints + count, count, bundles};
  launch(index_patches<T, Place>, memory, ceil_div(count, kIndexThreads), kIndexThreads, sampling, place,
         grid, patches, index);
  sampling.patches = patches;
  sum_tiles(sampling, index, cells, grid);
}

}  // namespace mmrot
