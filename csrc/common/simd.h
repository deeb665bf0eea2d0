// The widest vectors of the instruction level being built, as the compiler's own vector types.
// They take + - * / < ?: and [] as scalars do, so maths templated on its value type serves both.
#pragma once

#include <cstring>

#include "common/math.h"

namespace mmrot {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class T>
HOST_DEVICE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
HOST_DEVICE Vec<T> load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
HOST_DEVICE void store(T* to, Vec<T> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

}  // namespace mmrot
