// Overlap of rotated boxes, with no sorting of vertices and no tolerance. docs/ops/boxes.md has the method.
#pragma once

#include <cfloat>

#include "geometry/bounds.h"

// The host keeps one copy of such a function, so every op gets the same bits from it and ties agree.
#ifdef __CUDACC__
#define ONE_COPY HOST_DEVICE
#else
#define ONE_COPY __attribute__((noinline))
#endif

namespace mmrot {

// Two boxes in the frame of the first, which there spans [-w, w] × [-h, h]. Sizes are half sides.
template <class V>
struct BoxPair {
  V w, h;
  V x, y, cos, sin, other_w, other_h;

  HOST_DEVICE V area() const { return 4 * w * h; }
  HOST_DEVICE V other_area() const { return 4 * other_w * other_h; }

  HOST_DEVICE BoxPair swapped() const {
    return {other_w, other_h, -(x * cos + y * sin), x * sin - y * cos, cos, -sin, w, h};
  }

  // How far the other box reaches from its centre along this frame's axes.
  HOST_DEVICE V reach_x() const { return other_w * magnitude(cos) + other_h * magnitude(sin); }
  HOST_DEVICE V reach_y() const { return other_w * magnitude(sin) + other_h * magnitude(cos); }

  HOST_DEVICE V gap_along_own_axes() const {
    return greater(magnitude(x) - reach_x() - w, magnitude(y) - reach_y() - h);
  }
  // Negative exactly if the boxes overlap.
  HOST_DEVICE V gap() const { return greater(gap_along_own_axes(), swapped().gap_along_own_axes()); }

  HOST_DEVICE auto holds_other() const {
    return greater(magnitude(x) + reach_x() - w, magnitude(y) + reach_y() - h) <= 0;
  }

  // The integral of clamp(x) d clamp(y) along an edge of the other box. `run` is its dx / dy.
  HOST_DEVICE V clamped_integral(V x0, V y0, V y1, V run) const {
    const V from_y = clamp(y0, -h, h), to_y = clamp(y1, -h, h);
    const V from_x = x0 + (from_y - y0) * run, to_x = x0 + (to_y - y0) * run;
    const V low = lesser(from_x, to_x), high = greater(from_x, to_x);
    const V middle = (clamp(low, -w, w) + clamp(high, -w, w)) * constant<V>(0.5);
    const V pull = (w - middle) * greater(high - w, V{}) + (w + middle) * lesser(low + w, V{});
    const V mean = high > low ? middle + pull / (high - low) : middle;
    return to_y != from_y ? (to_y - from_y) * mean : V{};
  }

  // Disjoint and nested boxes get exact values, so that equal overlaps compare equal.
  HOST_DEVICE V intersection() const {
    const V ux = other_w * cos, uy = other_w * sin, vx = -other_h * sin, vy = other_h * cos;
    const V y0 = y - uy - vy, y1 = y + uy - vy, y2 = y + uy + vy, y3 = y - uy + vy;
    const V run_u = cos / sin, run_v = -sin / cos;
    const V sum = clamped_integral(x - ux - vx, y0, y1, run_u) +
                  clamped_integral(x + ux - vx, y1, y2, run_v) +
                  clamped_integral(x + ux + vx, y2, y3, run_u) + clamped_integral(x - ux + vx, y3, y0, run_v);
    const V most = lesser(area(), other_area());
    const V shared = (holds_other() | swapped().holds_other()) ? most : clamp(sum, V{}, most);
    return gap() < 0 ? shared : V{};
  }

  HOST_DEVICE V denominator(V shared, bool iof) const {
    return iof ? area() : area() + other_area() - shared;
  }

  HOST_DEVICE V overlap(bool iof) const {
    const V shared = intersection();
    return clamp(shared / denominator(shared, iof), V{}, constant<V>(1));
  }
};

template <class V>
struct RotatedBox {
  static constexpr int kColumns = 5;
  // A box that overlaps nothing has NaN for x, which fails every comparison. Sizes are half sides.
  V x, y, w, h, cos, sin;
  V cos_rest, sin_rest;  // what rounding to V took from cos and sin

  static HOST_DEVICE RotatedBox read(const V* row) {
    const double angle = row[4], c = std::cos(angle), s = std::sin(angle);
    const bool valid = is_finite(row[0]) && is_finite(row[1]) && is_finite(row[2]) && is_finite(row[3]) &&
                       is_finite(row[4]) && row[2] > 0 && row[3] > 0;
    return {valid ? row[0] : V(NAN), row[1], row[2] / 2, row[3] / 2, V(c), V(s), V(c - V(c)), V(s - V(s))};
  }

  HOST_DEVICE V reach_x() const { return w * magnitude(cos) + h * magnitude(sin); }
  HOST_DEVICE V reach_y() const { return w * magnitude(sin) + h * magnitude(cos); }

  HOST_DEVICE Bounds<V> bounds() const {
    if (!is_finite(x)) return Bounds<V>::none();
    const V margin = 1 + 4 * FLT_EPSILON, dx = reach_x() * margin, dy = reach_y() * margin;
    return {x - dx, y - dy, x + dx, y + dy};
  }

  HOST_DEVICE BoxPair<V> paired_with(const RotatedBox& b) const {
    // Subtract centres first: scene coordinates would eat the mantissa.
    const V dx = b.x - x, dy = b.y - y;
    const auto parallel = (cos == b.cos) & (sin == b.sin);
    return {w,
            h,
            dx * cos + dy * sin,
            dy * cos - dx * sin,
            parallel ? constant<V>(1) : cos * b.cos + sin * b.sin,
            parallel ? V{} : cos * b.sin - sin * b.cos,
            b.w,
            b.h};
  }

  HOST_DEVICE auto widened(int part) const {
    using Wide = decltype(widen(x, part));
    return RotatedBox<Wide>{widen(x, part),
                            widen(y, part),
                            widen(w, part),
                            widen(h, part),
                            widen(cos, part) + widen(cos_rest, part),
                            widen(sin, part) + widen(sin_rest, part),
                            Wide{},
                            Wide{}};
  }

  // In float32 an edge is misplaced by a few roundings of the pair's size, along at most the smaller box's
  // outline. Where that strip is no negligible share of the denominator, the pair is redone in float64,
  // unless it is sure to stay below `cutoff`.
  ONE_COPY V overlap_above(const RotatedBox& other, bool iof, V cutoff) const {
    const BoxPair<V> pair = paired_with(other);
    const V misplacement = (w + h + other.w + other.h) * constant<V>(2 * FLT_EPSILON);
    const auto near = pair.gap() < misplacement;
    if (!any_lane(near)) return V{};
    const V value = pair.overlap(iof);
    if constexpr (std::is_same_v<Element<V>, float>) {
      const V least = iof ? pair.area() : greater(pair.area(), pair.other_area());
      const V strip = misplacement * lesser(w + h, other.w + other.h);
      const auto in_range = (least > 1e-25f) & (pair.area() + pair.other_area() < 1e25f);
      const auto sure = (strip < 6e-6f * least) | (4 * strip < (cutoff - value) * least);
      const auto doubtful = near & !(in_range & sure);
      if (any_lane(doubtful)) {
        V precise{};
        for (int part = 0; part < kWideParts<V>; ++part) {
          narrow_into(precise, part, widened(part).paired_with(other.widened(part)).overlap(iof));
        }
        return doubtful ? precise : value;
      }
    }
    return value;
  }

  HOST_DEVICE V overlap(const RotatedBox& other, bool iof) const { return overlap_above(other, iof, V{}); }

  HOST_DEVICE auto exceeds(const RotatedBox& other, V threshold) const {
    return overlap_above(other, false, threshold) > threshold;
  }
};

}  // namespace mmrot
