// The box coders of mmdet and mmrotate, which reference/box_coders.py defines.
// V is a number, for one prior, or a vector with a prior in each lane.
#pragma once

#include <vector>

#include "common/elementary.h"
#include "common/tensor.h"

namespace mmrot {

constexpr int kMaxDeltas = 6, kMaxBoxColumns = 5;

// In the order of `KINDS` and `ANGLE_VERSIONS` in Python.
enum class Coding { kXywh, kXywhOfRotated, kXywht, kXywhtOnHorizontal, kMidpoint, kDistance, kDistanceAngle };
enum class AngleVersion { kOc, kLe90, kLe135 };

// Calls visit(i) for each i below `columns`. Every index is a constant, so small arrays stay in registers.
template <class Visit>
HOST_DEVICE void for_each_column(int columns, const Visit& visit) {
  UNROLL
  for (int i = 0; i < kMaxDeltas; ++i) {
    if (i < columns) visit(i);
  }
}

// As torch.clamp: NaN stays NaN.
template <class V>
HOST_DEVICE V limited(V x, Element<V> low, Element<V> high) {
  return lesser(high - V{}, greater(low - V{}, x));
}

template <class V>
struct CentredBox {
  static constexpr Element<V> kPi = Element<V>(3.14159265358979323846);
  V x, y, w, h, angle;

  static HOST_DEVICE CentredBox read(const V* row) { return {row[0], row[1], row[2], row[3], row[4]}; }
  static HOST_DEVICE CentredBox read_corners(const V* row) {
    return {(row[0] + row[2]) / 2, (row[1] + row[3]) / 2, row[2] - row[0], row[3] - row[1], V{}};
  }

  HOST_DEVICE void write(V* row) const { row[0] = x, row[1] = y, row[2] = w, row[3] = h, row[4] = angle; }
  HOST_DEVICE void write_corners(V* row) const {
    row[0] = x - w / 2, row[1] = y - h / 2, row[2] = x + w / 2, row[3] = y + h / 2;
  }

  // The same box, named from its other side but where `stays`.
  template <class Mask>
  HOST_DEVICE CentredBox turned_unless(Mask stays) const {
    return {x, y, stays ? w : h, stays ? h : w, stays ? angle : angle + kPi / 2};
  }

  // The horizontal box around it.
  HOST_DEVICE CentredBox enclosing() const {
    const auto [cos, sin] = cos_sin(angle);
    return {x, y, magnitude(w * cos) + magnitude(h * sin), magnitude(w * sin) + magnitude(h * cos), V{}};
  }
};

template <class T>
struct BoxCoder {
  template <class V>
  using Box = CentredBox<V>;
  static constexpr T kPi = Box<T>::kPi;
  static constexpr T kMaxLogRatio = T(4.135166556742356);  // log(1000 / 16)

  Coding kind;
  AngleVersion version;
  bool edge_swap, proj_xy, clips, clamps_centre;
  T centre_clamp, angle_unit;
  T means[kMaxDeltas], stds[kMaxDeltas];

  // From `BoxCoder.numbers` in Python.
  static BoxCoder from(const std::vector<double>& n) {
    STD_TORCH_CHECK(n.size() == 8 + 2 * kMaxDeltas && n[0] >= 0 && n[0] <= int(Coding::kDistanceAngle) &&
                        n[1] >= 0 && n[1] <= int(AngleVersion::kLe135),
                    "coder is not the numbers of a BoxCoder");
    BoxCoder coder{Coding(int(n[0])),
                   AngleVersion(int(n[1])),
                   n[2] != 0,
                   n[3] != 0,
                   n[4] != 0,
                   n[5] != 0,
                   T(n[6]),
                   T(n[7]),
                   {},
                   {}};
    for (int i = 0; i < kMaxDeltas; ++i) coder.means[i] = n[8 + i], coder.stds[i] = n[8 + kMaxDeltas + i];
    return coder;
  }

  HOST_DEVICE bool on_points() const { return kind == Coding::kDistance || kind == Coding::kDistanceAngle; }
  HOST_DEVICE bool rotated() const {
    return kind != Coding::kXywh && kind != Coding::kXywhOfRotated && kind != Coding::kDistance;
  }
  HOST_DEVICE int prior_columns() const { return on_points() ? 2 : kind == Coding::kXywht ? 5 : 4; }
  HOST_DEVICE int box_columns() const { return rotated() ? 5 : 4; }
  HOST_DEVICE int delta_columns() const { return kind == Coding::kMidpoint ? 6 : box_columns(); }
  HOST_DEVICE int object_columns() const { return kind == Coding::kXywhOfRotated ? 5 : box_columns(); }

  template <class V>
  HOST_DEVICE void encode(const V* prior, const V* object, V* deltas) const {
    const Box<V> p = read_prior(prior);
    Box<V> g = object_columns() == 5 ? Box<V>::read(object) : Box<V>::read_corners(object);
    V d[kMaxDeltas]{};
    V dx = g.x - p.x, dy = g.y - p.y;
    if (on_points()) {
      rotate(dx, dy, -g.angle);
      d[0] = g.w / 2 - dx, d[1] = g.h / 2 - dy, d[2] = g.w / 2 + dx, d[3] = g.h / 2 + dy, d[4] = g.angle;
    } else {
      if (rotated()) g = regular(g);
      if (kind == Coding::kMidpoint) midpoint_offsets(g, d[4], d[5]);
      if (kind == Coding::kMidpoint || kind == Coding::kXywhOfRotated) {
        g = g.enclosing();
      } else if (rotated()) {
        g.angle -= p.angle;
        if (edge_swap)
          g = g.turned_unless(magnitude(wrapped(g.angle)) < magnitude(wrapped(g.angle + kPi / 2)));
        d[4] = wrapped(g.angle) / angle_unit;
      }
      if (proj_xy) rotate(dx, dy, -p.angle);
      d[0] = dx / p.w, d[1] = dy / p.h, d[2] = logarithm(g.w / p.w), d[3] = logarithm(g.h / p.h);
    }
    for_each_column(delta_columns(), [&](int i) INLINE_LAMBDA { deltas[i] = (d[i] - means[i]) / stds[i]; });
  }

  template <class V>
  HOST_DEVICE void decode(const V* prior, const V* deltas, V* box) const {
    const Box<V> p = read_prior(prior);
    V d[kMaxDeltas]{};
    denormalise(deltas, d);
    Box<V> g = on_points() ? between_distances(d) : moved(p, d);
    g.x += p.x, g.y += p.y;
    if (!rotated()) return g.write_corners(box);
    if (kind == Coding::kMidpoint) return regular(through_midpoints(g, d[4], d[5])).write(box);
    g.angle = wrapped(g.angle);
    if (edge_swap) {
      g = g.turned_unless(g.w > g.h);
      g.angle = wrapped(g.angle);
    }
    g.write(box);
  }

  // The gradient in `deltas`, from that in the decoded box. The midpoint coding has none.
  template <class V>
  HOST_DEVICE void decode_backward(const V* prior, const V* deltas, const V* grad_box, V* grad_deltas) const {
    const Box<V> p = read_prior(prior);
    V d[kMaxDeltas]{}, out[kMaxDeltas]{};
    denormalise(deltas, d);
    const V* in = grad_box;
    Box<V> grad = rotated()
                      ? Box<V>::read(in)
                      : Box<V>{in[0] + in[2], in[1] + in[3], (in[2] - in[0]) / 2, (in[3] - in[1]) / 2, V{}};
    if (on_points()) {
      const Box<V> g = between_distances(d);
      out[4] = grad.angle + grad.y * g.x - grad.x * g.y;
      rotate(grad.x, grad.y, -d[4]);
      out[0] = grad.w - grad.x / 2, out[1] = grad.h - grad.y / 2;
      out[2] = grad.w + grad.x / 2, out[3] = grad.h + grad.y / 2;
    } else {
      const Box<V> g = moved(p, d);
      out[4] = grad.angle * angle_unit;
      if (edge_swap) grad = grad.turned_unless(g.w > g.h);
      if (proj_xy) rotate(grad.x, grad.y, -p.angle);
      out[0] = (magnitude(p.w * d[0]) > max_shift() ? V{} : grad.x) * p.w;
      out[1] = (magnitude(p.h * d[1]) > max_shift() ? V{} : grad.y) * p.h;
      out[2] = log_ratio(d[2]) == d[2] ? grad.w * g.w : V{};
      out[3] = log_ratio(d[3]) == d[3] ? grad.h * g.h : V{};
    }
    for_each_column(delta_columns(), [&](int i) INLINE_LAMBDA { grad_deltas[i] = out[i] * stds[i]; });
  }

  // Keeps a decoded box in its image, if this coder does: the centre of a rotated box, else the corners.
  HOST_DEVICE void clip(T* box, T height, T width) const {
    if (!clips) return;
    const T margin = rotated() ? 1 : 0;
    box[0] = limited<T>(box[0], 0, width - margin), box[1] = limited<T>(box[1], 0, height - margin);
    if (!rotated()) box[2] = limited<T>(box[2], 0, width), box[3] = limited<T>(box[3], 0, height);
  }

 private:
  template <class V>
  HOST_DEVICE Box<V> read_prior(const V* row) const {
    if (on_points()) return {row[0], row[1], V{}, V{}, V{}};
    return kind == Coding::kXywht ? Box<V>::read(row) : Box<V>::read_corners(row);
  }

  template <class V>
  HOST_DEVICE void denormalise(const V* deltas, V* d) const {
    for_each_column(delta_columns(), [&](int i) INLINE_LAMBDA { d[i] = deltas[i] * stds[i] + means[i]; });
  }

  template <class V>
  static HOST_DEVICE void rotate(V& x, V& y, V angle) {
    const auto [cos, sin] = cos_sin(angle);
    const V turned_x = x * cos - y * sin;
    y = x * sin + y * cos;
    x = turned_x;
  }

  // mmrotate's `norm_angle`.
  template <class V>
  HOST_DEVICE V wrapped(V angle) const {
    const T lowest = version == AngleVersion::kLe135 ? -kPi / 4 : -kPi / 2;
    return version == AngleVersion::kOc ? angle : modulo(angle - lowest, kPi) + lowest;
  }

  // mmrotate's `regularize_boxes`.
  template <class V>
  HOST_DEVICE Box<V> regular(Box<V> box) const {
    if (version != AngleVersion::kOc) {
      box = box.turned_unless(box.w > box.h);
      return {box.x, box.y, box.w, box.h, wrapped(box.angle)};
    }
    const V angle = modulo(box.angle + kPi / 2, kPi) - kPi / 2;
    box = box.turned_unless(angle < 0);
    return {box.x, box.y, box.w, box.h, angle < 0 ? angle : angle - kPi / 2};
  }

  HOST_DEVICE T max_shift() const { return clamps_centre && !proj_xy ? centre_clamp : T(INFINITY); }
  template <class V>
  HOST_DEVICE V log_ratio(V d) const {
    return limited(d, clamps_centre ? T(-INFINITY) : -kMaxLogRatio, kMaxLogRatio);
  }

  // These two give the box with its centre measured from the prior's.
  template <class V>
  HOST_DEVICE Box<V> moved(const Box<V>& p, const V* d) const {
    V dx = limited(p.w * d[0], -max_shift(), max_shift()),
      dy = limited(p.h * d[1], -max_shift(), max_shift());
    if (proj_xy) rotate(dx, dy, p.angle);
    return {dx, dy, p.w * exp_bounded(log_ratio(d[2])), p.h * exp_bounded(log_ratio(d[3])),
            p.angle + d[4] * angle_unit};
  }
  template <class V>
  static HOST_DEVICE Box<V> between_distances(const V* d) {
    V dx = (d[2] - d[0]) / 2, dy = (d[3] - d[1]) / 2;
    rotate(dx, dy, d[4]);
    return {dx, dy, d[0] + d[2], d[1] + d[3], d[4]};
  }

  // Where the top and right corners lie along the sides of the enclosing box, from their middles.
  template <class V>
  static HOST_DEVICE void midpoint_offsets(const Box<V>& box, V& top, V& right) {
    constexpr T kLevel = T(0.1);  // pixels: corners this close to a side both lie on it, and the later counts
    const auto [cos, sin] = cos_sin(box.angle);
    const Box<V> around = box.enclosing();
    top = right = constant<V>(-INFINITY);
    UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const V along = (corner & 1 ? box.w : -box.w) / 2, across = (corner & 2 ? box.h : -box.h) / 2;
      const V x = along * cos - across * sin, y = along * sin + across * cos;
      top = y + around.h / 2 <= kLevel ? greater(top, x) : top;
      right = around.w / 2 - x <= kLevel ? greater(right, y) : right;
    }
    top /= around.w, right /= around.h;
  }

  // The two offsets give a parallelogram. Its shorter diagonal is stretched, which makes it a rectangle.
  template <class V>
  static HOST_DEVICE Box<V> through_midpoints(const Box<V>& around, V top, V right) {
    V ux = limited(top, -0.5, 0.5) * around.w, uy = -around.h / 2;
    V vx = around.w / 2, vy = limited(right, -0.5, 0.5) * around.h;
    const V u = length_of(ux, uy), v = length_of(vx, vy), longer = greater(u, v);
    ux *= longer / u, uy *= longer / u, vx *= longer / v, vy *= longer / v;
    const V first = length_of(vx - ux, vy - uy), second = length_of(vx + ux, vy + uy);
    // The longer side gives the angle: the other may have no length.
    const auto leads = first > second;
    return {around.x, around.y, leads ? first : second, leads ? second : first,
            direction_of(leads ? vx - ux : vx + ux, leads ? vy - uy : vy + uy)};
  }
};

}  // namespace mmrot
