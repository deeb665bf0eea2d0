// Gathers and scatters for one cell and a few channels, straight from and to the feature map.
// A CUDA thread runs one of these, and so does the CPU where there are too few channels for vectors.
#pragma once

#include "sampling/planes.h"
#include "sampling/sampling.h"

namespace mmrot {

// The channels first, first + step, … that lie below stop: at most N of them.
template <int N>
struct Comb {
  int first, step, stop;

  // Calls visit(i, channel - first) for each.
  template <class Visit>
  HOST_DEVICE void for_each(Visit&& visit) const {
    UNROLL
    for (int i = 0; i < N; ++i) {
      if (first + i * step < stop) visit(i, i * step);
    }
  }
};

template <class S, class T, int N>
struct AddTap {
  const Planes& map;
  int image;
  Comb<N> comb;
  T (&sums)[N];

  HOST_DEVICE void operator()(int y, int x, T weight) const {
    const S* pixel = map.at<S>(image, comb.first) + (y * map.width + x) * map.pixel_stride();
    comb.for_each([&](int i, int c)
                      INLINE_LAMBDA { sums[i] += weight * T(pixel[c * map.channel_stride()]); });
  }
};

template <class S, class T, int N>
HOST_DEVICE void gather_cell(const Cell<T>& cell, const Pyramid& maps, Quantity quantity, Comb<N> comb,
                             T (&sums)[N]) {
  UNROLL
  for (int i = 0; i < N; ++i) sums[i] = 0;
  if (cell.patch().image < 0) return;
  const Planes map = maps.level[cell.patch().level];
  cell.for_each_tap(map.height, map.width, quantity, AddTap<S, T, N>{map, cell.patch().image, comb, sums});
}

// add(address, value) updates one element, of type A, of the maps' gradient.
template <class A, class T, int N, class Add>
HOST_DEVICE void scatter_cell(const Cell<T>& cell, const Pyramid& maps, Comb<N> comb, const T (&values)[N],
                              Add add) {
  if (cell.patch().image < 0) return;
  const Planes map = maps.level[cell.patch().level];
  A* image = map.at<A>(cell.patch().image, comb.first);
  cell.for_each_tap(map.height, map.width, Quantity::kValue, [&](int y, int x, T weight) INLINE_LAMBDA {
    A* pixel = image + (y * map.width + x) * map.pixel_stride();
    comb.for_each([&](int i, int c)
                      INLINE_LAMBDA { add(pixel + c * map.channel_stride(), weight * values[i]); });
  });
}

template <class S, class T, int N>
HOST_DEVICE void read_cell(const Planes& cells, int position, Comb<N> comb, T (&values)[N]) {
  const S* from = cells.at_position<S>(position, comb.first);
  comb.for_each([&](int i, int c) INLINE_LAMBDA { values[i] = T(from[c * cells.channel_stride()]); });
}

template <class S, class T, int N>
HOST_DEVICE void write_cell(const Planes& cells, int position, Comb<N> comb, const T (&values)[N]) {
  S* to = cells.at_position<S>(position, comb.first);
  comb.for_each([&](int i, int c) INLINE_LAMBDA { to[c * cells.channel_stride()] = S(values[i]); });
}

}  // namespace mmrot
