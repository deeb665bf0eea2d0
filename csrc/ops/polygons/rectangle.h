// The smallest rectangle around a point set.
#pragma once

#include "geometry/region.h"

namespace mmrot::polygons {

// The multiple of a direction, turned by quarters, that has x > 0, y >= 0 and a larger coordinate of 1.
template <class V>
HOST_DEVICE Point<V> folded(Point<V> direction) {
  const Point<V> size{magnitude(direction.x), magnitude(direction.y)};
  const auto turn = opposite_signs(direction.x, direction.y) | (direction.x == 0);
  const V larger = greater(size.x, size.y);
  return choose(turn, Point<V>{size.y / larger, size.x / larger}, Point<V>{size.x / larger, size.y / larger});
}

// The points' range along `axis` (x) and across it (y), from `origin` and times the length of `axis`.
template <class V, int N>
HOST_DEVICE Bounds<V> bounds_along(Point<V> axis, Point<V> origin, const Polygon<V, N>& points) {
  Bounds<V> bounds{};
  for (const Point<V>& p : points.at) {
    const V u = dot(axis, p - origin), v = cross(axis, p - origin);
    bounds = bounds.joined({u, v, u, v});
  }
  return bounds;
}

// The edge of the hull that a side of the smallest rectangle lies along.
template <class V, int N>
HOST_DEVICE Polygon<V, 2> flush_edge(const Polygon<V, N>& points) {
  const Polygon<V, N> hull = convex_hull(points);
  V least_area = V{} + INFINITY;
  Polygon<V, 2> best{{hull.at[0], hull.at[0]}};
  for (int k = 0; k < N; ++k) {
    const Point<V> axis = folded(hull.after(k) - hull.at[k]);  // NaN for a repeated corner
    const Bounds<V> bounds = bounds_along(axis, hull.at[0], hull);
    const V area = (bounds.x2 - bounds.x1) * (bounds.y2 - bounds.y1) / dot(axis, axis);
    const auto better = area < least_area;
    least_area = better ? area : least_area;
    best = {{choose(better, hull.at[k], best.at[0]), choose(better, hull.after(k), best.at[1])}};
  }
  return best;
}

template <class To, class From, int N>
HOST_DEVICE Polygon<To, N> converted(const Polygon<From, N>& polygon) {
  Polygon<To, N> result;
  for (int i = 0; i < N; ++i) result.at[i] = {To(polygon.at[i].x), To(polygon.at[i].y)};
  return result;
}

// The search is nine tenths of the work, and most GPUs run float64 at 1/64 rate. It looks only at
// differences of points, so in float32 it errs by no more than rounding the rectangle's corners does.
template <class V, int N>
HOST_DEVICE Polygon<V, 2> flush_edge(const Polygon<V, N>& points, [[maybe_unused]] bool are_float32) {
  if constexpr (std::is_same_v<V, double>) {
    const Polygon<float, N> narrow = converted<float>(points);
    float reach = 0;
    for (const Point<float>& p : narrow.at) {
      reach = greater(reach, greater(magnitude(p.x - narrow.at[0].x), magnitude(p.y - narrow.at[0].y)));
    }
    // Beyond these an area would overflow or underflow.
    if (are_float32 && reach > 0x1p-40f && reach < 0x1p60f) return converted<double>(flush_edge(narrow));
  }
  return flush_edge(points);
}

template <class V, int N>
HOST_DEVICE Polygon<V, 4> smallest_rectangle(const Polygon<V, N>& given, bool are_float32) {
  const Polygon<V, N> points = keep_if(is_usable(given), given);
  const Polygon<V, 2> edge = flush_edge(points, are_float32);
  const Point<V> origin = edge.at[0], end = edge.at[1];
  const Point<V> axis = choose(coincide(origin, end), Point<V>{V{} + 1, V{}}, folded(end - origin));
  const Bounds<V> best = bounds_along(axis, origin, points);
  const Point<V> along = axis * (1 / dot(axis, axis)), across{-along.y, along.x};
  const auto corner = [&](V u, V v) { return origin + (along * u + across * v); };
  return {{corner(best.x2, best.y1), corner(best.x1, best.y1), corner(best.x1, best.y2),
           corner(best.x2, best.y2)}};
}

}  // namespace mmrot::polygons
