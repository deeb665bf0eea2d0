#pragma once

#include "common/launch.cuh"
#include "sampling/backend.h"

namespace mmrot {

constexpr int kSamplingThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kSamplingThreads)
    for_each_kernel(int64_t count, const __grid_constant__ Body body) {
  for (int64_t i : thread_tasks(count)) body(i);
}

template <>
template <class Body>
void Cuda::for_each(const Tensor& like, int64_t count, const Body& body) {
  launch(for_each_kernel<Body>, like, ceil_div(count, kSamplingThreads), kSamplingThreads, count, body);
}

template <>
void Cuda::copy(const Features& from, const Features& to);

}  // namespace mmrot
