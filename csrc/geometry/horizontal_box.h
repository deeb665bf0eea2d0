// Overlap of horizontal boxes, rounded step by step as mmdet's `bbox_overlaps` is, so that ties agree.
#pragma once

#include "geometry/bounds.h"

namespace mmrot {

// Two boxes along one axis.
template <class V>
struct Intervals {
  V low, high, other_low, other_high;

  HOST_DEVICE V own() const { return high - low; }
  HOST_DEVICE V other() const { return other_high - other_low; }
  HOST_DEVICE V signed_shared() const { return lesser(high, other_high) - greater(low, other_low); }
  HOST_DEVICE V signed_around() const { return greater(high, other_high) - lesser(low, other_low); }
  HOST_DEVICE V shared() const { return greater(signed_shared(), V{}); }
  HOST_DEVICE V around() const { return greater(signed_around(), V{}); }

  // From the derivatives in three of the lengths to those in `low` and `high`.
  HOST_DEVICE void gradient(V by_own, V by_shared, V by_around, V& by_low, V& by_high) const {
    const V inner = signed_shared() > 0 ? by_shared : V{}, outer = signed_around() > 0 ? by_around : V{};
    by_low = -(by_own + outer + (inner - outer) * max_gradient(low, other_low));
    by_high = by_own + outer + (inner - outer) * max_gradient(other_high, high);
  }
};

// `kOffset` is added to every width and height: 1 if the corners are inclusive pixel indices.
template <class V, int kOffset>
struct CornerBox {
  static constexpr int kColumns = 4;
  V x1, y1, x2, y2;

  // The outer `greater` keeps the product from being fused into the sum that follows.
  static HOST_DEVICE V area_of(V width, V height) {
    return greater(greater(width + kOffset, V{}) * greater(height + kOffset, V{}), V{});
  }

  HOST_DEVICE V area() const { return area_of(x2 - x1, y2 - y1); }

  HOST_DEVICE V intersection(const CornerBox& b) const {
    return area_of(Intervals<V>{x1, x2, b.x1, b.x2}.signed_shared(),
                   Intervals<V>{y1, y2, b.y1, b.y2}.signed_shared());
  }

  HOST_DEVICE V denominator(const CornerBox& other, V shared, bool iof) const {
    return iof ? area() : area() + other.area() - shared;
  }

  // NaN if neither box has an area.
  HOST_DEVICE V iou(const CornerBox& other) const {
    const V shared = intersection(other);
    return shared / denominator(other, shared, false);
  }

  HOST_DEVICE Bounds<V> bounds() const {
    const V size = area();
    const bool valid = size > 0 && is_finite(size);
    return valid ? Bounds<V>{x1, y1, x2 + kOffset, y2 + kOffset} : Bounds<V>::none();
  }

  HOST_DEVICE auto exceeds(const CornerBox& other, V threshold) const { return iou(other) > threshold; }

  // mmdet raises the denominator to 1e-6, and the assigner has to agree with it.
  HOST_DEVICE V overlap(const CornerBox& other, bool iof) const {
    const V shared = intersection(other);
    return greater(shared / greater(denominator(other, shared, iof), constant<V>(1e-6)), V{});
  }
};

template <class V>
struct HorizontalBox : CornerBox<V, 0> {
  static HOST_DEVICE HorizontalBox read(const V* row) { return {{row[0], row[1], row[2], row[3]}}; }
};

template <class V>
struct PixelBox : CornerBox<V, 1> {
  static HOST_DEVICE PixelBox read(const V* row) { return {{row[0], row[1], row[2], row[3]}}; }
};

}  // namespace mmrot
