// The overlap of every box in one list with every box in another, on CUDA.
#pragma once

#include "geometry/box_tiles.cuh"
#include "geometry/pairwise.h"

namespace mmrot {

constexpr int kPairwiseThreads = 128;

// A block takes kWarp rows from shared memory and a column for each thread, so its stores coalesce.
template <template <class> class Box, class T>
__global__ void __launch_bounds__(kPairwiseThreads)
    pairwise_overlaps_kernel(const BoundedBox<Box, T>* first, int64_t rows, const BoundedBox<Box, T>* second,
                             int64_t columns, bool iof, T* out) {
  __shared__ BoundedBox<Box, T> tile[kWarp];
  const int64_t tiles_across = ceil_div(columns, kPairwiseThreads);
  for (int64_t task : block_tasks(ceil_div(rows, kWarp) * tiles_across)) {
    const int64_t top = task / tiles_across * kWarp, j = task % tiles_across * kPairwiseThreads + threadIdx.x;
    const int height = lesser<int64_t>(kWarp, rows - top);
    if (int(threadIdx.x) < height) tile[threadIdx.x] = first[top + threadIdx.x];
    __syncthreads();
    if (j < columns) {
      const BoundedBox<Box, T> own = second[j];
      T* column = out + top * columns + j;
      unsigned near = neighbours(tile, height, own.bounds);
      for (int k = 0; k < height; ++k) {
        if (!(near >> k & 1)) column[k * columns] = 0;
      }
      while (near) {
        const int k = take_bit(near);
        column[k * columns] = tile[k].box.overlap(own.box, iof);
      }
    }
    __syncthreads();
  }
}

template <template <class> class Box, class T>
void fill_overlaps(Cuda, BoxType<Box>, const AllPairs<T>& pairs, bool iof, const Tensor& result) {
  const int64_t rows = pairs.rows, columns = pairs.columns;
  const BoundedBoxLists<Box, T> bounded(result, {pairs.first.data(), rows}, {pairs.second.data(), columns});
  launch(pairwise_overlaps_kernel<Box, T>, result,
         ceil_div(rows, kWarp) * ceil_div(columns, kPairwiseThreads), kPairwiseThreads, bounded.first, rows,
         bounded.second, columns, iof, data_of<T>(result));
}

}  // namespace mmrot
