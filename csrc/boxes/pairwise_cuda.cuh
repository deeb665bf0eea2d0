// The overlap of every shape in one list with every shape in another, on CUDA.
#pragma once

#include "boxes/tiles.cuh"

namespace mmrot {

constexpr int kPairwiseThreads = 128;

// A block takes kWarp rows from shared memory and a column for each thread, so its stores coalesce.
template <template <class> class Figure, class T>
__global__ void __launch_bounds__(kPairwiseThreads)
    pairwise_overlaps(const Placed<Figure, T>* first, int64_t rows, const Placed<Figure, T>* second,
                      int64_t columns, bool iof, T* out) {
  __shared__ Placed<Figure, T> tile[kWarp];
  const int64_t tiles_across = ceil_div(columns, kPairwiseThreads);
  for (int64_t task : block_tasks(ceil_div(rows, kWarp) * tiles_across)) {
    const int64_t top = task / tiles_across * kWarp, j = task % tiles_across * kPairwiseThreads + threadIdx.x;
    const int height = lesser<int64_t>(kWarp, rows - top);
    if (int(threadIdx.x) < height) tile[threadIdx.x] = first[top + threadIdx.x];
    __syncthreads();
    if (j < columns) {
      const Placed<Figure, T> own = second[j];
      T* column = out + top * columns + j;
      unsigned near = neighbours(tile, height, own.bounds);
      for (int k = 0; k < height; ++k) {
        if (!(near >> k & 1)) column[k * columns] = 0;
      }
      while (near) {
        const int k = take_bit(near);
        column[k * columns] = tile[k].figure.overlap(own.figure, iof);
      }
    }
    __syncthreads();
  }
}

template <template <class> class Figure, class T>
Tensor pairwise_overlaps_cuda(const Tensor& boxes1, const Tensor& boxes2, bool iof) {
  const Dense<T> first(boxes1, "boxes1", {kAny, Figure<T>::kColumns}, boxes1);
  const Dense<T> second(boxes2, "boxes2", {kAny, Figure<T>::kColumns}, boxes1);
  const int64_t rows = first.size(0), columns = second.size(0);
  Tensor result = new_empty<T>(boxes1, {rows, columns});
  if (result.numel() == 0) return result;
  const PlacedLists<Figure, T> placed(boxes1, {first.data(), rows}, {second.data(), columns});
  launch(pairwise_overlaps<Figure, T>, boxes1, ceil_div(rows, kWarp) * ceil_div(columns, kPairwiseThreads),
         kPairwiseThreads, placed.first, rows, placed.second, columns, iof, data_of<T>(result));
  return result;
}

}  // namespace mmrot
