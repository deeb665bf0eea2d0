// Plane geometry of small polygons, with no tolerances. V is double, or a vector of doubles that holds one
// polygon in each lane, so nothing here branches on a value.
//
// A polygon has a fixed number of corners and repeats some if it needs fewer. It is "positive" if it turns
// from +x towards +y.
#pragma once

#include "common/lanes.h"
#include "geometry/point.h"

namespace mmrot::polygons {

// Products of two coordinates below this cannot overflow.
constexpr double kMaxCoordinate = 1e150;

template <class V, int N>
struct Polygon {
  Point<V> at[N];
  HOST_DEVICE Point<V> after(int i) const { return at[i + 1 < N ? i + 1 : 0]; }
};

template <class V>
HOST_DEVICE auto opposite_signs(V a, V b) {
  const V low = lesser(a, b), high = greater(a, b);
  return (low < 0) & (high > 0);
}

// 0 where the quotient is not finite.
template <class V>
HOST_DEVICE V ratio(V a, V b) {
  const V quotient = a / b;
  return is_finite(quotient) ? quotient : V{};
}

template <class V, int N>
HOST_DEVICE auto is_usable(const Polygon<V, N>& polygon) {
  auto usable = V{} == V{};
  for (const Point<V>& p : polygon.at) {
    const V x = magnitude(p.x), y = magnitude(p.y);
    usable = usable & (x < kMaxCoordinate) & (y < kMaxCoordinate);
  }
  return usable;
}

// The polygon, or else the origin N times.
template <class Mask, class V, int N>
HOST_DEVICE Polygon<V, N> keep_if(Mask keep, Polygon<V, N> polygon) {
  for (Point<V>& p : polygon.at) p = choose(keep, p, Point<V>{});
  return polygon;
}

template <class V, int N>
HOST_DEVICE V signed_area(const Polygon<V, N>& polygon) {
  V twice{};
  // Measure from a corner: scene coordinates would eat the mantissa.
  const Point<V> origin = polygon.at[0];
  for (int i = 2; i < N; ++i) twice += cross(polygon.at[i - 1] - origin, polygon.at[i] - origin);
  return 0.5 * twice;
}

// The corners of the convex hull: positive, from the leftmost, which also fills the unused places.
//
// This is gift wrapping that goes only forwards up to the rightmost point, then only backwards, and takes no
// point twice. So it closes within N steps even if rounding misjudges nearly collinear points.
template <class V, int N>
HOST_DEVICE Polygon<V, N> convex_hull(Polygon<V, N> points) {
  Point<V> first = points.at[0], last = first;
  for (const Point<V>& p : points.at) {
    first = choose(precedes(p, first), p, first);
    last = choose(precedes(last, p), p, last);
  }
  Polygon<V, N> hull;
  Point<V> here = hull.at[0] = first;
  V way = V{} + 1;  // Times -1, the way back is another way forwards.
  for (int k = 1; k < N; ++k) {
    way = coincide(here, last) ? V{} - 1 : way;
    Point<V> next = choose(way > 0, last, first), best = (next - here) * way;
    for (Point<V>& p : points.at) {
      const Point<V> step = (p - here) * way;
      const V turn = cross(best, step);
      const auto better = precedes(Point<V>{}, step) & ((turn < 0) | ((turn == 0) & precedes(best, step)));
      next = choose(better, p, next);
      best = choose(better, step, best);
      p.x = coincide(p, here) ? V{} + NAN : p.x;  // NaN precedes nothing.
    }
    here = hull.at[k] = next;
  }
  return hull;
}

// A quadrilateral as two positive convex pieces. A convex one is the first piece alone, a concave one is cut
// from its notch, and one whose outline crosses itself is its two lobes.
template <class V>
HOST_DEVICE void cut_convex(const Polygon<V, 4>& quad, Polygon<V, 4> (&pieces)[2]) {
  V turn[4];
  for (int i = 0; i < 4; ++i) turn[i] = cross(quad.at[i] - quad.at[(i + 3) % 4], quad.after(i) - quad.at[i]);
  const auto outside02 = opposite_signs(turn[1], turn[3]), outside13 = opposite_signs(turn[0], turn[2]);
  const auto crossed = outside02 & outside13, bent = outside02 | outside13;
  // Name the corners so that the diagonal ac lies inside, or so that ab crosses cd.
  const auto shift = outside02 & ((!outside13) | (!opposite_signs(turn[0], turn[1])));
  const auto corner = [&](int i) { return choose(shift, quad.after(i), quad.at[i]); };
  const Point<V> a = corner(0), b = corner(1), c = corner(2), d = corner(3);
  const V along = ratio(cross(b - a, a - c), cross(b - a, d - c));
  const Point<V> waist = c + (d - c) * clamp(along, V{}, V{} + 1);
  pieces[0] = {{choose(crossed, waist, a), b, c, choose(bent, c, d)}};
  pieces[1] = keep_if(bent, Polygon<V, 4>{{choose(crossed, waist, c), d, a, a}});
  for (Polygon<V, 4>& piece : pieces) {
    const auto negative = signed_area(piece) < 0;
    const Point<V> second = piece.at[1];
    piece.at[1] = choose(negative, piece.at[3], second);
    piece.at[3] = choose(negative, second, piece.at[3]);
  }
}

// An edge as a function of x.
template <class V>
struct Edge {
  Point<V> from, step;
  V low, high, per_x, way;

  Edge() = default;
  HOST_DEVICE Edge(Point<V> a, Point<V> b)
      : from(a),
        step(b - a),
        low(lesser(a.x, b.x)),
        high(greater(a.x, b.x)),
        per_x(ratio(V{} + 1, step.x)),
        way(step.x > 0 ? V{} + 1 : V{} - 1) {}

  // The point's y less the edge's y at the same x.
  HOST_DEVICE V height(Point<V> p) const { return cross(step, p - from) * per_x; }
};

// The area common to two positive convex polygons.
//
// A polygon is the signed sum of the strips that rise from its edges. Multiplying out two such sums leaves
// -1/2 times the signed sum, over all pairs of edges, of the area between the two edges. Each term is
// continuous in the corners, so coinciding and collinear edges need no care.
template <class V, int N>
HOST_DEVICE V common_area(const Polygon<V, N>& p, const Polygon<V, 4>& q) {
  Edge<V> fixed[4];
  V start_height[4];
  UNROLL
  for (int j = 0; j < 4; ++j) {
    fixed[j] = Edge<V>(q.at[j], q.after(j));
    start_height[j] = fixed[j].height(p.at[0]);
  }
  V sum{}, lowest{}, highest{};
  for (int i = 0; i < N; ++i) {
    if (!any_lane(!coincide(p.at[i], p.after(i)))) continue;
    const Edge<V> e(p.at[i], p.after(i));
    V depth[4];
    UNROLL
    for (int j = 0; j < 4; ++j) depth[j] = -e.height(q.at[j]);
    UNROLL
    for (int j = 0; j < 4; ++j) {
      const Edge<V>& f = fixed[j];
      const V e0 = start_height[j], e1 = start_height[j] = f.height(p.after(i));
      const V f0 = depth[j], f1 = depth[(j + 1) % 4];
      // The height of e above f at both ends of the range of x that they share.
      const V width = lesser(e.high, f.high) - greater(e.low, f.low);
      const V left = width > 0 ? (e.low > f.low ? (e.way > 0 ? e0 : e1) : (f.way > 0 ? f0 : f1)) : V{};
      const V right = width > 0 ? (e.high < f.high ? (e.way > 0 ? e1 : e0) : (f.way > 0 ? f1 : f0)) : V{};
      const V both = magnitude(left) + magnitude(right), product = left * right;
      const V twice_between = width * (both + (product < 0 ? 2 * product / both : V{}));
      sum -= e.way * f.way * twice_between;
      lowest = lesser(lowest, lesser(left, right));
      highest = greater(highest, greater(left, right));
    }
  }
  // Polygons that are apart or just touch have one wholly above the other. They get 0, not rounding noise.
  return opposite_signs(lowest, highest) ? 0.25 * sum : V{};
}

// The part of the edge from a to b that lies in a positive convex polygon, as fractions of its length. An
// edge along the outline is inside if it runs the same way.
template <class V>
HOST_DEVICE void clip_edge(Point<V> a, Point<V> b, const Polygon<V, 4>& convex, V& enter, V& leave) {
  enter = V{};
  leave = signed_area(convex) > 0 ? V{} + 1 : V{};
  for (int j = 0; j < 4; ++j) {
    const Point<V> side = convex.after(j) - convex.at[j];
    const V from = cross(side, a - convex.at[j]), to = cross(side, b - convex.at[j]);
    const V crossing = ratio(from, from - to);
    enter = from < 0 ? greater(enter, crossing) : enter;
    leave = to < 0 ? lesser(leave, crossing) : leave;
    const auto against = (from == 0) & (to == 0) & (dot(side, b - a) < 0);
    leave = (greater(from, to) < 0) | against ? V{} : leave;
  }
  leave = greater(enter, leave);
}

// By the even-odd rule. A point on the outline is outside.
template <class V, int N>
HOST_DEVICE auto contains(const Polygon<V, N>& polygon, Point<V> p) {
  auto odd = V{} != V{}, on_outline = odd;
  for (int i = 0; i < N; ++i) {
    const Point<V> a = polygon.at[i], b = polygon.after(i);
    const V side = cross(b - a, p - a);
    odd = odd ^ (((a.y <= p.y) & (p.y < b.y) & (side > 0)) | ((b.y <= p.y) & (p.y < a.y) & (side < 0)));
    on_outline = on_outline | ((side == 0) & (dot(a - p, b - p) <= 0));
  }
  return odd & (!on_outline);
}

}  // namespace mmrot::polygons
