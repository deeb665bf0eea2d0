// Gathers and scatters for one cell and a few channels, straight from and to the feature map.
// CUDA uses them for maxima and atomic scatters.
#pragma once

#include "sampling/planes.h"
#include "sampling/sampling.h"

namespace mmrot {

// The channels first, first + kStep, … that lie below stop: at most N of them. A step above 1 is for
// lanes side by side in channels-last memory, and makes every offset a constant.
template <int N, int kStep = 1>
struct StridedChannels {
  int first, stop;

  // Calls visit(i, offset) for each, with its distance from the first in the memory of `planes`.
  template <class Visit>
  HOST_DEVICE void for_each(const Planes& planes, Visit&& visit) const {
    const int64_t stride = kStep > 1 ? kStep : planes.channel_stride();
    UNROLL
    for (int i = 0; i < N; ++i) {
      if (i * kStep < stop - first) visit(i, i * stride);
    }
  }
};

// add(address, value) updates one element, of type A, of the maps' gradient.
template <class A, class T, int N, int kStep, class Add>
HOST_DEVICE void scatter_cell(const Cell<T>& cell, const Pyramid& maps, StridedChannels<N, kStep> channels,
                              const T (&values)[N], Add add) {
  if (cell.patch().image < 0) return;
  const Planes map = maps.level[cell.patch().level];
  A* image = map.at<A>(cell.patch().image, channels.first);
  cell.for_each_tap(map.height, map.width, Quantity::kValue, [&](int y, int x, T weight) INLINE_LAMBDA {
    A* pixel = image + (y * map.width + x) * map.pixel_stride();
    channels.for_each(map,
                      [&](int i, int64_t offset) INLINE_LAMBDA { add(pixel + offset, weight * values[i]); });
  });
}

template <class S, class T, int N, int kStep>
HOST_DEVICE void read_cell(const Planes& cells, int position, StridedChannels<N, kStep> channels,
                           T (&values)[N]) {
  const S* from = cells.at_position<S>(position, channels.first);
  channels.for_each(cells, [&](int i, int64_t offset) INLINE_LAMBDA { values[i] = T(from[offset]); });
}

template <class S, class T, int N, int kStep>
HOST_DEVICE void write_cell(const Planes& cells, int position, StridedChannels<N, kStep> channels,
                            const T (&values)[N]) {
  S* to = cells.at_position<S>(position, channels.first);
  channels.for_each(cells, [&](int i, int64_t offset) INLINE_LAMBDA { to[offset] = S(values[i]); });
}

}  // namespace mmrot
