// Tiny kernels whose results CUDA's manual fixes, and faulty ones that the emulator must catch.
#include <string>

#include "common/launch.cuh"

namespace mmrot {
namespace {

constexpr int kThreads = 64;

__global__ void primitives(int* out) {
  const int t = threadIdx.x;
  int* row = out + 8 * t;
  row[0] = __shfl_sync(kAllLanes, t, 11, 8);
  row[1] = __shfl_up_sync(kAllLanes, t, 3);
  row[2] = __shfl_down_sync(kAllLanes, t, 3, 16);
  row[3] = int(warp_sum(double(t)));
  row[4] = __popc(__ballot_sync(kAllLanes, t % 3 == 0));
  row[5] = __any_sync(kAllLanes, t == 40);
  row[6] = __syncthreads_count(t % 5 == 0);
  row[7] = __syncthreads_or(t == 40);
}

// Records the order in which threads ran.
__global__ void arrivals(int* out) { out[1 + atomicAdd(out, 1)] = blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void stale_read(int* out) {
  __shared__ int tile[kThreads];
  out[blockIdx.x * blockDim.x + threadIdx.x] = tile[threadIdx.x];
  tile[threadIdx.x] = 7;
}

template <int Size>
__global__ void shared_overrun(int* out) {
  __shared__ int tile[Size];
  int* volatile start = tile;  // Hides the bound from UBSan: this one is for AddressSanitizer.
  start[threadIdx.x] = 1;
  out[0] = tile[0];
}

__global__ void skipped_barrier(int*) {
  if (threadIdx.x < kWarp) __syncthreads();
}

__global__ void two_barriers(int*) {
  if (threadIdx.x < kWarp) __syncthreads();
  if (threadIdx.x >= kWarp) __syncthreads();
}

__global__ void skipped_shuffle(int* out) {
  if (threadIdx.x != 5) out[threadIdx.x] = warp_sum(1);
}

Tensor probe(Tensor like, std::string name, int64_t blocks, int64_t threads) {
  const auto kernel = name == "primitives"        ? primitives
                      : name == "arrivals"        ? arrivals
                      : name == "stale_read"      ? stale_read
                      : name == "shared_overrun"  ? shared_overrun<kThreads>
                      : name == "two_barriers"    ? two_barriers
                      : name == "skipped_barrier" ? skipped_barrier
                                                  : skipped_shuffle;
  Tensor out = new_zeros<int>(like, {8 * kThreads});
  launch(kernel, like, blocks, threads, data_of<int>(out));
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY(simt, m) { m.def("probe(Tensor like, str name, int blocks, int threads) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(simt, CUDA, m) { m.impl("probe", TORCH_BOX(&probe)); }

}  // namespace mmrot
