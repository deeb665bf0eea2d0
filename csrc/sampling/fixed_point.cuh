// Repeatable scatters. Floating-point atomics round differently in every order and integer ones do not,
// so under torch.use_deterministic_algorithms gradients are summed as 64-bit fixed-point numbers.
#pragma once

#include <cstring>

#include "common/launch.cuh"

namespace mmrot {

using Fixed = unsigned long long;  // two's complement: CUDA has no signed 64-bit atomicAdd

// Non-negative doubles, NaN included, are ordered as their bits are.
template <class S>
__global__ void largest_magnitude_kernel(const S* values, int64_t count, Fixed* largest) {
  Fixed best = 0;
  for (int64_t i : thread_tasks(count)) {
    const double value = std::fabs(double(Sum<S>(values[i])));
    Fixed bits;
    memcpy(&bits, &value, sizeof bits);
    best = greater(best, bits);
  }
  for (int step = kWarp / 2; step > 0; step /= 2)
    best = greater(best, __shfl_xor_sync(kAllLanes, best, step));
  if (threadIdx.x % kWarp == 0) atomicMax(largest, best);
}

// Raises *largest to the largest magnitude among the values.
template <class S>
void find_largest(const Tensor& input, const S* values, int64_t count, double* largest) {
  constexpr int kThreads = 256, kPerThread = 64;
  launch(largest_magnitude_kernel<S>, input, ceil_div(count, kThreads * kPerThread), kThreads, values, count,
         reinterpret_cast<Fixed*>(largest));
}

struct FixedPoint {
  const double* largest;  // on the device: of the gradients, and of the masks
  double total_weight;    // a bound on the sum of the tap weights at any one pixel

  // The value of the lowest bit: as small as no overflow allows. NaN if any gradient is not finite,
  // which makes the whole result NaN, so that loss scaling still sees the overflow.
  __device__ double unit() const {
    const double bound = largest[0] * greater(1.0, largest[1]) * total_weight;
    if (!is_finite(bound)) return bound - bound;
    return greater(bound * 0x1p-62, 0x1p-1000);
  }
};

}  // namespace mmrot
