// Overlap of horizontal boxes, rounded step by step as mmdet's `bbox_overlaps` is, so that ties agree.
#pragma once

#include "boxes/bounds.h"

namespace mmrot {

// `kOffset` is added to every width and height: 1 if the corners are inclusive pixel indices.
template <class V, int kOffset>
struct CornerBox {
  static constexpr int kColumns = 4;
  V x1, y1, x2, y2;

  // The outer `greater` keeps the product from being fused into the sum that follows.
  HOST_DEVICE V area() const {
    return greater(greater(x2 - x1 + kOffset, V{}) * greater(y2 - y1 + kOffset, V{}), V{});
  }

  HOST_DEVICE V intersection(const CornerBox& b) const {
    return CornerBox{greater(x1, b.x1), greater(y1, b.y1), lesser(x2, b.x2), lesser(y2, b.y2)}.area();
  }

  HOST_DEVICE Bounds<V> bounds() const {
    const V size = area();
    const bool valid = size > 0 && is_finite(size);
    return valid ? Bounds<V>{x1, y1, x2 + kOffset, y2 + kOffset} : Bounds<V>::none();
  }

  HOST_DEVICE auto exceeds(const CornerBox& other, V threshold) const {
    const V shared = intersection(other);
    return shared / (area() + other.area() - shared) > threshold;
  }

  // mmdet raises the denominator to 1e-6, and the assigner has to agree with it.
  HOST_DEVICE V overlap(const CornerBox& other, bool iof) const {
    const V shared = intersection(other);
    return greater(shared / greater(iof ? area() : area() + other.area() - shared, constant<V>(1e-6)), V{});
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
