// exp and log1p on the ranges that the kernels need: the library's for scalars, series for SIMD vectors.
#pragma once

#include <type_traits>

#include "common/math.h"

namespace mmrot {

// exp(x) for x <= 0. A vector's result is 0 where it would be subnormal.
template <class V>
HOST_DEVICE V exp_nonpositive(V x) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::exp(x);
  } else {
    using T = std::decay_t<decltype(x[0])>;
    using Bits = decltype(x < x);
    constexpr bool kWide = sizeof(T) == 8;
    constexpr int kMantissa = kWide ? 52 : 23, kBias = kWide ? 1023 : 127, kTerms = kWide ? 13 : 7;
    constexpr T kLowest = kWide ? -708 : -87;
    // ln 2 in two parts. The first is short, so its multiples are exact.
    constexpr T kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;
    // Adding this rounds to a whole number, and leaves that number in the low bits.
    constexpr T kRounder = T(int64_t(3) << (kMantissa - 1));

    const V shifted = greater(x, V{} + kLowest) * T(1.44269504088896340736) + kRounder;
    const V twos = shifted - kRounder, rest = x - twos * kLn2High - twos * kLn2Low;
    V series = V{} + 1;
    for (int k = kTerms; k > 0; --k) series = 1 + series * (rest * (T(1) / k));
    const V power = V((Bits(shifted) - Bits(V{} + kRounder) + kBias) << kMantissa);
    return x < kLowest ? V{} : series * power;
  }
}

// log(1 + x) for 0 <= x <= 1.
template <class V>
HOST_DEVICE V log1p_unit(V x) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::log1p(x);
  } else {
    using T = std::decay_t<decltype(x[0])>;
    constexpr int kTerms = sizeof(T) == 8 ? 16 : 7;
    const V s = x / (2 + x);  // log(1 + x) = 2 atanh(s), and s <= 1/3
    V series{};
    for (int k = kTerms - 1; k >= 0; --k) series = series * (s * s) + T(2) / (2 * k + 1);
    return s * series;
  }
}

}  // namespace mmrot
