// A measure on aligned pairs (see aligned.h) on CUDA: one kernel forward, reduction included, and one
// backward.
#pragma once

#include "common/launch.cuh"
#include "geometry/aligned.h"

namespace mmrot {

constexpr int kAlignedThreads = 256;
constexpr int kPairsPerBlock = 2 * kAlignedThreads;

// Every thread gets the sum, added in a fixed order. `partial` is shared memory for a value per warp.
template <class T>
__device__ T block_sum(T value, T* partial) {
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
  __syncthreads();
  T sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) sum += partial[warp];
  __syncthreads();
  return sum;
}

template <class Measure, class T>
struct PairFields {
  using Number = typename Measure::template Number<T>;
  Number first[Measure::kFields], second[Measure::kFields];

  __device__ PairFields(const T* first_row, const T* second_row) {
    Measure::read(first_row, first, 1);
    Measure::read(second_row, second, 1);
  }
};

// A sum of several tasks has `scratch`: a zeroed count of finished tasks, then a partial sum for each.
// Whichever block finishes last adds those up in order, so the result is the same on every run.
template <class Measure, class T>
__global__ void __launch_bounds__(kAlignedThreads)
    aligned_values_kernel(Measure measure, AlignedPairs<T> pairs, int64_t tasks, double* scratch, T* out) {
  __shared__ double partial[kAlignedThreads / kWarp];
  for (int64_t task : block_tasks(tasks)) {
    double sum = 0;
    const int64_t end = lesser(pairs.count, (task + 1) * kPairsPerBlock);
    for (int64_t i = task * kPairsPerBlock + threadIdx.x; i < end; i += kAlignedThreads) {
      T value = pairs.factor(i);
      if (value != 0) {
        const PairFields<Measure, T> pair(pairs.first + i * Measure::kColumns,
                                          pairs.second + i * Measure::kColumns);
        value *= measure.value(pair.first, pair.second) - pairs.origin;
      }
      sum += value;
      if (!pairs.summed) out[i] = value + 0;  // no negative zero
    }
    if (!pairs.summed) continue;
    sum = block_sum(sum, partial);
    if (tasks > 1) {
      volatile double* sums = scratch + 1;
      bool last = false;
      if (threadIdx.x == 0) {
        sums[task] = sum;
        __threadfence();
        last = int64_t(atomicAdd(reinterpret_cast<unsigned long long*>(scratch), 1ull)) == tasks - 1;
        __threadfence();
      }
      if (!__syncthreads_or(last)) continue;
      sum = 0;
      for (int64_t other = threadIdx.x; other < tasks; other += kAlignedThreads) sum += sums[other];
      sum = block_sum(sum, partial);
    }
    if (threadIdx.x == 0) *out = sum;
  }
}

// A thread takes one box: those of the first list that are wanted, then those of the second.
template <class Measure, class T>
__global__ void __launch_bounds__(kAlignedThreads)
    aligned_gradients_kernel(Measure measure, AlignedPairs<T> pairs, const T* grads, int64_t first_count,
                             T* first_out, int64_t second_count, T* second_out) {
  using Number = typename Measure::template Number<T>;
  for (int64_t task : thread_tasks(first_count + second_count)) {
    const bool is_first = task < first_count;
    const int64_t i = is_first ? task : task - first_count, start = i * Measure::kColumns;
    const T factor = pairs.factor(i) * grads[pairs.summed ? 0 : i];
    Number gradients[Measure::kColumns] = {};
    if (factor != 0) {
      const PairFields<Measure, T> pair((is_first ? pairs.first : pairs.second) + start,
                                        (is_first ? pairs.second : pairs.first) + start);
      measure.gradient(pair.first, pair.second, is_first, gradients);
    }
    T* row = (is_first ? first_out : second_out) + start;
    for (int c = 0; c < Measure::kColumns; ++c) row[c] = finite_or(gradients[c], Number(0)) * factor;
  }
}

template <class Measure, class T>
void fill_values(Cuda, const Measure& measure, const AlignedPairs<T>& pairs, const Tensor& result) {
  // The sum of no pairs still has its zero to write.
  const int64_t tasks = greater<int64_t>(ceil_div(pairs.count, kPairsPerBlock), pairs.summed);
  std::optional<Tensor> scratch;
  if (pairs.summed && tasks > 1) scratch = new_zeros<double>(result, {1 + tasks});
  launch(aligned_values_kernel<Measure, T>, result, tasks, kAlignedThreads, measure, pairs, tasks,
         scratch ? data_of<double>(*scratch) : nullptr, data_of<T>(result));
}

template <class Measure, class T>
void fill_gradients(Cuda, const Measure& measure, const AlignedPairs<T>& pairs, const T* grads,
                    const Tensor& first, const Tensor& second) {
  launch(aligned_gradients_kernel<Measure, T>, first,
         ceil_div(first.size(0) + second.size(0), kAlignedThreads), kAlignedThreads, measure, pairs, grads,
         first.size(0), data_of<T>(first), second.size(0), data_of<T>(second));
}

}  // namespace mmrot
