// Polygons prepared once for meeting many others.
#pragma once

#include "geometry/bounds.h"
#include "geometry/polygon.h"

namespace mmrot::polygons {

// A polygon that is not usable meets nothing.
template <class V, int N>
HOST_DEVICE Bounds<V> bounds_of(const Polygon<V, N>& polygon) {
  Bounds<V> all{polygon.at[0].x, polygon.at[0].y, polygon.at[0].x, polygon.at[0].y};
  for (const Point<V>& p : polygon.at) all = all.joined({p.x, p.y, p.x, p.y});
  const auto usable = is_usable(polygon);
  all.x1 = usable ? all.x1 : Bounds<V>::none().x1;
  all.x2 = usable ? all.x2 : Bounds<V>::none().x2;
  return all;
}

// Every member is made of V alone, so a row of doubles can hold one.
template <class V, int N, int Pieces>
struct Region {
  Bounds<V> bounds;
  V total_area, second_area;
  Polygon<V, N> parts[Pieces];

  HOST_DEVICE V area() const { return total_area; }
  HOST_DEVICE const Polygon<V, N>& piece(int i) const { return parts[i]; }
  HOST_DEVICE int pieces() const { return Pieces == 2 && any_lane(second_area > 0) ? 2 : 1; }
};

// The ways to prepare a row of kPoints points. One that is not usable meets nothing and has no area.
struct AsQuadrilateral {
  static constexpr int kPoints = 4;
  template <class V>
  static HOST_DEVICE Region<V, 4, 2> prepare(const Polygon<V, 4>& quad) {
    Region<V, 4, 2> region;
    region.bounds = bounds_of(quad);
    cut_convex(keep_if(is_usable(quad), quad), region.parts);
    region.second_area = greater(signed_area(region.parts[1]), V{});
    region.parts[1] = keep_if(region.second_area > 0, region.parts[1]);  // It must add nothing if visited.
    region.total_area = greater(signed_area(region.parts[0]), V{}) + region.second_area;
    return region;
  }
};

struct AsHull {
  static constexpr int kPoints = 9;
  template <class V>
  static HOST_DEVICE Region<V, 9, 1> prepare(const Polygon<V, 9>& points) {
    const Polygon<V, 9> hull = convex_hull(keep_if(is_usable(points), points));
    return {bounds_of(points), greater(signed_area(hull), V{}), V{}, {hull}};
  }
};

template <int N>
struct AsOutline {
  static constexpr int kPoints = N;
  template <class V>
  static HOST_DEVICE Region<V, N, 1> prepare(const Polygon<V, N>& outline) {
    return {bounds_of(outline), V{}, V{}, {outline}};
  }
};

template <class As>
using Prepared = decltype(As::prepare(Polygon<double, As::kPoints>{}));

template <class A, class B>
HOST_DEVICE auto intersection_area(const A& a, const B& b) {
  using V = decltype(a.area());
  V sum{};
  for (int i = 0, a_pieces = a.pieces(), b_pieces = b.pieces(); i < a_pieces; ++i) {
    for (int j = 0; j < b_pieces; ++j) sum += common_area(a.piece(i), b.piece(j));
  }
  return clamp(sum, V{}, lesser(a.area(), b.area()));
}

// The measures of a pair of regions.
struct Overlap {
  bool over_first;  // IoF, not IoU
  template <class A, class B>
  HOST_DEVICE auto operator()(const A& a, const B& b) const {
    const auto common = intersection_area(a, b);
    return ratio(common, over_first ? a.area() : a.area() + (b.area() - common));
  }
};

struct Inside {
  template <class A, class B>
  HOST_DEVICE auto operator()(const A& point, const B& outline) const {
    using V = decltype(point.area());
    return contains(outline.piece(0), point.piece(0).at[0]) ? V{} + 1 : V{};
  }
};

}  // namespace mmrot::polygons
