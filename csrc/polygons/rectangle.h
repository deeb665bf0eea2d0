// The smallest rectangle around a point set.
#pragma once

#include "polygons/region.h"

namespace mmrot::polygons {

// The multiple of a direction, turned by quarters, that has x > 0, y >= 0 and a larger coordinate of 1.
template <class V>
HOST_DEVICE Point<V> folded(Point<V> direction) {
  const Point<V> size{magnitude(direction.x), magnitude(direction.y)};
  const auto turn = opposite_signs(direction.x, direction.y) | (direction.x == 0);
  const V larger = greater(size.x, size.y);
  return choose(turn, Point<V>{size.y / larger, size.x / larger}, Point<V>{size.x / larger, size.y / larger});
}

// One of its sides lies along an edge of the hull.
template <class V, int N>
HOST_DEVICE Polygon<V, 4> smallest_rectangle(const Polygon<V, N>& points) {
  const Polygon<V, N> hull = convex_hull(keep_if(is_usable(points), points));
  const Point<V> origin = hull.at[0];
  V least_area = V{} + INFINITY;
  Point<V> best_axis{V{} + 1, V{}};
  Extent<V> best{};
  for (int k = 0; k < N; ++k) {
    const Point<V> axis = folded(hull.after(k) - hull.at[k]);  // NaN for a repeated corner
    Extent<V> extent{};
    for (int i = 1; i < N; ++i) {
      const V u = dot(axis, hull.at[i] - origin), v = cross(axis, hull.at[i] - origin);
      extent = {{lesser(extent.low.x, u), lesser(extent.low.y, v)},
                {greater(extent.high.x, u), greater(extent.high.y, v)}};
    }
    const Point<V> size = extent.high - extent.low;
    const V area = size.x * size.y / dot(axis, axis);
    const auto better = area < least_area;
    least_area = better ? area : least_area;
    best_axis = choose(better, axis, best_axis);
    best = {choose(better, extent.low, best.low), choose(better, extent.high, best.high)};
  }
  const Point<V> along = best_axis * (1 / dot(best_axis, best_axis)), across{-along.y, along.x};
  const auto corner = [&](V u, V v) { return origin + (along * u + across * v); };
  return {{corner(best.high.x, best.low.y), corner(best.low.x, best.low.y), corner(best.low.x, best.high.y),
           corner(best.high.x, best.high.y)}};
}

}  // namespace mmrot::polygons
