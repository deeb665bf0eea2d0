// The CUDA back end: which kernel serves each call.
#pragma once

#include "sampling/gather.cuh"
#include "sampling/relayout.cuh"
#include "sampling/tile_scatter.cuh"

namespace mmrot {

constexpr int kForEachThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kForEachThreads) for_each_kernel(int64_t count, GRID_CONSTANT Body body) {
  for (int64_t i : thread_tasks(count)) body(i);
}

template <>
template <class Body>
void Cuda::for_each(const Tensor& like, int64_t count, const Body& body) {
  launch(for_each_kernel<Body>, like, ceil_div(count, kForEachThreads), kForEachThreads, count, body);
}

template <>
inline void Cuda::copy(const Features& from, const Features& to) {
  copy_planes(from, to);
}

template <>
template <class T, class Place>
void Cuda::gather(Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells) {
  dispatch_lanes<Place>(sampling, maps, cells, [&](auto lanes) {
    const GatherWork<decltype(lanes), Place> work(sampling, place, maps, cells, true);
    launch(gather_kernel<decltype(lanes), Place>, cells.tensor(), work.blocks, kGatherThreads, work);
  });
}

// It takes the patches from `sampling.patches`.
template <class T>
void scatter_with_atomics(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write,
                          bool deterministic);

template <>
template <class T, class Place>
void Cuda::scatter(Sampling<T> sampling, const Place& place, const Features& cells, const Levels& maps,
                   Write write, bool deterministic) {
  if (const TileGrid grid(maps); write == Write::kReplace && suits_tiles(sampling, grid)) {
    return scatter_by_tiles(sampling, place, cells, grid);
  }
  const Tensor patches = place_patches<Cuda>(cells.tensor(), sampling, place);
  scatter_with_atomics(sampling, cells, maps, write, deterministic);
}

template <>
template <class T, class Place>
void Cuda::field_gradients(Sampling<T> sampling, const Place& place, const Levels& maps,
                           const Features& cells, FieldGradients<T> gradients) {
  const Features factors = has_packets(maps, sampling.groups) ? in_layout(cells, true) : cells;
  dispatch_lanes<Place>(sampling, maps, factors, [&](auto lanes) {
    const GatherWork<decltype(lanes), Place> work(sampling, place, maps, factors, false);
    launch(field_gradients_kernel<decltype(lanes), Place, T>, cells.tensor(), work.blocks, kGatherThreads,
           work, gradients);
  });
}

}  // namespace mmrot
