// A block sums one tile in three steps, repeated until no patch is left:
//   search    list the patches whose footprints cover the tile;
//   weigh     a thread takes one of their cells, and adds up its taps as a weight for each pixel of the tile;
//   multiply  a thread takes channels, and adds each cell's gradient times those weights to its registers.
// So the taps are worked out once for all channels, however many samples a cell has.
#include "sampling/tile_scatter.cuh"

namespace mmrot {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / kWarp;
constexpr int kTilePixels = kTileWidth * kTileHeight;
static_assert(kTilePixels == kWarp, "a warp stores one channel of a tile at a time");

template <class T>
constexpr int kOwnChannels = 8 / sizeof(T);  // of a thread

// A number for each pixel of a tile. The spare packet staggers the banks of neighbouring rows.
template <class T>
union TileRow {
  Packet<T> packets[kTilePixels / Packet<T>::kSize + 1];
  T at[kTilePixels];
};

struct Tile {
  int level, image, left, top;

  __device__ Tile(const TileGrid& grid, int number) {
    const int per_image = int(grid.first_tile[grid.maps.levels]), own = number % per_image;
    image = number / per_image;
    for (level = 0; own >= grid.first_tile[level + 1];) ++level;
    const int across = (grid.maps.level[level].width - 1) / kTileWidth + 1,
              place = own - int(grid.first_tile[level]);
    left = place % across * kTileWidth;
    top = place / across * kTileHeight;
  }
};

// Appends the values that the block's threads keep, in their order, and returns the list's new size.
template <class Value>
__device__ int append(Value* list, int size, bool keep, const Value& value) {
  __shared__ int kept[kWarps];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const unsigned votes = __ballot_sync(kAllLanes, keep);
  if (lane == 0) kept[warp] = __popc(votes);
  __syncthreads();
  int place = size + __popc(votes & ((1u << lane) - 1));
  UNROLL
  for (int i = 0; i < kWarps; ++i) {
    place += i < warp ? kept[i] : 0;
    size += kept[i];
  }
  if (keep) list[place] = value;
  __syncthreads();
  return size;
}

// Walks the patches whose footprints cover one tile, in their order.
class PatchSearch {
 public:
  static constexpr int kCapacity = 2 * kThreads;

  __device__ PatchSearch(int column, int row) : column_(column), row_(row) {}

  // Lists the next ones, and returns how many: 0 at the end.
  __device__ __forceinline__ int next(const PatchIndex& index, int* found) {
    __shared__ int bundles[kThreads];
    int count = 0;
    while (count + kThreads <= kCapacity) {
      if (opened_ < listed_) {
        const int own = opened_ + threadIdx.x / kWarp;
        const int patch = own < listed_ ? bundles[own] * kWarp + threadIdx.x % kWarp : index.patch_count;
        count = append(found, count, patch < index.patch_count && covers(index.patches[patch]), patch);
        opened_ += kWarps;
      } else if (passed_ < index.bundle_count) {
        const int bundle = passed_ + threadIdx.x;
        listed_ = append(bundles, 0, bundle < index.bundle_count && covers(index.bundles[bundle]), bundle);
        opened_ = 0;
        passed_ += kThreads;
      } else {
        break;
      }
    }
    return count;
  }

 private:
  __device__ bool covers(Footprint area) const { return area.covers(column_, row_); }

  int column_, row_;
  int passed_ = 0, listed_ = 0, opened_ = 0;  // bundles
};

// Of the `count` samples along one side of a cell, those that can have a tap in a box. The box's centre lies
// at `centre` from the cell's, and a cell's two sides are at right angles.
template <class T>
__device__ Steps samples_near(Point<T> side, int count, Point<T> centre, Point<T> reach) {
  const T size = greater(magnitude(side.x), magnitude(side.y));  // The square of a side might overflow.
  const Point<T> axis{side.x / size, side.y / size};
  const T samples_per_unit = count / size / (axis.x * axis.x + axis.y * axis.y);
  const T middle = (centre.x * axis.x + centre.y * axis.y) * samples_per_unit + T(0.5) * (count - 1);
  const T half = (reach.x * magnitude(axis.x) + reach.y * magnitude(axis.y)) * samples_per_unit + 1;
  // NaN, from a side of no length, gives them all.
  return {int(clamp(middle - half, T(0), T(count))), 1,
          int(greater(lesser(middle + half + 1, T(count)), T(0)))};
}

// Fills `weights` with what the cell gives each pixel of the tile. Returns a bit for each row that has any.
template <class T>
__device__ __forceinline__ unsigned weigh(const Cell<T>& cell, const Tile& tile, const Planes& map,
                                          TileRow<T>& weights) {
  const Patch<T>& patch = cell.patch();
  const Point<T> middle{tile.left + T(0.5) * (kTileWidth - 1), tile.top + T(0.5) * (kTileHeight - 1)};
  const Point<T> apart = middle - cell.centre(), own = half_extent(patch.across, patch.down);
  const Point<T> reach{tap_reach(middle.x, T(0.5) * (kTileWidth - 1)),
                       tap_reach(middle.y, T(0.5) * (kTileHeight - 1))};
  if (!(magnitude(apart.x) <= reach.x + own.x && magnitude(apart.y) <= reach.y + own.y)) return 0;

  Steps rows, columns;
  if (patch.rows * patch.columns > 16) {
    rows = samples_near(patch.down, patch.rows, apart, reach);
    columns = samples_near(patch.across, patch.columns, apart, reach);
  }
  UNROLL
  for (int i = 0; i < kTilePixels / Packet<T>::kSize; ++i) weights.packets[i] = {};
  unsigned used = 0;
  cell.for_each_placed_sample(rows, columns, [&](Point<T> point) {
    cell.for_each_tap_of(point, map.height, map.width, Quantity::kValue, [&](int y, int x, T weight) {
      const unsigned row = y - tile.top, column = x - tile.left;
      if (row >= kTileHeight || column >= kTileWidth) return;
      weights.at[row * kTileWidth + column] += weight;
      used |= 1u << row;
    });
  });
  return used;
}

// A cell that has taps in the tile.
struct alignas(16) Source {
  int64_t element;  // of its first channel
  int weights;      // the thread that weighed it
  unsigned rows;
};

template <class S, class T, int N>
__device__ __forceinline__ void multiply(const Source* sources, int count, const TileRow<T>* weights,
                                         const S* (&channels)[N], T (&sums)[N][kTilePixels]) {
  constexpr int kAtOnce = 4, kSize = Packet<T>::kSize;  // Several cells' loads are in flight together.
  for (int first = 0; first < count; first += kAtOnce) {
    Source batch[kAtOnce];
    T gradients[kAtOnce][N];
    UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      batch[i] = sources[lesser(first + i, count - 1)];
      if (first + i >= count) batch[i].rows = 0;
      UNROLL
      for (int c = 0; c < N; ++c) gradients[i][c] = T(channels[c][batch[i].element]);
    }
    UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      UNROLL
      for (int row = 0; row < kTileHeight; ++row) {
        if (!(batch[i].rows & 1u << row)) continue;
        UNROLL
        for (int pixel = row * kTileWidth; pixel < (row + 1) * kTileWidth; pixel += kSize) {
          const Packet<T> packet = weights[batch[i].weights].packets[pixel / kSize];
          UNROLL
          for (int k = 0; k < kSize * N; ++k)
            sums[k / kSize][pixel + k % kSize] += packet.at[k % kSize] * gradients[i][k / kSize];
        }
      }
    }
  }
}

// Stores a warp's sums, `rows` of which hold a channel each, with the lanes along the map's memory. If
// `added` is given, it adds that tensor's own pixels.
template <class S, class T>
__device__ __forceinline__ void store(const TileRow<T>* rows, const Tile& tile, int first_channel,
                                      const Planes& map, const Planes* added) {
  const int lane = threadIdx.x % kWarp, channels = lesser(kWarp, map.channels - first_channel);
  const auto on_map = [&](int pixel) {
    return pixel % kTileWidth < map.width - tile.left && pixel / kTileWidth < map.height - tile.top;
  };
  const auto address = [&](const Planes& planes, int channel, int pixel) {
    const int place = (tile.top + pixel / kTileWidth) * map.width + tile.left + pixel % kTileWidth;
    return planes.at<S>(tile.image, first_channel + channel) + place * planes.pixel_stride();
  };
  // Stores `count` sums, each a step along the channels or along a row of pixels from the one before.
  const auto store_run = [&](int channel, int pixel, bool along_channels, int count) {
    const auto step = [&](const Planes& planes) {
      return along_channels ? planes.channel_stride() : planes.pixel_stride();
    };
    const auto sum = [&](int i) {
      return along_channels ? rows[channel + i].at[pixel] : rows[channel].at[pixel + i];
    };
    S* to = address(map, channel, pixel);
    const S* from = added ? address(*added, channel, pixel) : nullptr;
    constexpr int kAtOnce = 8;  // Loads go first: the compiler would not move one above a store.
    int done = 0;
    KEEP_LOOP
    for (; done + kAtOnce <= count; done += kAtOnce) {
      T values[kAtOnce];
      UNROLL
      for (int i = 0; i < kAtOnce; ++i) values[i] = sum(done + i);
      if (added) {
        UNROLL
        for (int i = 0; i < kAtOnce; ++i, from += step(*added)) values[i] += T(*from);
      }
      UNROLL
      for (int i = 0; i < kAtOnce; ++i, to += step(map)) *to = S(values[i]);
    }
    KEEP_LOOP
    for (int i = 0; done + i < count; ++i) {
      to[i * step(map)] = S(sum(done + i) + (added ? T(from[i * step(*added)]) : T(0)));
    }
  };
  if (!map.interleaved) {
    if (on_map(lane)) store_run(0, lane, true, channels);
  } else if (lane < channels) {
    KEEP_LOOP
    for (int pixel = 0; pixel < kTilePixels && on_map(pixel); pixel += kTileWidth) {
      store_run(lane, pixel, false, lesser(kTileWidth, map.width - tile.left));
    }
  }
}

template <class S, class T>
__global__ void __launch_bounds__(kThreads, 3)
    tile_kernel(GRID_CONSTANT Sampling<T> sampling, GRID_CONSTANT TileGrid grid, GRID_CONSTANT Planes cells,
                PatchIndex index, int64_t tiles, int64_t slices) {
  constexpr int kOwn = kOwnChannels<T>;
  __shared__ TileRow<T> rows[kThreads];
  __shared__ Source sources[kThreads];
  __shared__ int found[PatchSearch::kCapacity];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  for (int64_t task : block_tasks(tiles * slices)) {
    const int64_t slice = task / tiles;
    const Tile tile(grid, int(task - slice * tiles));
    const Planes& map = grid.maps.level[tile.level];
    const int64_t first_channel = (slice * kWarps + warp) * kOwn * kWarp;
    const S* channels[kOwn];
    UNROLL
    for (int c = 0; c < kOwn; ++c) {
      channels[c] = cells.at<S>(0, lesser<int64_t>(first_channel + c * kWarp + lane, cells.channels - 1));
    }

    T sums[kOwn][kTilePixels] = {};
    PatchSearch search(tile.left / kTileWidth, grid.row(tile.level, tile.image, tile.top));
    while (const int patches = search.next(index, found)) {
      for (int first = 0; first < patches * sampling.cells(); first += kThreads) {
        Source source{0, int(threadIdx.x), 0};
        if (const int own = first + threadIdx.x; own < patches * sampling.cells()) {
          const int patch = found[own / sampling.cells()], cell = own % sampling.cells();
          source.rows = weigh(Cell<T>(sampling, patch, 0, cell), tile, map, rows[threadIdx.x]);
          if (source.rows)
            source.element = cells.at_position<S>(patch * sampling.cells() + cell, 0) - cells.at<S>(0, 0);
        }
        const int count = append(sources, 0, source.rows != 0, source);
        if (first_channel < cells.channels) multiply(sources, count, rows, channels, sums);
        __syncthreads();
      }
    }

    UNROLL
    for (int c = 0; c < kOwn; ++c) {
      if (first_channel + c * kWarp >= cells.channels) break;
      UNROLL
      for (int i = 0; i < kTilePixels / Packet<T>::kSize; ++i) {
        Packet<T> packet;
        UNROLL
        for (int k = 0; k < Packet<T>::kSize; ++k) packet.at[k] = sums[c][i * Packet<T>::kSize + k];
        rows[threadIdx.x].packets[i] = packet;
      }
      __syncwarp();
      store<S>(rows + warp * kWarp, tile, int(first_channel) + c * kWarp, map,
               sampling.refine ? &cells : nullptr);
      __syncwarp();
    }
  }
}

}  // namespace

template <class T>
void sum_tiles(const Sampling<T>& sampling, const PatchIndex& index, const Features& cells,
               const TileGrid& grid) {
  const int64_t tiles = grid.tiles(), slices = ceil_div(cells.planes().channels, kThreads * kOwnChannels<T>);
  dispatch_storage<T>(cells, [&](auto stored) {
    launch(tile_kernel<decltype(stored), T>, cells.tensor(), tiles * slices, kThreads, sampling, grid,
           cells.planes(), index, tiles, slices);
  });
}

template void sum_tiles(const Sampling<float>&, const PatchIndex&, const Features&, const TileGrid&);
template void sum_tiles(const Sampling<double>&, const PatchIndex&, const Features&, const TileGrid&);

}  // namespace mmrot
