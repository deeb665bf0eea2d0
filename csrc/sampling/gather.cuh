// The gather on CUDA, and the gradients of its offsets and masks. Both read the maps where they lie, in
// either layout. A thread places its own patch, and keeps a sample's four taps in registers while it walks
// channels.
#pragma once

#include "common/launch.cuh"
#include "sampling/backend.h"

namespace mmrot {

constexpr int kGatherThreads = 256;

// How neighbouring lanes share a cell: by its samples, kSide × kSide at a time, or by packets of its
// channels.
template <class S, int kSampleSide, int kChannelLanes, int kPacketSize>
struct CellLanes {
  using Stored = S;
  using Load = Packet<S, kPacketSize>;
  static constexpr int kSide = kSampleSide, kCount = kSide * kSide * kChannelLanes;
  static constexpr bool kPacked = kPacketSize > 1;
  static constexpr int kStep = kChannelLanes * kPacketSize;  // channels from one load of a lane to its next
  // Bytes of sums in a lane. Half precision needs registers for converting too, and alone a lane would spill.
  static constexpr int kSumBytes = kPacked || (kCount == 1 && sizeof(S) == 2) ? 64 : 128;
  static constexpr int kLoads = kSumBytes / sizeof(Sum<S>) / kPacketSize;  // of a lane, for each tap
  static constexpr int kSlice = kLoads * kStep;  // channels that a cell's lanes sum at once
  static constexpr int kBlocksAtOnce =
      sizeof(S) == 8 ? 1 : 2;  // on a multiprocessor, which caps the registers

  static __device__ int lane() { return threadIdx.x % kCount; }
  static __device__ int first_channel() { return lane() % kChannelLanes * kPacketSize; }
  static __device__ int64_t stride(const Planes& planes) { return kPacked ? kStep : planes.channel_stride(); }

  // Calls visit(y, x), the interpolation along each axis, for this lane's samples that lie on the map.
  template <class T, class Visit>
  static __device__ void for_each_sample(const Cell<T>& cell, const Planes& map, Visit&& visit) {
    if (cell.patch().image < 0 || cell.misses(map.height, map.width)) return;
    const int sample = lane() / kChannelLanes;
    cell.for_each_placed_sample({sample / kSide, kSide}, {sample % kSide, kSide}, [&](Point<T> point) {
      Lerp<T> y, x;
      if (cell.interpolate(point, map.height, map.width, y, x)) visit(y, x);
    });
  }
};

// Channels-last memory: eight lanes read one whole cache line of a tap, 16 bytes each.
template <class S>
using AlongChannels = CellLanes<S, 1, 8, Packet<S>::kSize>;
// Any memory. With a lane for each sample, taps that share a sector are read at about the same time.
template <class S, class Place>
using AlongSamples = CellLanes<S, Place::kManySamples ? 2 : 1, 1, 1>;

template <class Load, class S>
__device__ Load load_packet(const S* address) {
  return *reinterpret_cast<const Load*>(address);
}

// One sample's four pixels, at one channel.
template <class S>
struct Corners {
  const S* at[4];

  template <class T>
  __device__ Corners(const Planes& map, const S* image, const Lerp<T>& y, const Lerp<T>& x) {
    UNROLL
    for (int k = 0; k < 4; ++k)
      at[k] = image + (y.pixel[k / 2] * map.width + x.pixel[k % 2]) * map.pixel_stride();
  }

  // Loads the four, and moves on by `stride` elements.
  template <class Load>
  __device__ void take(Load (&taps)[4], int64_t stride) {
    UNROLL
    for (int k = 0; k < 4; ++k) taps[k] = load_packet<Load>(at[k]), at[k] += stride;
  }
};

// What one cell's lanes work on.
struct CellTask {
  bool exists;
  int position, group, slice;
};

// Shares (cell, group, slice of its channels) among the threads.
template <class Lanes, class Place, class T = Sum<typename Lanes::Stored>>
struct GatherWork {
  static constexpr int kCells = kGatherThreads / Lanes::kCount;  // to a block
  static constexpr int kSquare = 16;
  Sampling<T> sampling;
  Place place;
  Pyramid maps;
  Planes cells;
  int group_channels, slices;
  // If the cells are pixels, a square of them reads fewer sectors than a row, whichever way their boxes lie.
  bool in_squares;
  int64_t tiles, blocks;

  GatherWork(const Sampling<T>& sampling, const Place& place, const Levels& levels, const Features& features,
             bool sliced)
      : sampling(sampling),
        place(place),
        maps(pyramid_of(levels)),
        cells(features.planes()),
        group_channels(cells.channels / sampling.groups),
        slices(sliced ? ceil_div(group_channels, Lanes::kSlice) : 1),
        in_squares(kCells == kSquare * kSquare && sampling.refine && !cells.interleaved),
        tiles(in_squares ? cells.images * ceil_div(cells.height, kSquare) * ceil_div(cells.width, kSquare)
                         : ceil_div(cells.positions(), kCells)),
        blocks(tiles * sampling.groups * slices) {}

  __device__ CellTask task(int64_t block) const {
    const int own = threadIdx.x / Lanes::kCount, parts = sampling.groups * slices;
    int64_t position;
    int part;
    if (cells.interleaved) {
      position = (block * kCells + own) / parts;
      part = int(block * kCells + own - position * parts);
    } else {  // Blocks that run together share their channels, a part of the maps that fits the cache.
      part = int(block / tiles);
      position =
          in_squares ? in_square(int(block - part * tiles), own) : (block - part * tiles) * kCells + own;
    }
    const bool exists = position < cells.positions();
    return {exists, exists ? int(position) : 0, part / slices, part % slices};
  }

  // A warp takes 8 × 4 pixels of the square.
  __device__ int64_t in_square(int tile, int own) const {
    const int across = (cells.width - 1) / kSquare + 1, down = (cells.height - 1) / kSquare + 1;
    const int x = tile % across * kSquare + own / 32 % 2 * 8 + own % 8;
    const int y = tile / across % down * kSquare + own / 64 * 4 + own / 8 % 4;
    if (x >= cells.width || y >= cells.height) return cells.positions();
    return tile / across / down * cells.pixels() + y * cells.width + x;
  }

  __device__ Cell<T> cell(const CellTask& task) const {
    const int index = task.position / sampling.cells();
    Patch<T> patch = place(index);
    if (!task.exists) patch.image = -1;
    return {sampling, patch, index, task.group, task.position - index * sampling.cells()};
  }
};

// Adds up N sums over two lanes that lie kApart, and leaves each lane every other total, in N / 2 shuffles.
template <int kApart, int N, class T>
__device__ void exchange_halves(T* sums) {
  const bool upper = threadIdx.x & kApart;
  UNROLL
  for (int i = 0; i < N / 2; ++i) {
    const T kept = upper ? sums[2 * i + 1] : sums[2 * i], given = upper ? sums[2 * i] : sums[2 * i + 1];
    sums[i] = kept + __shfl_xor_sync(kAllLanes, given, kApart);
  }
}

// Sums and stores kLoads loads' worth of one cell's channels, from `first`. With kRagged, only `loads` of
// them.
template <class Lanes, int kLoads, class Total, bool kRagged, class T>
__device__ __forceinline__ void gather_channels(const Cell<T>& cell, const CellTask& task, bool refine,
                                                const Planes& map, const Planes& cells, int first,
                                                int loads) {
  using S = typename Lanes::Stored;
  using Load = typename Lanes::Load;
  const auto exists = [&](int load) { return !kRagged || load < loads; };
  const int64_t stride = Lanes::stride(map);
  Total totals[kLoads * Load::kSize] = {};
  Lanes::for_each_sample(cell, map, [&](Lerp<T> y, Lerp<T> x) {
    // A tap of no weight repeats its neighbour: that saves a sector, and keeps out a NaN that it would read.
    if (y.weight[1] == 0) y.pixel[1] = y.pixel[0];
    if (x.weight[1] == 0) x.pixel[1] = x.pixel[0];
    Corners<S> corners(map, map.at<S>(cell.patch().image, first), y, x);
    T weights[4];
    UNROLL
    for (int k = 0; k < 4; ++k) weights[k] = cell.weight(y, k / 2, x, k % 2, Quantity::kValue);
    UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (!exists(load)) continue;
      Load taps[4];
      corners.take(taps, stride);
      UNROLL
      for (int i = 0; i < Load::kSize; ++i) {
        totals[load * Load::kSize + i] += weights[0] * T(taps[0].at[i]) + weights[1] * T(taps[1].at[i]) +
                                          weights[2] * T(taps[2].at[i]) + weights[3] * T(taps[3].at[i]);
      }
    }
  });

  T sums[kLoads * Load::kSize];
  UNROLL
  for (int i = 0; i < kLoads * Load::kSize; ++i) sums[i] = totals[i];
  constexpr int kSharers = Lanes::kSide * Lanes::kSide;
  if constexpr (kSharers == 4) {
    exchange_halves<1, kLoads>(sums);
    exchange_halves<2, kLoads / 2>(sums);
  }
  if (!task.exists) return;
  const int own = kSharers > 1 ? Lanes::lane() : 0;
  if (kSharers == 1 && refine) {
    const S* pixel = map.at_position<S>(task.position, first);
    UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (!exists(load)) continue;
      const Load values = load_packet<Load>(pixel + load * stride);
      UNROLL
      for (int i = 0; i < Load::kSize; ++i) sums[load * Load::kSize + i] += T(values.at[i]);
    }
  }
  S* out = cells.at_position<S>(task.position, first + own);
  UNROLL
  for (int load = 0; load < kLoads / kSharers; ++load) {
    if (!exists(load * kSharers + own)) continue;
    Load values;
    UNROLL
    for (int i = 0; i < Load::kSize; ++i) values.at[i] = S(sums[load * Load::kSize + i]);
    *reinterpret_cast<Load*>(out + load * kSharers * Lanes::stride(cells)) = values;
  }
}

template <class Lanes, class Place>
__global__ void __launch_bounds__(kGatherThreads, Lanes::kBlocksAtOnce)
    gather_kernel(GRID_CONSTANT GatherWork<Lanes, Place> work) {
  using T = Sum<typename Lanes::Stored>;
  for (int64_t block : block_tasks(work.blocks)) {
    const CellTask task = work.task(block);
    const Cell<T> cell = work.cell(task);
    const Planes map = work.maps.level[cell.patch().level];
    const int skipped = task.slice * Lanes::kSlice + Lanes::first_channel();
    const int first = task.group * work.group_channels + skipped;
    const int loads =
        lesser((work.group_channels - skipped + Lanes::kStep - 1) / Lanes::kStep, int(Lanes::kLoads));
    const bool refine = work.sampling.refine;
    if (__all_sync(kAllLanes, loads == Lanes::kLoads && !cell.is_long_sum())) {
      gather_channels<Lanes, Lanes::kLoads, T, false>(cell, task, refine, map, work.cells, first, loads);
      continue;
    }
    // The channels that are left over, and long sums.
    constexpr int kFew = Lanes::kPacked ? 1 : 4;
    KEEP_LOOP
    for (int done = 0; __any_sync(kAllLanes, done < loads); done += kFew) {
      gather_channels<Lanes, kFew, CompensatedSum<T>, true>(cell, task, refine, map, work.cells,
                                                            first + done * Lanes::kStep, loads - done);
    }
  }
}

// Each tap is read once, into its product with the cell's gradient. All three derivatives mix those four
// products. A cell's lanes walk all its group's channels, so its results are written once, without atomics.
template <class Lanes, class Place, class T>
__global__ void __launch_bounds__(kGatherThreads, Lanes::kBlocksAtOnce)
    field_gradients_kernel(GRID_CONSTANT GatherWork<Lanes, Place> work, FieldGradients<T> gradients) {
  using S = typename Lanes::Stored;
  using Load = typename Lanes::Load;
  for (int64_t block : block_tasks(work.blocks)) {
    const CellTask task = work.task(block);
    const Cell<T> cell = work.cell(task);
    const Planes map = work.maps.level[cell.patch().level];
    const int first = task.group * work.group_channels + Lanes::first_channel();
    const int loads = (work.group_channels - Lanes::first_channel() + Lanes::kStep - 1) / Lanes::kStep;
    const S* gradient = work.cells.template at_position<S>(task.position, first);
    CompensatedSum<T> by_x, by_y, by_mask;
    Lanes::for_each_sample(cell, map, [&](const Lerp<T>& y, const Lerp<T>& x) {
      Corners<S> corners(map, map.at<S>(cell.patch().image, first), y, x);
      T products[4] = {};
      const S* factor = gradient;
#pragma unroll(Lanes::kPacked ? 2 : 4)
      for (int load = 0; load < loads; ++load, factor += Lanes::stride(work.cells)) {
        const Load factors = load_packet<Load>(factor);
        Load taps[4];
        corners.take(taps, Lanes::stride(map));
        UNROLL
        for (int k = 0; k < 4; ++k) {
          UNROLL
          for (int i = 0; i < Load::kSize; ++i) products[k] += T(factors.at[i]) * T(taps[k].at[i]);
        }
      }
      const auto mix = [&](Quantity quantity) {
        T sum = 0;
        UNROLL
        for (int k = 0; k < 4; ++k) {
          const T weight = cell.weight(y, k / 2, x, k % 2, quantity);
          if (weight != 0) sum += weight * products[k];
        }
        return sum;
      };
      by_x += mix(Quantity::kByOffsetX);
      by_y += mix(Quantity::kByOffsetY);
      by_mask += mix(Quantity::kByMask);
    });
    const T x = warp_sum<Lanes::kCount>(T(by_x)), y = warp_sum<Lanes::kCount>(T(by_y));
    const T mask = warp_sum<Lanes::kCount>(T(by_mask));
    if (!task.exists || Lanes::lane() != 0) continue;
    const int cells = work.sampling.cells();
    const int64_t field = work.sampling.field_index(task.position / cells, task.group, task.position % cells);
    if (gradients.offset) gradients.offset[2 * field] = x, gradients.offset[2 * field + 1] = y;
    if (gradients.mask) gradients.mask[field] = mask;
  }
}

// Whether every group's channels lie in whole, aligned packets of 16 bytes.
inline bool has_packets(const Features& features, int groups) {
  const Planes& planes = features.planes();
  const int64_t bytes = planes.channels / groups * features.tensor().element_size();
  return planes.channel_stride() == 1 && bytes % 16 == 0 &&
         reinterpret_cast<uintptr_t>(planes.data) % 16 == 0;
}

inline bool has_packets(const Levels& maps, int groups) {
  return std::all_of(maps.begin(), maps.end(), [&](const Features& map) { return has_packets(map, groups); });
}

// Calls body(Lanes{}) with the way of sharing cells that suits the memory.
template <class Place, class T, class Body>
void dispatch_lanes(const Sampling<T>& sampling, const Levels& maps, const Features& cells,
                    const Body& body) {
  dispatch_storage<T>(cells, [&](auto stored) {
    using S = decltype(stored);
    if (has_packets(maps, sampling.groups) && has_packets(cells, sampling.groups))
      return body(AlongChannels<S>{});
    body(AlongSamples<S, Place>{});
  });
}

}  // namespace mmrot
