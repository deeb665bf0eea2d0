// Arithmetic that reads the same on the host, on the device and on SIMD vectors.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#define INLINE_LAMBDA
#else
#define HOST_DEVICE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#endif

// For short loops over small arrays, which stay in registers only if every index is a constant.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

// For loops with a large body, which nvcc would copy four times.
#ifdef __CUDA_ARCH__
#define KEEP_LOOP _Pragma("unroll 1")
#else
#define KEEP_LOOP
#endif

namespace mmrot {

// If either is NaN the result is `b`, as in x86's instructions, so each compiles to just one.
template <class V>
HOST_DEVICE V lesser(V a, V b) {
  return a < b ? a : b;
}
template <class V>
HOST_DEVICE V greater(V a, V b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class V>
HOST_DEVICE V clamp(V x, V low, V high) {
  return lesser(greater(x, low), high);
}

template <class V>
HOST_DEVICE V magnitude(V x) {
  return greater(x, -x);
}

// Not x - x: if x is a product, a fused multiply-subtract leaves its rounding error.
template <class V>
HOST_DEVICE auto is_finite(V x) {
  return x * V{} == V{};
}

// Kahan's sum, whose error does not grow with the number of terms.
template <class V>
struct CompensatedSum {
  V sum{}, excess{};
  HOST_DEVICE void operator+=(V term) {
    const V corrected = term - excess, next = sum + corrected;
    excess = (next - sum) - corrected;
    sum = next;
  }
  HOST_DEVICE operator V() const { return sum; }
};

HOST_DEVICE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace mmrot
