// A quadrilateral in the form that NMS takes (see geometry/bounds.h).
#pragma once

#include "geometry/bounds.h"
#include "geometry/region.h"

namespace mmrot::polygons {

template <class V>
struct Quadrilateral {
  static constexpr int kColumns = 8;
  Polygon<V, 4> corners;

  static HOST_DEVICE Quadrilateral read(const V* row) {
    return {{{{row[0], row[1]}, {row[2], row[3]}, {row[4], row[5]}, {row[6], row[7]}}}};
  }

  HOST_DEVICE Bounds<V> bounds() const {
    const auto region = prepared(0);
    return region.area() == 0 ? Bounds<V>::none() : region.bounds.template as<V>();
  }

  // The IoU is rounded as box_iou_quadri returns it, so that the two agree at the threshold.
  HOST_DEVICE auto exceeds(const Quadrilateral& other, V threshold) const {
    V iou{};
    if constexpr (std::is_same_v<Element<V>, double>) {
      iou = Overlap{false}(prepared(0), other.prepared(0));
    } else {
      for (int part = 0; part < kWideParts<V>; ++part) {
        const auto a = prepared(part), b = other.prepared(part);
        if (any_lane(a.bounds.meets(b.bounds))) narrow_into(iou, part, Overlap{false}(a, b));
      }
    }
    return iou > threshold;
  }

  HOST_DEVICE auto prepared([[maybe_unused]] int part) const {
    if constexpr (std::is_same_v<Element<V>, double>) {
      return AsQuadrilateral::prepare(corners);
    } else {
      Polygon<decltype(widen(V{}, 0)), 4> wide;
      for (int i = 0; i < 4; ++i) wide.at[i] = {widen(corners.at[i].x, part), widen(corners.at[i].y, part)};
      return AsQuadrilateral::prepare(wide);
    }
  }
};

}  // namespace mmrot::polygons
