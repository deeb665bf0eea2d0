// IoU, IoF, GIoU and DIoU of two rotated boxes, and their derivatives: a measure for geometry/aligned.h.
#pragma once

#include "geometry/aligned.h"
#include "geometry/pairwise.h"
#include "geometry/rotated_box.h"

namespace mmrot {

// A derivative in a box's centre (along its own axes), half sides and angle.
template <class V>
struct BoxGradient {
  V x{}, y{}, w{}, h{}, angle{};

  // The same derivative, in the frame that `quarter_turned` gives.
  HOST_DEVICE BoxGradient quarter_turned() const { return {y, -x, h, w, angle}; }
};

// The same two boxes, seen so that the first one's next side faces +x.
template <class V>
HOST_DEVICE BoxPair<V> quarter_turned(const BoxPair<V>& p) {
  return {p.h, p.w, p.y, -p.x, p.cos, p.sin, p.other_h, p.other_w};
}

// Narrows [from, to] to where |start + t step| <= limit. Returns the weight of what is left: a line
// that runs along the limit is half inside, which makes the derivative of equal boxes zero.
template <class V>
HOST_DEVICE V clip_line(V start, V step, V limit, V& from, V& to) {
  const V a = (-limit - start) / step, b = (limit - start) / step;
  from = step == 0 ? from : greater(lesser(a, b), from);
  to = step == 0 ? to : lesser(greater(a, b), to);
  return step == 0 ? max_gradient(limit, magnitude(start)) : constant<V>(1);
}

// Moving a side of the first box changes the intersection by as much of that side as lies in the other.
template <class V>
HOST_DEVICE BoxGradient<V> intersection_gradient(BoxPair<V> p) {
  BoxGradient<V> gradient;
  for (int side = 0; side < 4; ++side) {
    const V dx = p.w - p.x;
    V from = -p.h, to = p.h;
    V weight = clip_line(dx * p.cos - p.y * p.sin, p.sin, p.other_w, from, to);
    weight *= clip_line(-dx * p.sin - p.y * p.cos, p.cos, p.other_h, from, to);
    const V length = to > from ? weight * (to - from) : V{};
    gradient.x += length;
    gradient.w += length;
    gradient.angle -= to > from ? length * (from + to) / 2 : V{};
    gradient = gradient.quarter_turned();
    p = quarter_turned(p);
  }
  return gradient;
}

// The area of the convex hull of both boxes, and its derivative in the first.
//
// The outward normals of the two boxes alternate around the circle. At each normal the hull follows the
// box that reaches further, and between two normals at which that box differs it bridges from a corner of
// one box to a corner of the other. The area is the shoelace sum over those sides and bridges.
template <class V>
struct Hull {
  V area{};
  BoxGradient<V> gradient;

  HOST_DEVICE explicit Hull(BoxPair<V> p) {
    // Name the other box's axes so that its first one points between +x and +y.
    const auto turn = p.cos * p.sin < 0;
    const V c = magnitude(turn ? p.sin : p.cos), s = magnitude(turn ? p.cos : p.sin);
    p = {p.w, p.h, p.x, p.y, c, s, turn ? p.other_h : p.other_w, turn ? p.other_w : p.other_h};
    const V first = max_gradient(p.w, p.x + p.reach_x());
    V outermost = first;
    for (int side = 0; side < 4; ++side) {
      const V other_side = p.x * c + p.y * s + p.other_w;
      const V outermost_between = max_gradient(p.w * c + p.h * s, other_side);
      const V outermost_next = side == 3 ? first : max_gradient(p.h, p.y + p.reach_y());
      // The corner (w, h) is bridged to the start of the other's side, to its end, to both or to neither.
      const V to_start = outermost - outermost_between, to_end = outermost_between - outermost_next;
      const V along = (to_end - to_start) * p.other_h;
      const V far_x = ((to_start + to_end) * (p.x + p.other_w * c) - along * s) / 2;
      const V far_y = ((to_start + to_end) * (p.y + p.other_w * s) + along * c) / 2;
      area += outermost * p.w * p.h + (1 - outermost_between) * other_side * p.other_h + p.w * far_y -
              p.h * far_x;
      gradient.x += far_y + outermost * p.h;
      gradient.y -= far_x;
      gradient.w += far_y + outermost * p.h;
      gradient.h += outermost * p.w - far_x;
      gradient.angle -= p.w * far_x + p.h * far_y;
      gradient = gradient.quarter_turned();
      p = quarter_turned(p);
      outermost = outermost_next;
    }
  }
};

// One side of the horizontal box around two boxes, whose centres are `offset` apart along that axis.
template <class V>
struct Span {
  V length, by_centre, by_reach;  // the derivatives are in the first box

  HOST_DEVICE Span(V reach, V offset, V other_reach) {
    const V high = max_gradient(reach, offset + other_reach), low = max_gradient(reach, other_reach - offset);
    length = greater(reach, offset + other_reach) + greater(reach, other_reach - offset);
    by_centre = high - low;
    by_reach = high + low;
  }
};

// Aligned pairs are few, so they are all computed in float64, which needles and hulls call for.
struct RotatedMeasure {
  enum Mode { kIou, kIof, kGiou, kDiou };
  static constexpr int kColumns = 5, kFields = 6;
  static constexpr int64_t kPairsPerTask = 512;
  template <class T>
  using Number = double;

  Mode mode;

  static RotatedMeasure named(int64_t mode) {
    STD_TORCH_CHECK(kIou <= mode && mode <= kDiou, "unknown mode");
    return {Mode(mode)};
  }

  // The angle becomes its cosine and sine.
  template <class T>
  static HOST_DEVICE void read(const T* row, double* fields, int step) {
    const double angle = row[4], cos = std::cos(angle), sin = std::sin(angle);
    for (int i = 0; i < 4; ++i) fields[i * step] = row[i];
    fields[4 * step] = cos;
    fields[5 * step] = sin;
  }

  template <class V>
  HOST_DEVICE V value(const V* first, const V* second) const {
    const RotatedBox<V> a = box(first), b = box(second);
    const BoxPair<V> pair = a.paired_with(b);
    const V shared = pair.intersection(), whole = pair.denominator(shared, mode == kIof);
    V result = whole > 0 ? lesser(constant<V>(1), shared / whole) : V{};
    if (mode == kGiou) {
      const V hull = Hull<V>(pair).area;
      result -= hull <= 0 ? V{} : greater(V{}, 1 - whole / hull);
    } else if (mode == kDiou) {
      const V dx = b.x - a.x, dy = b.y - a.y, width = span_x(a, b).length, height = span_y(a, b).length;
      const V diagonal = width * width + height * height;
      result -= diagonal == 0 ? V{} : (dx * dx + dy * dy) / diagonal;
    }
    return finite_or(result + nan_unless_finite(first, second), constant<V>(mode >= kGiou ? -1 : 0));
  }

  // The derivative in `own`, which is the pair's first box or its second.
  template <class V>
  HOST_DEVICE void gradient(const V* own, const V* other, bool is_first, V* out) const {
    const RotatedBox<V> a = box(own), b = box(other);
    const BoxPair<V> pair = a.paired_with(b);
    const V shared = pair.intersection();
    const V whole = mode == kIof && !is_first ? pair.other_area() : pair.denominator(shared, mode == kIof);
    const V per_whole = whole > 0 ? 1 / whole : V{};
    V by_whole = -shared * per_whole * per_whole;
    BoxGradient<V> sum;
    if (mode == kGiou) {
      const Hull<V> hull(pair);
      const V per_hull = hull.area > 0 ? 1 / hull.area : V{};
      by_whole += per_hull;
      add(sum, hull.gradient, -whole * per_hull * per_hull);
    }
    add(sum, intersection_gradient(pair),
        shared > 0 ? (mode == kIof ? per_whole : per_whole - by_whole) : V{});
    if (mode != kIof || is_first) add(sum, {V{}, V{}, 4 * a.h, 4 * a.w, V{}}, by_whole);
    sum = {sum.x * a.cos - sum.y * a.sin, sum.x * a.sin + sum.y * a.cos, sum.w, sum.h, sum.angle};
    if (mode == kDiou) add(sum, distance_gradient(a, b), constant<V>(-1));
    const V bad = nan_unless_finite(own, other);
    out[0] = sum.x + bad;
    out[1] = sum.y + bad;
    out[2] = (own[2] >= 0 ? sum.w / 2 : V{}) + bad;
    out[3] = (own[3] >= 0 ? sum.h / 2 : V{}) + bad;
    out[4] = sum.angle + bad;
  }

 private:
  template <class V>
  static HOST_DEVICE RotatedBox<V> box(const V* f) {
    return {f[0], f[1], greater(f[2], V{}) / 2, greater(f[3], V{}) / 2, f[4], f[5], V{}, V{}};
  }

  // 0 if both boxes are finite, else NaN.
  template <class V>
  static HOST_DEVICE V nan_unless_finite(const V* a, const V* b) {
    return (a[0] + a[1] + a[2] + a[3] + a[4] + b[0] + b[1] + b[2] + b[3] + b[4]) * 0;
  }

  template <class V>
  static HOST_DEVICE void add(BoxGradient<V>& sum, const BoxGradient<V>& s, V factor) {
    sum = {sum.x + s.x * factor, sum.y + s.y * factor, sum.w + s.w * factor, sum.h + s.h * factor,
           sum.angle + s.angle * factor};
  }

  template <class V>
  static HOST_DEVICE Span<V> span_x(const RotatedBox<V>& a, const RotatedBox<V>& b) {
    return {a.reach_x(), b.x - a.x, b.reach_x()};
  }
  template <class V>
  static HOST_DEVICE Span<V> span_y(const RotatedBox<V>& a, const RotatedBox<V>& b) {
    return {a.reach_y(), b.y - a.y, b.reach_y()};
  }

  // The derivative of DIoU's penalty in `a`, with the centre along the image's axes.
  template <class V>
  static HOST_DEVICE BoxGradient<V> distance_gradient(const RotatedBox<V>& a, const RotatedBox<V>& b) {
    const Span<V> x = span_x(a, b), y = span_y(a, b);
    const V dx = b.x - a.x, dy = b.y - a.y, diagonal = x.length * x.length + y.length * y.length;
    const V per_diagonal = diagonal > 0 ? 1 / diagonal : V{};
    const V by_length = -2 * (dx * dx + dy * dy) * per_diagonal * per_diagonal;
    const V by_x = by_length * x.length * x.by_reach, by_y = by_length * y.length * y.by_reach;
    const V cos = magnitude(a.cos), sin = magnitude(a.sin);
    const V cos_turn = (1 - 2 * max_gradient(a.cos, V{})) * a.sin,
            sin_turn = (2 * max_gradient(a.sin, V{}) - 1) * a.cos;
    return {by_length * x.length * x.by_centre - 2 * dx * per_diagonal,
            by_length * y.length * y.by_centre - 2 * dy * per_diagonal, by_x * cos + by_y * sin,
            by_x * sin + by_y * cos,
            by_x * (a.w * cos_turn + a.h * sin_turn) + by_y * (a.w * sin_turn + a.h * cos_turn)};
  }
};

template <class Device>
Tensor box_iou_rotated_aligned(Tensor boxes1, Tensor boxes2, int64_t mode) {
  return aligned_values<Device>(RotatedMeasure::named(mode), boxes1, boxes2, {});
}

template <class Device>
Gradients box_iou_rotated_aligned_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int64_t mode,
                                           bool for_first, bool for_second) {
  return aligned_gradients<Device>(RotatedMeasure::named(mode), grad, boxes1, boxes2, {}, for_first,
                                   for_second);
}

template <class Device>
Tensor rotated_iou_loss(Tensor pred, Tensor target, std::optional<Tensor> weight, int64_t mode, double scale,
                        int64_t reduction) {
  return aligned_values<Device>(RotatedMeasure::named(mode), pred, target,
                                Objective::loss(weight, scale, reduction));
}

template <class Device>
Gradients rotated_iou_loss_backward(Tensor grad, Tensor pred, Tensor target, std::optional<Tensor> weight,
                                    int64_t mode, double scale, int64_t reduction, bool for_pred,
                                    bool for_target) {
  return aligned_gradients<Device>(RotatedMeasure::named(mode), grad, pred, target,
                                   Objective::loss(weight, scale, reduction), for_pred, for_target);
}

template <class Device, class Library>
void register_box_iou_rotated(Library& m) {
  m.impl("box_iou_rotated", TORCH_BOX((&pairwise_overlaps<Device, RotatedBox>)));
  m.impl("box_iou_rotated_aligned", TORCH_BOX(&box_iou_rotated_aligned<Device>));
  m.impl("box_iou_rotated_aligned_backward", TORCH_BOX(&box_iou_rotated_aligned_backward<Device>));
  m.impl("rotated_iou_loss", TORCH_BOX(&rotated_iou_loss<Device>));
  m.impl("rotated_iou_loss_backward", TORCH_BOX(&rotated_iou_loss_backward<Device>));
}

}  // namespace mmrot
