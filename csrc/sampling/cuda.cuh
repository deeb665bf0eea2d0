// The CUDA back end (see backend.h): which kernel serves each call.
#pragma once

#include "sampling/gather.cuh"
#include "sampling/maxima.cuh"
#include "sampling/relayout.cuh"
#include "sampling/tile_scatter.cuh"

namespace mmrot {

inline void copy_features(Cuda, const Features& from, const Features& to, Pairs pairs) {
  copy_planes(from, to, {}, Write::kReplace, pairs);
}

template <class T, class Place>
void gather(Cuda, Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells) {
  dispatch_lanes<Place>(sampling, maps, cells, [&](auto lanes) {
    const GatherWork<decltype(lanes), Place> work(sampling, place, maps, cells, true);
    launch(gather_kernel<decltype(lanes), Place>, cells.tensor(), work.blocks, kGatherThreads, work);
  });
}

// It takes the patches from `sampling.patches`.
template <class T>
void scatter_with_atomics(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write,
                          bool deterministic);

template <class T, class Place>
void scatter(Cuda, Sampling<T> sampling, const Place& place, const Features& cells, const Levels& maps,
             Write write, bool deterministic) {
  if (const TileGrid grid(maps); write == Write::kReplace && suits_tiles(sampling, grid)) {
    return scatter_by_tiles(sampling, place, cells, grid);
  }
  const Tensor patches = place_patches(Cuda{}, cells.tensor(), sampling, place);
  scatter_with_atomics(sampling, cells, maps, write, deterministic);
}

template <class T, class Place>
void field_gradients(Cuda, Sampling<T> sampling, const Place& place, const Levels& maps,
                     const Features& cells, FieldGradients<T> gradients) {
  const Features factors = has_packets(maps, sampling.groups) ? in_layout(cells, true) : cells;
  dispatch_lanes<Place>(sampling, maps, factors, [&](auto lanes) {
    const GatherWork<decltype(lanes), Place> work(sampling, place, maps, factors, false);
    launch(field_gradients_kernel<decltype(lanes), Place, T>, cells.tensor(), work.blocks, kGatherThreads,
           work, gradients);
  });
}

}  // namespace mmrot
