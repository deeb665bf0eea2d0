// The scatter on CUDA in which a thread takes one cell and eight channels, and adds its taps with atomics.
// A warp is laid along the channels of channels-last maps, where every tap is then one coalesced access, and
// otherwise along the cells.
#include "sampling/cuda.cuh"
#include "sampling/direct.h"

namespace mmrot {
namespace {

constexpr int kOwnChannels = 8, kThreads = 256;

// A slice is the channels that one cell's lanes cover at once. Blocks that run together share one, and so a
// part of the maps that is small enough for the cache.
template <class T, class A, int kCellLanes>
__global__ void __launch_bounds__(kThreads)
    scatter_kernel(GRID_CONSTANT Sampling<T> sampling, GRID_CONSTANT Pyramid maps, Planes cells,
                   int64_t tiles, int slices, FixedPoint fixed) {
  double scale = 0;
  if constexpr (std::is_same_v<A, Fixed>) scale = 1 / fixed.unit();
  if (!is_finite(scale)) return;
  const int group_channels = cells.channels / sampling.groups;
  for (int64_t block : block_tasks(tiles * sampling.groups * slices)) {
    const int part = int(block / tiles), group = part / slices;
    const int64_t own = (block - part * tiles) * (kThreads / kCellLanes) + threadIdx.x / kCellLanes;
    if (own >= cells.positions()) continue;
    const int position = int(own), first = group * group_channels;
    const Cell<T> cell(sampling, position / sampling.cells(), group, position % sampling.cells());
    const StridedChannels<kOwnChannels, kCellLanes> channels{
        first + part % slices * kCellLanes * kOwnChannels + int(threadIdx.x % kCellLanes),
        first + group_channels};
    T values[kOwnChannels] = {};
    with_storage_for<T>(cells.dtype,
                        [&](auto s) { read_cell<decltype(s)>(cells, position, channels, values); });
    scatter_cell<A>(cell, maps, channels, values, [&](A* sum, T value) {
      if constexpr (std::is_same_v<A, Fixed>) {
        atomicAdd(sum, Fixed(std::llrint(value * scale)));
      } else {
        atomicAdd(sum, value);
      }
    });
  }
}

template <int kCellLanes, class T>
void add_cells(const Sampling<T>& sampling, const Features& cells, const Levels& sums, FixedPoint fixed) {
  const Planes& planes = cells.planes();
  const int64_t tiles = ceil_div(planes.positions(), kThreads / kCellLanes);
  const int slices = ceil_div(planes.channels / sampling.groups, kCellLanes * kOwnChannels);
  launch(fixed.largest ? scatter_kernel<T, Fixed, kCellLanes> : scatter_kernel<T, T, kCellLanes>,
         cells.tensor(), tiles * sampling.groups * slices, kThreads, sampling, pyramid_of(sums), planes,
         tiles, slices, fixed);
}

}  // namespace

template <class T>
void scatter_with_atomics(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write,
                          bool deterministic) {
  const ScalarType dtype = deterministic ? ScalarType::Long : dtype_of<T>;
  const bool direct = maps[0].planes().dtype == dtype, interleaved = maps[0].planes().interleaved;
  Levels sums;
  for (const Features& map : maps) {
    sums.push_back(direct ? map : map.empty_like(dtype, interleaved));
    if (!direct || write == Write::kReplace) sums.back().zero();
  }

  const Tensor& input = cells.tensor();
  FixedPoint fixed{};
  std::optional<Tensor> largest;
  if (deterministic) {
    largest = new_zeros<double>(input, {2});
    double* bounds = data_of<double>(*largest);
    dispatch_storage<T>(cells, [&](auto s) {
      find_largest(input, cells.planes().at<decltype(s)>(0, 0), input.numel(), bounds);
    });
    if (sampling.mask)
      find_largest(input, sampling.mask, sampling.field_index(sampling.count, 0, 0), bounds + 1);
    fixed = {bounds, 6.0 * cells.planes().positions()};  // the weights of a cell's taps add up to 6 at most
  }
  if (interleaved && cells.planes().channels / sampling.groups >= kWarp / 2) {
    add_cells<kWarp>(sampling, in_layout(cells, true), sums, fixed);
  } else {
    add_cells<1>(sampling, cells, sums, fixed);
  }
  for (size_t level = 0; level < maps.size() && !direct; ++level)
    copy_planes(sums[level], maps[level], fixed, write);
}

template void scatter_with_atomics(const Sampling<float>&, const Features&, const Levels&, Write, bool);
template void scatter_with_atomics(const Sampling<double>&, const Features&, const Levels&, Write, bool);

}  // namespace mmrot
