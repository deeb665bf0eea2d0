// Axis-aligned bounds, by which most pairs of boxes are dismissed before any overlap is computed.
//
// NMS, the pairwise overlaps and the assigner take any `Box<V>`, horizontal, rotated or quadrilateral, that
// has only members of type V, and:
//   static constexpr int kColumns;            numbers in a row of the input
//   static Box read(const V* row);            for scalar V
//   Bounds<V> bounds() const;                 for scalar V; Bounds<V>::none() if it overlaps nothing
//   auto exceeds(other, V threshold) const;   for NMS: where its IoU with `other` is above the threshold
//   V overlap(other, bool iof) const;         for the rest: its IoU, or the share of it that `other` covers
// V is float or double on the device and a Vec of them on the host, where unused lanes hold zeros.
#pragma once

#include "common/lanes.h"

namespace mmrot {

template <class V>
struct Bounds {
  V x1, y1, x2, y2;

  static HOST_DEVICE Bounds none() {
    const V far = constant<V>(INFINITY);
    return {far, far, -far, -far};
  }

  // Touching counts, because rounding the bounds to nearest can turn a thin overlap into a touch.
  HOST_DEVICE auto meets(const Bounds& other) const {
    const auto along_x = greater(x1, other.x1) <= lesser(x2, other.x2);
    const auto along_y = greater(y1, other.y1) <= lesser(y2, other.y2);
    return along_x & along_y;
  }

  HOST_DEVICE Bounds joined(const Bounds& other) const {
    return {lesser(x1, other.x1), lesser(y1, other.y1), greater(x2, other.x2), greater(y2, other.y2)};
  }

  // Rounding keeps order, so bounds that meet still do.
  template <class To>
  HOST_DEVICE Bounds<To> as() const {
    return {To(x1), To(y1), To(x2), To(y2)};
  }
};

// Names a type of box in a call.
template <template <class> class Box>
struct BoxType {};

}  // namespace mmrot
