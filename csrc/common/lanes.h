// Lets a struct of numbers, `Group<V>`, stand for one item (V = T) or for one item per lane (V = Vec<T>).
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "common/math.h"

#ifndef __CUDACC__
#include "common/simd.h"
#ifdef __SSE2__
#include <immintrin.h>
#endif
#endif

namespace mmrot {

template <class V, bool = std::is_arithmetic_v<V>>
struct ElementOf {
  using type = V;
};
template <class V>
struct ElementOf<V, false> {
  using type = std::decay_t<decltype(std::declval<V>()[0])>;
};
template <class V>
using Element = typename ElementOf<V>::type;

template <class V>
HOST_DEVICE V constant(double value) {
  return Element<V>(value) - V{};
}

// The derivative of max(a, b) in a, as torch defines it: 1 if a > b, 0 if a < b, and 1/2 at a tie.
template <class V>
HOST_DEVICE V max_gradient(V a, V b) {
  return a > b ? constant<V>(1) : (a == b ? constant<V>(0.5) : V{});
}

template <class V>
HOST_DEVICE V finite_or(V x, V otherwise) {
  return is_finite(x) ? x : otherwise;
}

HOST_DEVICE bool any_lane(bool mask) { return mask; }

// Floats in double precision take kWideParts<V> values of the same width.
template <class V>
constexpr int kWideParts = std::is_arithmetic_v<V> ? 1 : 2;
HOST_DEVICE double widen(float value, int) { return value; }
HOST_DEVICE void narrow_into(float& to, int, double value) { to = float(value); }

#ifndef __CUDACC__

// Bit i is set if a comparison held in lane i.
template <class Mask>
HOST_DEVICE unsigned lane_bits(Mask mask) {
  constexpr bool narrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  return narrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return narrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(__SSE2__)
  return narrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kVectorBytes / (narrow ? 4 : 8); ++lane) bits |= (mask[lane] & 1) << lane;
  return bits;
#endif
}

template <class Mask, class = std::enable_if_t<!std::is_arithmetic_v<Mask>>>
HOST_DEVICE bool any_lane(Mask mask) {
  return lane_bits(mask) != 0;
}

template <class Body>
HOST_DEVICE void for_each_lane(unsigned bits, const Body& body) {
  for (; bits; bits &= bits - 1) body(__builtin_ctz(bits));
}

// Stores as many lanes as there is room for.
template <class T>
HOST_DEVICE void store_lanes(T* to, Vec<T> values, int64_t room) {
  if (room >= kLanes<T>) return store(to, values);
  for (int i = 0; i < room; ++i) to[i] = values[i];
}

template <class T>
HOST_DEVICE Vec<T> lane_numbers() {
  static constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// The lanes that kPick names, counted through `a` and then `b`.
template <int... kPick, class V>
HOST_DEVICE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kPick...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kPick...});
#endif
}

template <class V>
using LanesOf = std::make_integer_sequence<int, sizeof(V) / sizeof(Element<V>)>;

template <int kFirst, class V, int... kLane>
HOST_DEVICE V every_other_lane(V a, V b, std::integer_sequence<int, kLane...>) {
  return shuffle<(kFirst + 2 * kLane)...>(a, b);
}
template <int kFirst, class V>
HOST_DEVICE V every_other_lane(V a, V b) {
  return every_other_lane<kFirst>(a, b, LanesOf<V>{});
}

// Each lane changes places with the one whose number differs in kBit.
template <int kBit, class V, int... kLane>
HOST_DEVICE V swapped_lanes(V values, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane ^ kBit)...>(values, values);
}
template <int kBit, class V>
HOST_DEVICE V swapped_lanes(V values) {
  return swapped_lanes<kBit>(values, LanesOf<V>{});
}

template <int kBit = 1, class V, class Combine>
HOST_DEVICE Element<V> reduce_lanes(V values, const Combine& combine) {
  if constexpr (kBit == LanesOf<V>::size()) {
    return values[0];
  } else {
    return reduce_lanes<2 * kBit>(combine(values, swapped_lanes<kBit>(values)), combine);
  }
}
template <class V>
HOST_DEVICE Element<V> sum_of_lanes(V values) {
  return reduce_lanes(values, [](V a, V b) INLINE_LAMBDA { return a + b; });
}
template <class V>
HOST_DEVICE Element<V> greatest_lane(V values) {
  return reduce_lanes(values, [](V a, V b) INLINE_LAMBDA { return greater(a, b); });
}

using HalfOfFloats = Vec<float, kLanes<double>>;

HOST_DEVICE Vec<double> widen(const Vec<float>& value, int part) {
  HalfOfFloats half;
  std::memcpy(&half, reinterpret_cast<const char*>(&value) + part * sizeof half, sizeof half);
  return __builtin_convertvector(half, Vec<double>);
}

HOST_DEVICE void narrow_into(Vec<float>& to, int part, Vec<double> value) {
  const HalfOfFloats half = __builtin_convertvector(value, HalfOfFloats);
  std::memcpy(reinterpret_cast<char*>(&to) + part * sizeof half, &half, sizeof half);
}

// The same item in every lane.
template <template <class> class Group, class T>
HOST_DEVICE Group<Vec<T>> in_every_lane(const Group<T>& item) {
  T fields[sizeof item / sizeof(T)];
  std::memcpy(fields, &item, sizeof item);
  Group<Vec<T>> pack;
  for (size_t f = 0; f < sizeof item / sizeof(T); ++f) reinterpret_cast<Vec<T>*>(&pack)[f] = splat(fields[f]);
  return pack;
}

template <template <class> class Group, class T>
HOST_DEVICE void set_lane(Group<Vec<T>>& pack, int lane, const Group<T>& item) {
  for (size_t f = 0; f < sizeof item / sizeof(T); ++f) {
    reinterpret_cast<Vec<T>*>(&pack)[f][lane] = reinterpret_cast<const T*>(&item)[f];
  }
}

template <template <class> class Group, class V>
HOST_DEVICE Group<Element<V>> get_lane(const Group<V>& pack, int lane) {
  Group<Element<V>> item;
  for (size_t f = 0; f < sizeof pack / sizeof(V); ++f) {
    reinterpret_cast<Element<V>*>(&item)[f] = reinterpret_cast<const V*>(&pack)[f][lane];
  }
  return item;
}

#endif

}  // namespace mmrot
