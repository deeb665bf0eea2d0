// Elementary functions: the library's for scalars, and series for SIMD vectors.
#pragma once

#include <type_traits>

#include "common/lanes.h"

namespace mmrot {

// The bits of a float or a double.
template <class T>
struct Format {
  static constexpr bool kWide = sizeof(T) == 8;
  static constexpr int kMantissa = kWide ? 52 : 23, kBias = kWide ? 1023 : 127;
  // Adding this rounds to a whole number, and leaves that number in the low bits.
  static constexpr T kRounder = T(int64_t(3) << (kMantissa - 1));
};

// `found`, but exact(arguments...) in each lane where `size` is NaN or lies outside [low, high].
template <class V, class Exact, class... Arguments>
HOST_DEVICE V exact_outside(V size, double low, double high, V found, const Exact& exact,
                            Arguments... arguments) {
  if (!any_lane(clamp(size, constant<V>(low), constant<V>(high)) != size)) return found;
  for (size_t l = 0; l < sizeof(V) / sizeof(found[0]); ++l) {
    if (!(size[l] >= Element<V>(low) && size[l] <= Element<V>(high))) found[l] = exact(arguments[l]...);
  }
  return found;
}

// For functions that the compiler turns into one instruction.
template <class Function, class V, class... Others>
HOST_DEVICE V in_each_lane(const Function& function, V first, Others... others) {
  V result;
  for (size_t l = 0; l < sizeof(V) / sizeof(first[0]); ++l) result[l] = function(first[l], others[l]...);
  return result;
}

// exp(x) for x <= 80. A vector's result is 0 where it would be subnormal.
template <class V>
HOST_DEVICE V exp_bounded(V x) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::exp(x);
  } else {
    using T = std::decay_t<decltype(x[0])>;
    using Bits = decltype(x < x);
    constexpr int kTerms = Format<T>::kWide ? 13 : 7;
    constexpr T kLowest = Format<T>::kWide ? -708 : -87, kRounder = Format<T>::kRounder;
    // ln 2 in two parts. The first is short, so its multiples are exact.
    constexpr T kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;

    const V shifted = greater(x, V{} + kLowest) * T(1.44269504088896340736) + kRounder;
    const V twos = shifted - kRounder, rest = x - twos * kLn2High - twos * kLn2Low;
    V series = V{} + 1;
    for (int k = kTerms; k > 0; --k) series = 1 + series * (rest * (T(1) / k));
    const V power = V((Bits(shifted) - Bits(V{} + kRounder) + Format<T>::kBias) << Format<T>::kMantissa);
    return x < kLowest ? V{} : series * power;
  }
}

// log(1 + x) for -1/2 <= x <= 1.
template <class V>
HOST_DEVICE V log1p_unit(V x) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::log1p(x);
  } else {
    using T = std::decay_t<decltype(x[0])>;
    constexpr int kTerms = sizeof(T) == 8 ? 16 : 7;
    const V s = x / (2 + x);  // log(1 + x) = 2 atanh(s), and |s| <= 1/3
    V series{};
    for (int k = kTerms - 1; k >= 0; --k) series = series * (s * s) + T(2) / (2 * k + 1);
    return s * series;
  }
}

template <class V>
HOST_DEVICE V logarithm(V x) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::log(x);
  } else {
    using T = Element<V>;
    using Bits = decltype(x < x);
    // x = 2^twos × rest, with rest from √½ to √2.
    const V usual = clamp(x, constant<V>(1e-30), constant<V>(1e30));
    const Bits twos = (Bits(usual) - Bits(constant<V>(0.70710678118654752440))) >> Format<T>::kMantissa;
    const V rest = V(Bits(usual) - twos * (Element<Bits>(1) << Format<T>::kMantissa));
    const V found = __builtin_convertvector(twos, V) * T(0.69314718055994530942) + log1p_unit(rest - 1);
    return exact_outside(x, 1e-30, 1e30, found, [](T a) { return logarithm(a); }, x);
  }
}

template <class V>
struct CosSin {
  V cos, sin;
};

template <class V>
HOST_DEVICE CosSin<V> cos_sin(V angle) {
  if constexpr (std::is_floating_point_v<V>) {
    return {std::cos(angle), std::sin(angle)};
  } else {
    using T = Element<V>;
    constexpr bool kWide = Format<T>::kWide;
    // π/2 in three parts. The first two are short, so their multiples are exact.
    constexpr T kHigh = kWide ? 1.57079625129699707031 : 1.5703125;
    constexpr T kMiddle = kWide ? 7.54978941586159635336e-8 : 4.837512969970703125e-4;
    constexpr T kLow = kWide ? 5.39030285815811905290e-15 : 7.54978995489188216e-8;

    const V shifted = angle * T(0.63661977236758134308) + Format<T>::kRounder;
    const V quarters = shifted - Format<T>::kRounder;
    const V rest = angle - quarters * kHigh - quarters * kMiddle - quarters * kLow, square = rest * rest;
    V cos = constant<V>(1), sin = cos;
    for (int k = kWide ? 16 : 10; k > 0; k -= 2) {
      cos = 1 - cos * (square * (T(1) / (k * (k - 1))));
      sin = 1 - sin * (square * (T(1) / (k * (k + 1))));
    }
    sin *= rest;
    const auto count = decltype(angle < angle)(shifted);
    const V x = (count & 1) != 0 ? -sin : cos, y = (count & 1) != 0 ? cos : sin;
    const auto finish = [&](V found, auto exact) INLINE_LAMBDA {
      return exact_outside(angle, -1e3, 1e3, (count & 2) != 0 ? -found : found, exact, angle);
    };
    return {finish(x, [](T a) { return std::cos(a); }), finish(y, [](T a) { return std::sin(a); })};
  }
}

// hypot(x, y).
template <class V>
HOST_DEVICE V length_of(V x, V y) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::hypot(x, y);
  } else {
    const V square = x * x + y * y;
    const V found = in_each_lane([](auto value) { return std::sqrt(value); }, square);
    return exact_outside(square, 1e-30, 1e30, found, [](auto a, auto b) { return length_of(a, b); }, x, y);
  }
}

// atan2(y, x).
template <class V>
HOST_DEVICE V direction_of(V x, V y) {
  if constexpr (std::is_floating_point_v<V>) {
    return std::atan2(y, x);
  } else {
    using T = Element<V>;
    constexpr T kPi = T(3.14159265358979323846);
    const V across = magnitude(x), up = magnitude(y), low = lesser(across, up), high = greater(across, up);
    // Measured from the nearest axis or diagonal, the tangent is at most tan(π/8).
    const auto diagonal = low > high * T(0.41421356237309504880);
    const V tangent = (diagonal ? low - high : low) / (diagonal ? low + high : high);
    V series{};
    for (int k = Format<T>::kWide ? 19 : 8; k >= 0; --k)
      series = T(1) / (2 * k + 1) - series * (tangent * tangent);
    V angle = tangent * series + (diagonal ? constant<V>(kPi / 4) : V{});
    angle = up > across ? kPi / 2 - angle : angle;
    angle = x < 0 ? kPi - angle : angle;
    using Bits = decltype(x < x);
    return exact_outside(
        across + up, 1e-30, 1e30, Bits(y) < 0 ? -angle : angle, [](T a, T b) { return direction_of(a, b); },
        x, y);
  }
}

// Python's x % period. For all but absurd x one fused step is as exact as fmod, and much quicker.
template <class V>
HOST_DEVICE V modulo(V x, Element<V> period) {
  using T = Element<V>;
  constexpr T kUsual = 1e5;
  V rest;
  if constexpr (std::is_floating_point_v<V>) {
    rest = magnitude(x) <= kUsual ? std::fma(-std::floor(x / period), period, x) : std::fmod(x, period);
  } else {
    const V quotient = x / period, nearest = quotient + Format<T>::kRounder - Format<T>::kRounder;
    rest = in_each_lane([=](T whole, T value) { return std::fma(-whole, period, value); },
                        nearest > quotient ? nearest - 1 : nearest, x);
    rest = exact_outside(x, -kUsual, kUsual, rest, [=](T value) { return std::fmod(value, period); }, x);
  }
  return rest < 0 ? rest + period : rest;
}

}  // namespace mmrot
