#include "geometry/aligned_cuda.cuh"
#include "ops/box_giou/box_giou.h"

namespace mmrot {
namespace {

constexpr int kThreads = 256, kTileRows = 16;

// A block takes kTileRows rows from shared memory and a column for each thread, so its stores coalesce.
template <class T>
__global__ void __launch_bounds__(kThreads)
    pair_values_kernel(GiouMeasure measure, const T* first, int64_t rows, const T* second, int64_t columns,
                       T* out) {
  __shared__ T tile[kTileRows * 4];
  const int64_t tiles_across = ceil_div(columns, kThreads);
  for (int64_t task : block_tasks(ceil_div(rows, kTileRows) * tiles_across)) {
    const int64_t top = task / tiles_across * kTileRows, j = task % tiles_across * kThreads + threadIdx.x;
    const int height = lesser<int64_t>(kTileRows, rows - top);
    if (int(threadIdx.x) < height * 4) tile[threadIdx.x] = first[top * 4 + threadIdx.x];
    __syncthreads();
    if (j < columns) {
      T own[4];
      GiouMeasure::read(second + j * 4, own, 1);
      for (int k = 0; k < height; ++k) out[(top + k) * columns + j] = measure.value(tile + k * 4, own);
    }
    __syncthreads();
  }
}

// A block owns a box of one list and sums over the other list, so there are no atomics.
template <class T>
__global__ void __launch_bounds__(kThreads)
    pair_gradients_kernel(GiouMeasure measure, bool is_first, const T* own, int64_t count, const T* others,
                          int64_t terms, const T* grads, T* out) {
  __shared__ T partial[kThreads / kWarp];
  for (int64_t i : block_tasks(count)) {
    T sums[4] = {};
    for (int64_t k = threadIdx.x; k < terms; k += blockDim.x) {
      const PairFields<GiouMeasure, T> pair(own + i * 4, others + k * 4);
      const T factor = grads[is_first ? i * terms + k : k * count + i];
      T gradients[4];
      measure.gradient(pair.first, pair.second, is_first, gradients);
      for (int c = 0; c < 4; ++c) sums[c] += finite_or(gradients[c], T(0)) * factor;
    }
    for (int c = 0; c < 4; ++c) {
      const T sum = block_sum(sums[c], partial);
      if (threadIdx.x == 0) out[i * 4 + c] = sum;
    }
  }
}

}  // namespace

template <class T>
void fill_matrix(Cuda, const GiouMeasure& measure, const AllPairs<T>& pairs, const Tensor& result) {
  launch(pair_values_kernel<T>, result, ceil_div(pairs.rows, kTileRows) * ceil_div(pairs.columns, kThreads),
         kThreads, measure, pairs.first.data(), pairs.rows, pairs.second.data(), pairs.columns,
         data_of<T>(result));
}

template <class T>
void sum_gradients(Cuda, const GiouMeasure& measure, bool is_first, const AllPairs<T>& pairs, const T* grads,
                   const Tensor& out) {
  const Dense<T>&own = is_first ? pairs.first : pairs.second, &others = is_first ? pairs.second : pairs.first;
  const int threads = others.size(0) > 4 * kThreads ? kThreads : kWarp;
  launch(pair_gradients_kernel<T>, out, own.size(0), threads, measure, is_first, own.data(), own.size(0),
         others.data(), others.size(0), grads, data_of<T>(out));
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_box_giou<Cuda>(m); }

}  // namespace mmrot
