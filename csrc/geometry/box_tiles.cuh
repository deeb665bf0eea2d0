// Boxes on the device: read once, then compared a tile at a time from shared memory.
#pragma once

#include "common/launch.cuh"
#include "geometry/bounds.h"

namespace mmrot {

template <template <class> class Box, class T>
struct alignas(16) BoundedBox {
  Bounds<T> bounds;
  Box<T> box;

  static __device__ BoundedBox read(const T* row) {
    const Box<T> box = Box<T>::read(row);
    return {box.bounds(), box};
  }
};

// Rows of input, taken in `order` if there is one.
template <class T>
struct Rows {
  const T* data = nullptr;
  int64_t count = 0;
  const int64_t* order = nullptr;
};

template <template <class> class Box, class T>
__global__ void read_boxes(Rows<T> first, Rows<T> second, BoundedBox<Box, T>* out) {
  for (int64_t i : thread_tasks(first.count + second.count)) {
    const Rows<T> rows = i < first.count ? first : second;
    const int64_t at = i < first.count ? i : i - first.count;
    out[i] = BoundedBox<Box, T>::read(rows.data + (rows.order ? rows.order[at] : at) * Box<T>::kColumns);
  }
}

// One or two lists of boxes, read in one launch, so that no pair pays for a sine.
template <template <class> class Box, class T>
class BoundedBoxLists {
 public:
  BoundedBoxLists(const Tensor& input, Rows<T> first_rows, Rows<T> second_rows = {})
      : memory_(
            new_empty<uint8_t>(input, {first_rows.count + second_rows.count, sizeof(BoundedBox<Box, T>)})),
        first(data_of<BoundedBox<Box, T>>(memory_)),
        second(first + first_rows.count) {
    constexpr int kThreads = 128;
    launch(read_boxes<Box, T>, input, ceil_div(memory_.size(0), kThreads), kThreads, first_rows, second_rows,
           data_of<BoundedBox<Box, T>>(memory_));
  }

 private:
  Tensor memory_;

 public:
  const BoundedBox<Box, T>*const first, *const second;
};

// Bit k is set if the bounds of tile[k] meet `bounds`. With the costly overlaps put off to a loop over
// these bits, a warp takes as many turns as its busiest lane, and not one for every box any lane meets.
template <template <class> class Box, class T>
__device__ unsigned neighbours(const BoundedBox<Box, T>* tile, int count, const Bounds<T>& bounds) {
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
