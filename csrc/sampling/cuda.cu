// Gather and scatter on CUDA. A thread takes one cell and eight channels, and a warp is laid one of two ways:
//   along channels  in channels-last memory every tap is then one coalesced access;
//   along cells     in planar memory that coalesces wherever neighbouring cells sample neighbouring pixels.
// RoI bins do not, so a large planar call is transposed first: two streaming passes cost less than its
// scattered accesses would.
#include "sampling/cuda.cuh"

#include "sampling/direct.h"
#include "sampling/fixed_point.cuh"

namespace mmrot {
namespace {

constexpr int kComb = 8;  // channels to a thread
constexpr int kThreads = kSamplingThreads;

// Shares (cell, group, channels) among threads. A slice is the channels that one cell's lanes cover at once.
// kCellLanes is kWarp along channels, and 1 along cells.
template <class T, int kCellLanes>
struct Work {
  Sampling<T> sampling;
  Pyramid maps;
  Planes cells;
  int slices;  // to a group

  Work(const Sampling<T>& sampling, const Levels& levels, const Features& features)
      : sampling(sampling),
        maps(pyramid_of(levels)),
        cells(features.planes()),
        slices(ceil_div(group_channels(), kCellLanes * kComb)) {}

  HOST_DEVICE int group_channels() const { return cells.channels / sampling.groups; }
  HOST_DEVICE int cells_per_block() const { return kThreads / kCellLanes; }
  HOST_DEVICE int64_t tiles() const { return ceil_div(cells.positions(), cells_per_block()); }
  HOST_DEVICE int64_t blocks() const { return tiles() * sampling.groups * slices; }

  // This thread's position in a tile, or -1 past the end.
  __device__ int position_in(int64_t tile) const {
    const int64_t position = tile * cells_per_block() + threadIdx.x / kCellLanes;
    return position < cells.positions() ? int(position) : -1;
  }
  __device__ Cell<T> cell_at(int position, int group) const {
    return {sampling, position / sampling.cells(), group, position % sampling.cells()};
  }
  __device__ Comb<kComb, kCellLanes> comb(int group, int slice) const {
    const int first = group * group_channels();
    return {first + slice * kCellLanes * kComb + int(threadIdx.x & (kCellLanes - 1)),
            first + group_channels()};
  }

  // Calls visit(cell, position, comb) on this thread's share. Blocks that run together share a slice, and
  // so a part of the maps that is small enough for the cache.
  template <class Visit>
  __device__ void for_each(Visit&& visit) const {
    for (int64_t block : block_tasks(blocks())) {
      const int position = position_in(block % tiles()), slice = int(block / tiles());
      if (position >= 0)
        visit(cell_at(position, slice / slices), position, comb(slice / slices, slice % slices));
    }
  }
};

template <class S, int kCellLanes, class T = Sum<S>>
__global__ void __launch_bounds__(kThreads) gather_kernel(const __grid_constant__ Work<T, kCellLanes> work) {
  work.for_each([&](const Cell<T>& cell, int position, Comb<kComb, kCellLanes> comb) {
    T sums[kComb];
    gather_cell<S>(cell, work.maps, Quantity::kValue, comb, sums);
    write_cell<S>(work.cells, position, comb, sums);
  });
}

template <class T, class A, int kCellLanes>
__global__ void __launch_bounds__(kThreads)
    scatter_kernel(const __grid_constant__ Work<T, kCellLanes> work, FixedPoint fixed) {
  double scale = 0;
  if constexpr (std::is_same_v<A, Fixed>) scale = 1 / fixed.unit();
  if (!is_finite(scale)) return;
  work.for_each([&](const Cell<T>& cell, int position, Comb<kComb, kCellLanes> comb) {
    T values[kComb] = {};
    with_storage_for<T>(work.cells.dtype,
                        [&](auto s) { read_cell<decltype(s)>(work.cells, position, comb, values); });
    scatter_cell<A>(cell, work.maps, comb, values, [&](A* sum, T value) {
      if constexpr (std::is_same_v<A, Fixed>) {
        atomicAdd(sum, Fixed(std::llrint(value * scale)));
      } else {
        atomicAdd(sum, value);
      }
    });
  });
}

// A cell's lanes walk all its group's slices, so that its gradients are written once and without atomics.
template <class S, int kCellLanes, class T = Sum<S>>
__global__ void __launch_bounds__(kThreads, 1)
    slopes_kernel(const __grid_constant__ Work<T, kCellLanes> work, FieldGradients<T> gradients) {
  for (int64_t block : block_tasks(work.tiles() * work.sampling.groups)) {
    const int position = work.position_in(block % work.tiles()), group = int(block / work.tiles());
    const int cells = work.sampling.cells();
    const int64_t field = work.sampling.field_index(position / cells, group, position % cells);
    for (int i = gradients.offset ? 0 : 2; i < (gradients.mask ? 3 : 2); ++i) {
      const Quantity quantity = i == 0   ? Quantity::kByOffsetX
                                : i == 1 ? Quantity::kByOffsetY
                                         : Quantity::kByMask;
      T total = 0;
      for (int slice = 0; slice < work.slices && position >= 0; ++slice) {
        const Comb<kComb, kCellLanes> comb = work.comb(group, slice);
        T slopes[kComb], values[kComb] = {};
        gather_cell<S>(work.cell_at(position, group), work.maps, quantity, comb, slopes);
        read_cell<S>(work.cells, position, comb, values);
        comb.for_each(work.cells, [&](int c, int64_t) { total += slopes[c] * values[c]; });
      }
      for (int step = kCellLanes / 2; step > 0; step /= 2) total += __shfl_xor_sync(kAllLanes, total, step);
      if (position >= 0 && (threadIdx.x & (kCellLanes - 1)) == 0) {
        *(i < 2 ? gradients.offset + 2 * field + i : gradients.mask + field) = total;
      }
    }
  }
}

constexpr int kTilePixels = 64, kTileChannels = 64;

// Calls visit(pixel, channel) on this thread's share of a tile, with the warp along the memory.
template <class Visit>
__device__ void walk_tile(const Planes& planes, int first_pixel, int first_channel, Visit&& visit) {
  static_assert(kTilePixels == kTileChannels);
#pragma unroll 4
  for (int i = 0; i < kTilePixels * kTileChannels / kThreads; ++i) {
    const int fast = threadIdx.x % kTilePixels,
              slow = threadIdx.x / kTilePixels + i * (kThreads / kTilePixels);
    const int pixel = planes.interleaved ? slow : fast, channel = planes.interleaved ? fast : slow;
    if (pixel < planes.pixels() - first_pixel && channel < planes.channels - first_channel)
      visit(pixel, channel);
  }
}

// Changes layout and dtype through shared memory. If `fixed` is set, `from` holds fixed-point sums.
template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_kernel(Planes from, Planes to, FixedPoint fixed, Write write, int64_t tiles) {
  __shared__ T tile[kTilePixels][kTileChannels + 1];  // the odd pitch avoids bank conflicts
  const int64_t across = ceil_div(from.channels, kTileChannels), down = ceil_div(from.pixels(), kTilePixels);
  const double unit = fixed.largest ? fixed.unit() : 0;
  for (int64_t task : block_tasks(tiles)) {
    const int first_channel = int(task % across) * kTileChannels;
    const int first_pixel = int(task / across % down) * kTilePixels;
    const int64_t image = task / across / down;
    const auto element = [&](auto stored, const Planes& planes, int pixel, int channel) {
      return planes.at<decltype(stored)>(image, first_channel + channel) +
             (first_pixel + pixel) * planes.pixel_stride();
    };
    if (fixed.largest) {
      walk_tile(from, first_pixel, first_channel,
                [&](int p, int c) { tile[p][c] = T(*element(int64_t{}, from, p, c) * unit); });
    } else {
      with_storage_for<T>(from.dtype, [&](auto s) {
        walk_tile(from, first_pixel, first_channel,
                  [&](int p, int c) { tile[p][c] = T(*element(s, from, p, c)); });
      });
    }
    __syncthreads();
    with_storage_for<T>(to.dtype, [&](auto s) {
      walk_tile(to, first_pixel, first_channel, [&](int p, int c) {
        auto* target = element(s, to, p, c);
        *target = decltype(s)(write == Write::kAdd ? tile[p][c] + T(*target) : tile[p][c]);
      });
    });
    __syncthreads();
  }
}

void copy_planes(const Features& from, const Features& to, FixedPoint fixed, Write write) {
  const Planes& planes = from.planes();
  const int64_t tiles =
      planes.images * ceil_div(planes.pixels(), kTilePixels) * ceil_div(planes.channels, kTileChannels);
  dispatch_sums(to.tensor(), [&](auto sum) {
    launch(copy_kernel<decltype(sum)>, to.tensor(), tiles, kThreads, planes, to.planes(), fixed, write,
           tiles);
  });
}

Features in_layout(const Features& features, bool interleaved) {
  if (features.planes().interleaved == interleaved) return features;
  const Features result = features.empty_like(features.planes().dtype, interleaved);
  copy_planes(features, result, {}, Write::kReplace);
  return result;
}

Levels in_layout(const Levels& maps, bool interleaved) {
  Levels result;
  for (const Features& map : maps) result.push_back(in_layout(map, interleaved));
  return result;
}

// Whether to work in channels-last memory, even if that takes a transposition.
template <class T>
bool prefers_interleaved(const Sampling<T>& sampling, const Levels& maps, const Features& cells) {
  if (maps[0].planes().interleaved) return true;
  int64_t pixels = 0;
  for (const Features& map : maps) pixels += map.planes().positions();
  // A cell has about 16 taps, and a scattered 4-byte access moves a 32-byte sector.
  const bool outweighs_copy = 32 * cells.planes().positions() > pixels;
  return !sampling.refine && cells.planes().channels / sampling.groups >= kWarp && outweighs_copy;
}

// with_storage_for, for host code: nvcc refuses to pass a host lambda to a host/device function.
template <class T, class Body>
void dispatch_storage(const Features& features, const Body& body) {
  dispatch_features(features.tensor(), [&](auto s) {
    if constexpr (std::is_same_v<Sum<decltype(s)>, T>) body(s);
  });
}

// Calls body(work, lanes), with the warp along channels if the memory allows it and they can fill half of it.
template <class T, class Body>
void lay_warp(const Sampling<T>& sampling, const Levels& maps, const Features& cells, const Body& body) {
  if (cells.planes().interleaved && cells.planes().channels / sampling.groups >= kWarp / 2) {
    body(Work<T, kWarp>(sampling, maps, cells), std::integral_constant<int, kWarp>{});
  } else {
    body(Work<T, 1>(sampling, maps, cells), std::integral_constant<int, 1>{});
  }
}

}  // namespace

template <>
void Cuda::copy(const Features& from, const Features& to) {
  copy_planes(from, to, {}, Write::kReplace);
}

template <>
template <class T>
void Cuda::gather(const Sampling<T>& sampling, const Levels& maps, const Features& cells) {
  const bool interleaved = prefers_interleaved(sampling, maps, cells);
  const bool direct = cells.planes().interleaved == interleaved;
  const Levels source = in_layout(maps, interleaved);
  const Features target = direct ? cells : cells.empty_like(cells.planes().dtype, interleaved);
  lay_warp(sampling, source, target, [&](const auto& work, auto lanes) {
    dispatch_storage<T>(cells, [&](auto s) {
      launch(gather_kernel<decltype(s), decltype(lanes)::value>, cells.tensor(), work.blocks(), kThreads,
             work);
    });
  });
  if (!direct) copy(target, cells);
}

template <>
template <class T>
void Cuda::scatter(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write,
                   bool deterministic) {
  const bool interleaved = prefers_interleaved(sampling, maps, cells);
  const Features source = in_layout(cells, interleaved);
  const ScalarType dtype = deterministic ? ScalarType::Long : dtype_of<T>;
  const bool direct = std::all_of(maps.begin(), maps.end(), [&](const Features& map) {
    return map.planes().dtype == dtype && map.planes().interleaved == interleaved;
  });
  Levels sums;
  for (const Features& map : maps) {
    sums.push_back(direct ? map : map.empty_like(dtype, interleaved));
    if (!direct || write == Write::kReplace) sums.back().zero();
  }

  const Tensor& like = cells.tensor();
  FixedPoint fixed{};
  std::optional<Tensor> largest;
  if (deterministic) {
    largest = new_zeros<double>(like, {2});
    double* bounds = data_of<double>(*largest);
    dispatch_storage<T>(cells, [&](auto s) {
      find_largest(like, cells.planes().at<decltype(s)>(0, 0), like.numel(), bounds);
    });
    if (sampling.mask)
      find_largest(like, sampling.mask, sampling.field_index(sampling.count, 0, 0), bounds + 1);
    fixed = {bounds, 6.0 * cells.planes().positions()};  // the weights of a cell's taps add up to 6 at most
  }
  lay_warp(sampling, sums, source, [&](const auto& work, auto lanes) {
    constexpr int kCellLanes = decltype(lanes)::value;
    const auto kernel =
        deterministic ? scatter_kernel<T, Fixed, kCellLanes> : scatter_kernel<T, T, kCellLanes>;
    launch(kernel, like, work.blocks(), kThreads, work, fixed);
  });
  for (size_t level = 0; level < maps.size() && !direct; ++level)
    copy_planes(sums[level], maps[level], fixed, write);
}

template <>
template <class T>
void Cuda::slopes(const Sampling<T>& sampling, const Levels& maps, const Features& cells,
                  FieldGradients<T> gradients) {
  const bool interleaved = prefers_interleaved(sampling, maps, cells);
  const Levels source = in_layout(maps, interleaved);
  const Features weights = in_layout(cells, interleaved);
  lay_warp(sampling, source, weights, [&](const auto& work, auto lanes) {
    dispatch_storage<T>(cells, [&](auto s) {
      launch(slopes_kernel<decltype(s), decltype(lanes)::value>, cells.tensor(),
             work.tiles() * sampling.groups, kThreads, work, gradients);
    });
  });
}

INSTANTIATE_BACKEND(Cuda, float);
INSTANTIATE_BACKEND(Cuda, double);

}  // namespace mmrot
