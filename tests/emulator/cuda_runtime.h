// Stands in for CUDA's header, so that g++ compiles the real .cu files and they run on CPU tensors.
// It offers only the part of CUDA that scheduler.cpp can check.
#pragma once

#include <math.h>
#include <torch/csrc/stable/library.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

// What a file registers for CUDA serves CPU tensors.
#define SIMT_KEY_CUDA CPU
#define SIMT_KEY_CompositeExplicitAutograd CompositeExplicitAutograd
#define SIMT_REGISTER(ns, key, m) _STABLE_TORCH_LIBRARY_IMPL(ns, key, m, __COUNTER__)
#undef STABLE_TORCH_LIBRARY_IMPL
#define STABLE_TORCH_LIBRARY_IMPL(ns, key, m) SIMT_REGISTER(ns, SIMT_KEY_##key, m)

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __CUDA_ARCH_LIST__

// Blocks run one at a time, so a static array serves as shared memory. AddressSanitizer guards the ends of
// plain statics only. Thread-local ones lie side by side, where the scheduler can poison them all.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static thread_local
#endif

struct dim3 {
  unsigned x;
  constexpr dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

constexpr int kLanes = 32;

// Where in the source a thread waits. Threads that meet must all be at one place.
struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

// Waits for the block, and returns how many threads voted.
int meet_block(bool vote, Site site);
// Waits for the warp, and returns what each lane brought.
const uint64_t* meet_warp(unsigned mask, uint64_t value, Site site);
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

inline int lane() { return threadIdx.x % kLanes; }

template <class To, class From>
To bits_as(From from) {
  To to{};
  std::memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// A source outside the lane's own group of `width` leaves the value as it is.
template <class T>
T shuffle(unsigned mask, T value, int source, int width, Site site) {
  static_assert(std::is_arithmetic_v<T>);
  const uint64_t* values = meet_warp(mask, bits_as<uint64_t>(value), site);
  return source >= 0 && source / width == lane() / width ? bits_as<T>(values[source]) : value;
}

template <class T>
T replace(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

template <class T>
using Like = std::common_type_t<T>;  // T, kept out of argument deduction

}  // namespace simt

inline void __syncthreads(simt::Site site = {}) { simt::meet_block(false, site); }
inline int __syncthreads_count(int vote, simt::Site site = {}) { return simt::meet_block(vote, site); }
inline int __syncthreads_or(int vote, simt::Site site = {}) { return simt::meet_block(vote, site) != 0; }
inline void __syncwarp(unsigned mask = ~0u, simt::Site site = {}) { simt::meet_warp(mask, 0, site); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = simt::kLanes, simt::Site site = {}) {
  return simt::shuffle(mask, value, (simt::lane() & -width) + (source & (width - 1)), width, site);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = simt::kLanes, simt::Site site = {}) {
  return simt::shuffle(mask, value, simt::lane() - int(by), width, site);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = simt::kLanes, simt::Site site = {}) {
  return simt::shuffle(mask, value, simt::lane() + int(by), width, site);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, simt::Site site = {}) {
  return simt::shuffle(mask, value, simt::lane() ^ flip, simt::kLanes, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, simt::Site site = {}) {
  const uint64_t* votes = simt::meet_warp(mask, vote != 0, site);
  unsigned ballot = 0;
  for (int lane = 0; lane < simt::kLanes; ++lane) ballot |= unsigned(votes[lane]) << lane;
  return ballot;
}
inline int __any_sync(unsigned mask, int vote, simt::Site site = {}) {
  return __ballot_sync(mask, vote, site) != 0;
}
inline int __all_sync(unsigned mask, int vote, simt::Site site = {}) {
  return __ballot_sync(mask, vote, site) == mask;
}

// A thread gives way only where it waits, so every plain update is atomic.
#define SIMT_ATOMIC(name, result)             \
  template <class T>                          \
  T name(T* address, simt::Like<T> value) {   \
    [[maybe_unused]] const T old = *address;  \
    return simt::replace<T>(address, result); \
  }
SIMT_ATOMIC(atomicAdd, old + value)
SIMT_ATOMIC(atomicMax, old > value ? old : value)
SIMT_ATOMIC(atomicMin, old < value ? old : value)
SIMT_ATOMIC(atomicOr, old | value)
SIMT_ATOMIC(atomicExch, value)
template <class T>
T atomicCAS(T* address, simt::Like<T> expected, simt::Like<T> value) {
  return simt::replace(address, *address == expected ? value : *address);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __float_as_int(float x) { return simt::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return simt::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return simt::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return simt::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return simt::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return simt::bits_as<double>(x); }
template <class T>
T __ldg(const T* address) {
  return *address;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

cudaError_t cudaGetLastError();
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }

template <class... Params, class... Args>
void cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...), const Args&... args) {
  static_assert((std::is_trivially_copyable_v<Params> && ...), "a kernel takes its arguments as bytes");
  static_assert((sizeof(Params) + ... + 0) <= 4096, "a kernel takes 4 KiB of arguments at most");
  simt::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(args...); });
}

inline AOTITorchError aoti_torch_get_current_cuda_stream(int32_t, void**) { return AOTI_TORCH_SUCCESS; }
