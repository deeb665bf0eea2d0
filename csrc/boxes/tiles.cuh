// Shapes on the device: read once, then compared a tile at a time from shared memory.
#pragma once

#include "boxes/bounds.h"
#include "common/launch.cuh"

namespace mmrot {

template <template <class> class Figure, class T>
struct alignas(16) Placed {
  Bounds<T> bounds;
  Figure<T> figure;

  static __device__ Placed read(const T* row) {
    const Figure<T> figure = Figure<T>::read(row);
    return {figure.bounds(), figure};
  }
};

// Rows of input, taken in `order` if there is one.
template <class T>
struct Rows {
  const T* data = nullptr;
  int64_t count = 0;
  const int64_t* order = nullptr;
};

template <template <class> class Figure, class T>
__global__ void place_figures(Rows<T> first, Rows<T> second, Placed<Figure, T>* out) {
  for (int64_t i : thread_tasks(first.count + second.count)) {
    const Rows<T> rows = i < first.count ? first : second;
    const int64_t at = i < first.count ? i : i - first.count;
    out[i] = Placed<Figure, T>::read(rows.data + (rows.order ? rows.order[at] : at) * Figure<T>::kColumns);
  }
}

// One or two lists of shapes, read in one launch, so that no pair pays for a sine.
template <template <class> class Figure, class T>
class PlacedLists {
 public:
  PlacedLists(const Tensor& like, Rows<T> first_rows, Rows<T> second_rows = {})
      : memory_(new_empty<uint8_t>(like, {first_rows.count + second_rows.count, sizeof(Placed<Figure, T>)})),
        first(data_of<Placed<Figure, T>>(memory_)),
        second(first + first_rows.count) {
    constexpr int kThreads = 128;
    launch(place_figures<Figure, T>, like, ceil_div(memory_.size(0), kThreads), kThreads, first_rows,
           second_rows, data_of<Placed<Figure, T>>(memory_));
  }

 private:
  Tensor memory_;

 public:
  const Placed<Figure, T>*const first, *const second;
};

// Bit k is set if the bounds of tile[k] meet `bounds`. With the costly overlaps put off to a loop over
// these bits, a warp takes as many turns as its busiest lane, and not one for every shape any lane meets.
template <template <class> class Figure, class T>
__device__ unsigned neighbours(const Placed<Figure, T>* tile, int count, const Bounds<T>& bounds) {
  unsigned bits = 0;
  for (int k = 0; k < count; ++k) bits |= unsigned(tile[k].bounds.meets(bounds)) << k;
  return bits;
}

// Removes the lowest set bit and returns its position.
__device__ inline int take_bit(unsigned& bits) {
  const int position = __ffs(bits) - 1;
  bits &= bits - 1;
  return position;
}

}  // namespace mmrot
