// The one way to start a CUDA kernel.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include "common/tensor.h"

// Lets a kernel index its arguments without copying them to local memory. Pascal lacks it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define GRID_CONSTANT const
#else
#define GRID_CONSTANT const __grid_constant__
#endif

namespace mmrot {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

// Kernels stride over their work, so no amount of it needs a larger grid.
constexpr int64_t kMaxBlocks = 1 << 20;

// for (int64_t task : block_tasks(count)) shares tasks among blocks; thread_tasks among all threads.
struct StridedRange {
  int64_t at, stop, step;
  __device__ StridedRange begin() const { return *this; }
  __device__ StridedRange end() const { return *this; }
  __device__ bool operator!=(const StridedRange&) const { return at < stop; }
  __device__ void operator++() { at += step; }
  __device__ int64_t operator*() const { return at; }
};

__device__ inline StridedRange block_tasks(int64_t count) { return {blockIdx.x, count, gridDim.x}; }

__device__ inline StridedRange thread_tasks(int64_t count) {
  return {int64_t(blockIdx.x) * blockDim.x + threadIdx.x, count, int64_t(gridDim.x) * blockDim.x};
}

// Every lane gets the sum over its run of kLanes.
template <int kLanes = kWarp, class T>
__device__ T warp_sum(T value) {
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// Numbers that one instruction loads or stores.
template <class S, int N = 16 / sizeof(S)>
struct alignas(N * sizeof(S)) Packet {
  static constexpr int kSize = N;
  S at[N];
};

// Runs a one-dimensional grid on the current stream of `input`'s device. An empty grid does nothing.
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), const Tensor& input, int64_t blocks, int threads,
            const Args&... args) {
  if (blocks == 0) return;
  const torch::stable::accelerator::DeviceGuard guard(input.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(input.get_device_index(), &stream));
  // A function call in place of <<< >>> lets the emulator in tests/ compile this file unchanged.
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(lesser(blocks, kMaxBlocks)));
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  cudaLaunchKernelEx(&config, kernel, args...);
  const cudaError_t status = cudaGetLastError();
  STD_TORCH_CHECK(status == cudaSuccess,
                  "mmrot_ops could not start a CUDA kernel: ", cudaGetErrorString(status));
}

constexpr int kForEachThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kForEachThreads) for_each_kernel(int64_t count, GRID_CONSTANT Body body) {
  for (int64_t i : thread_tasks(count)) body(i);
}

// Calls body(i) for each i below `count`, a thread for each.
template <class Body>
void for_each_index(Cuda, const Tensor& input, int64_t count, const Body& body) {
  launch(for_each_kernel<Body>, input, ceil_div(count, kForEachThreads), kForEachThreads, count, body);
}

}  // namespace mmrot
