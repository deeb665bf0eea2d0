// The GIoU of a point set's hull and a quadrilateral, with its gradient.
#pragma once

#include "polygons/region.h"

namespace mmrot::polygons {

template <class V>
struct Giou {
  V value;
  Polygon<V, 9> gradient;
};

// Moving an end of an edge sweeps area along the edge's outward normal. Adds that to the points at its ends.
template <class V>
HOST_DEVICE void add_sweep(const Polygon<V, 9>& points, Point<V> a, Point<V> b, V weight_a, V weight_b,
                           Polygon<V, 9>& gradient) {
  const Point<V> normal{b.y - a.y, a.x - b.x};
  for (int i = 0; i < 9; ++i) {
    const V weight = coincide(points.at[i], a) ? weight_a : coincide(points.at[i], b) ? weight_b : V{};
    gradient.at[i] = gradient.at[i] + normal * weight;
  }
}

// Where outlines coincide the GIoU has a kink, and the gradient is that of a hull which lies just inside.
template <class V>
HOST_DEVICE Giou<V> hull_giou(Polygon<V, 9> points, Polygon<V, 4> corners) {
  const auto usable = is_usable(points) & is_usable(corners);
  points = keep_if(usable, points);
  corners = keep_if(usable, corners);
  Polygon<V, 13> all;
  for (int i = 0; i < 13; ++i) all.at[i] = i < 9 ? points.at[i] : corners.at[i - 9];
  const Polygon<V, 13> outer = convex_hull(all);
  const auto hull = AsHull::prepare(points);
  const auto quad = AsQuadrilateral::prepare(corners);

  const V common = intersection_area(hull, quad), joint = hull.area() + (quad.area() - common);
  const V enclosing = greater(signed_area(outer), joint);
  const V per_joint = ratio(V{} + 1, joint), per_enclosing = ratio(V{} + 1, enclosing);
  const V iou = ratio(common, joint);
  Giou<V> result{iou - ratio(enclosing - joint, enclosing), {}};

  // The derivatives by each of the three areas.
  const V by_hull = hull.area() > 0 ? per_enclosing - iou * per_joint : V{};
  const V by_common = hull.area() > 0 ? per_joint - by_hull : V{};
  const V by_enclosing = -(joint * per_enclosing) * per_enclosing;

  for (int i = 0; i < 9; ++i) {  // Of coinciding points, only the first is found.
    for (int j = 0; j < i; ++j) {
      points.at[i].x = coincide(points.at[i], points.at[j]) ? V{} + NAN : points.at[i].x;
    }
  }
  for (int k = 0; k < 9; ++k) {
    const Point<V> a = hull.piece(0).at[k], b = hull.piece(0).after(k);
    V weight_a = 0.5 * by_hull, weight_b = weight_a;
    for (const Polygon<V, 4>& piece : quad.parts) {
      V enter, leave;
      clip_edge(a, b, piece, enter, leave);
      const V inside = by_common * (leave - enter), middle = 0.5 * (enter + leave);
      weight_a += inside * (1 - middle);
      weight_b += inside * middle;
    }
    add_sweep(points, a, b, weight_a, weight_b, result.gradient);
  }
  for (Point<V>& p : points.at) {  // The quadrilateral's corners come before all points.
    for (const Point<V>& corner : corners.at) p.x = coincide(p, corner) ? V{} + NAN : p.x;
  }
  for (int k = 0; k < 13; ++k) {
    add_sweep(points, outer.at[k], outer.after(k), 0.5 * by_enclosing, 0.5 * by_enclosing, result.gradient);
  }
  return result;
}

}  // namespace mmrot::polygons
