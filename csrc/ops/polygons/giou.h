// The GIoU of a point set's hull and a quadrilateral, with its gradient.
#pragma once

#include "geometry/region.h"

namespace mmrot::polygons {

template <class V>
struct Giou {
  V value;
  Polygon<V, 9> gradient;
};

// Moving an end of edge k sweeps area along the edge's outward normal. Adds that to both ends' gradients.
template <class V, int N>
HOST_DEVICE void add_sweep(const Polygon<V, N>& outline, int k, V weight_start, V weight_end,
                           Polygon<V, N>& gradient) {
  const Point<V> step = outline.after(k) - outline.at[k], normal{step.y, -step.x};
  gradient.at[k] = gradient.at[k] + normal * weight_start;
  gradient.at[(k + 1) % N] = gradient.after(k) + normal * weight_end;
}

// The sum of the gradients of the corners at p.
template <class V, int N>
HOST_DEVICE Point<V> gradient_at(Point<V> p, const Polygon<V, N>& outline, const Polygon<V, N>& gradient) {
  Point<V> sum{};
  KEEP_LOOP
  for (int k = 0; k < N; ++k) sum = choose(coincide(p, outline.at[k]), sum + gradient.at[k], sum);
  return sum;
}

// Where outlines coincide the GIoU has a kink, and the gradient is that of a hull which lies just inside.
// Unrolled, the loops over all corners would want more registers than a CUDA thread has.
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

  Polygon<V, 9> of_hull{};
  KEEP_LOOP
  for (int k = 0; k < 9; ++k) {
    V weight_start = 0.5 * by_hull, weight_end = weight_start;
    for (int j = 0; j < quad.pieces(); ++j) {
      V enter, leave;
      clip_edge(hull.piece(0).at[k], hull.piece(0).after(k), quad.piece(j), enter, leave);
      const V inside = by_common * (leave - enter), middle = 0.5 * (enter + leave);
      weight_start += inside * (1 - middle);
      weight_end += inside * middle;
    }
    add_sweep(hull.piece(0), k, weight_start, weight_end, of_hull);
  }
  Polygon<V, 13> of_outer{};
  KEEP_LOOP
  for (int k = 0; k < 13; ++k) add_sweep(outer, k, 0.5 * by_enclosing, 0.5 * by_enclosing, of_outer);

  // Of coinciding points the first gets it all, and the quadrilateral's corners come before every point.
  KEEP_LOOP
  for (int i = 0; i < 9; ++i) {
    const Point<V> p = points.at[i];
    auto repeated = V{} != V{}, on_corner = repeated;
    for (int j = 0; j < i; ++j) repeated = repeated | coincide(p, points.at[j]);
    for (const Point<V>& corner : corners.at) on_corner = on_corner | coincide(p, corner);
    const Point<V> outward = choose(on_corner, Point<V>{}, gradient_at(p, outer, of_outer));
    result.gradient.at[i] = choose(repeated, Point<V>{}, gradient_at(p, hull.piece(0), of_hull) + outward);
  }
  return result;
}

}  // namespace mmrot::polygons
