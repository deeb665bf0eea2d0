// The box coders of mmdet and mmrotate, for one prior at a time. reference/box_coders.py defines them.
#pragma once

#include <vector>

#include "common/tensor.h"

namespace mmrot {

constexpr int kMaxDeltas = 6, kMaxBoxColumns = 5;

// In the order of `KINDS` and `ANGLE_VERSIONS` in Python.
enum class Coding { kXywh, kXywhOfRotated, kXywht, kXywhtOnHorizontal, kMidpoint, kDistance, kDistanceAngle };
enum class AngleVersion { kOc, kLe90, kLe135 };

// As torch.clamp: NaN stays NaN.
template <class T>
HOST_DEVICE T limited(T x, T low, T high) {
  return lesser(high, greater(low, x));
}

template <class T>
struct CentredBox {
  static constexpr T kPi = T(3.14159265358979323846);
  T x, y, w, h, angle;

  static HOST_DEVICE CentredBox read(const T* row) { return {row[0], row[1], row[2], row[3], row[4]}; }
  static HOST_DEVICE CentredBox read_corners(const T* row) {
    return {(row[0] + row[2]) / 2, (row[1] + row[3]) / 2, row[2] - row[0], row[3] - row[1], 0};
  }

  HOST_DEVICE void write(T* row) const { row[0] = x, row[1] = y, row[2] = w, row[3] = h, row[4] = angle; }
  HOST_DEVICE void write_corners(T* row) const {
    row[0] = x - w / 2, row[1] = y - h / 2, row[2] = x + w / 2, row[3] = y + h / 2;
  }

  // The same box, named from its other side.
  HOST_DEVICE CentredBox turned() const { return {x, y, h, w, angle + kPi / 2}; }

  // The horizontal box around it.
  HOST_DEVICE CentredBox enclosing() const {
    const T cos = std::cos(angle), sin = std::sin(angle);
    return {x, y, magnitude(w * cos) + magnitude(h * sin), magnitude(w * sin) + magnitude(h * cos), 0};
  }
};

template <class T>
struct BoxCoder {
  using Box = CentredBox<T>;
  static constexpr T kPi = Box::kPi;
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

  HOST_DEVICE void encode(const T* prior, const T* object, T* deltas) const {
    const Box p = read_prior(prior);
    Box g = object_columns() == 5 ? Box::read(object) : Box::read_corners(object);
    T d[kMaxDeltas]{};
    T dx = g.x - p.x, dy = g.y - p.y;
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
        if (edge_swap && !(magnitude(wrapped(g.angle)) < magnitude(wrapped(g.turned().angle))))
          g = g.turned();
        d[4] = wrapped(g.angle) / angle_unit;
      }
      if (proj_xy) rotate(dx, dy, -p.angle);
      d[0] = dx / p.w, d[1] = dy / p.h, d[2] = std::log(g.w / p.w), d[3] = std::log(g.h / p.h);
    }
    UNROLL
    for (int i = 0; i < kMaxDeltas; ++i) {
      if (i < delta_columns()) deltas[i] = (d[i] - means[i]) / stds[i];
    }
  }

  HOST_DEVICE void decode(const T* prior, const T* deltas, T* box) const {
    const Box p = read_prior(prior);
    T d[kMaxDeltas];
    denormalise(deltas, d);
    Box g = on_points() ? between_distances(d) : moved(p, d);
    g.x += p.x, g.y += p.y;
    if (!rotated()) return g.write_corners(box);
    if (kind == Coding::kMidpoint) return regular(through_midpoints(g, d[4], d[5])).write(box);
    g.angle = wrapped(g.angle);
    if (edge_swap) {
      if (!(g.w > g.h)) g = g.turned();
      g.angle = wrapped(g.angle);
    }
    g.write(box);
  }

  // The gradient in `deltas`, from that in the decoded box. The midpoint coding has none.
  HOST_DEVICE void decode_backward(const T* prior, const T* deltas, const T* grad_box, T* grad_deltas) const {
    const Box p = read_prior(prior);
    T d[kMaxDeltas], out[kMaxDeltas]{};
    denormalise(deltas, d);
    const T* in = grad_box;
    Box grad = rotated() ? Box::read(in)
                         : Box{in[0] + in[2], in[1] + in[3], (in[2] - in[0]) / 2, (in[3] - in[1]) / 2, 0};
    if (on_points()) {
      const Box g = between_distances(d);
      out[4] = grad.angle + grad.y * g.x - grad.x * g.y;
      rotate(grad.x, grad.y, -d[4]);
      out[0] = grad.w - grad.x / 2, out[1] = grad.h - grad.y / 2;
      out[2] = grad.w + grad.x / 2, out[3] = grad.h + grad.y / 2;
    } else {
      const Box g = moved(p, d);
      if (edge_swap && !(g.w > g.h)) grad = {grad.x, grad.y, grad.h, grad.w, grad.angle};
      if (proj_xy) rotate(grad.x, grad.y, -p.angle);
      out[0] = (magnitude(p.w * d[0]) > max_shift() ? 0 : grad.x) * p.w;
      out[1] = (magnitude(p.h * d[1]) > max_shift() ? 0 : grad.y) * p.h;
      out[2] = log_ratio(d[2]) == d[2] ? grad.w * g.w : 0;
      out[3] = log_ratio(d[3]) == d[3] ? grad.h * g.h : 0;
      out[4] = grad.angle * angle_unit;
    }
    UNROLL
    for (int i = 0; i < kMaxDeltas; ++i) {
      if (i < delta_columns()) grad_deltas[i] = out[i] * stds[i];
    }
  }

  // Keeps a decoded box in its image, if this coder does: the centre of a rotated box, else the corners.
  HOST_DEVICE void clip(T* box, T height, T width) const {
    if (!clips) return;
    const T margin = rotated() ? 1 : 0;
    box[0] = limited<T>(box[0], 0, width - margin), box[1] = limited<T>(box[1], 0, height - margin);
    if (!rotated()) box[2] = limited<T>(box[2], 0, width), box[3] = limited<T>(box[3], 0, height);
  }

 private:
  HOST_DEVICE Box read_prior(const T* row) const {
    if (on_points()) return {row[0], row[1], 0, 0, 0};
    return kind == Coding::kXywht ? Box::read(row) : Box::read_corners(row);
  }

  HOST_DEVICE void denormalise(const T* deltas, T* d) const {
    UNROLL
    for (int i = 0; i < kMaxDeltas; ++i) d[i] = i < delta_columns() ? deltas[i] * stds[i] + means[i] : 0;
  }

  static HOST_DEVICE void rotate(T& x, T& y, T angle) {
    const T cos = std::cos(angle), sin = std::sin(angle), turned_x = x * cos - y * sin;
    y = x * sin + y * cos;
    x = turned_x;
  }

  // Python's `angle % pi`. For all but absurd angles one fused step is as exact as fmod, and much quicker.
  static HOST_DEVICE T modulo_pi(T angle) {
    const T rest =
        magnitude(angle) < 1e5f ? std::fma(-std::floor(angle / kPi), kPi, angle) : std::fmod(angle, kPi);
    return rest < 0 ? rest + kPi : rest;
  }

  // mmrotate's `norm_angle`.
  HOST_DEVICE T wrapped(T angle) const {
    const T lowest = version == AngleVersion::kLe135 ? -kPi / 4 : -kPi / 2;
    return version == AngleVersion::kOc ? angle : modulo_pi(angle - lowest) + lowest;
  }

  // mmrotate's `regularize_boxes`.
  HOST_DEVICE Box regular(Box box) const {
    if (version != AngleVersion::kOc) {
      if (!(box.w > box.h)) box = box.turned();
      return {box.x, box.y, box.w, box.h, wrapped(box.angle)};
    }
    const T angle = modulo_pi(box.angle + kPi / 2);
    if (angle < kPi / 2) return {box.x, box.y, box.w, box.h, angle - kPi / 2};
    return {box.x, box.y, box.h, box.w, angle - kPi / 2 - kPi / 2};
  }

  HOST_DEVICE T max_shift() const { return clamps_centre && !proj_xy ? centre_clamp : T(INFINITY); }
  HOST_DEVICE T log_ratio(T d) const {
    return limited(d, clamps_centre ? T(-INFINITY) : -kMaxLogRatio, kMaxLogRatio);
  }

  // These two give the box with its centre measured from the prior's.
  HOST_DEVICE Box moved(const Box& p, const T* d) const {
    T dx = limited(p.w * d[0], -max_shift(), max_shift()),
      dy = limited(p.h * d[1], -max_shift(), max_shift());
    if (proj_xy) rotate(dx, dy, p.angle);
    return {dx, dy, p.w * std::exp(log_ratio(d[2])), p.h * std::exp(log_ratio(d[3])),
            p.angle + d[4] * angle_unit};
  }
  static HOST_DEVICE Box between_distances(const T* d) {
    T dx = (d[2] - d[0]) / 2, dy = (d[3] - d[1]) / 2;
    rotate(dx, dy, d[4]);
    return {dx, dy, d[0] + d[2], d[1] + d[3], d[4]};
  }

  // Where the top and right corners lie along the sides of the enclosing box, from their middles.
  static HOST_DEVICE void midpoint_offsets(const Box& box, T& top, T& right) {
    constexpr T kLevel = T(0.1);  // pixels: corners this close to a side both lie on it, and the later counts
    const T cos = std::cos(box.angle), sin = std::sin(box.angle);
    const Box around = box.enclosing();
    top = right = -INFINITY;
    UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const T along = (corner & 1 ? box.w : -box.w) / 2, across = (corner & 2 ? box.h : -box.h) / 2;
      const T x = along * cos - across * sin, y = along * sin + across * cos;
      if (y + around.h / 2 <= kLevel) top = greater(top, x);
      if (around.w / 2 - x <= kLevel) right = greater(right, y);
    }
    top /= around.w, right /= around.h;
  }

  // The two offsets give a parallelogram. Its shorter diagonal is stretched, which makes it a rectangle.
  static HOST_DEVICE Box through_midpoints(const Box& around, T top, T right) {
    T ux = limited<T>(top, -0.5, 0.5) * around.w, uy = -around.h / 2;
    T vx = around.w / 2, vy = limited<T>(right, -0.5, 0.5) * around.h;
    const T u = std::hypot(ux, uy), v = std::hypot(vx, vy), longer = greater(u, v);
    ux *= longer / u, uy *= longer / u, vx *= longer / v, vy *= longer / v;
    const T first = std::hypot(vx - ux, vy - uy), second = std::hypot(vx + ux, vy + uy);
    // The longer side gives the angle: the other may have no length.
    if (first > second) return {around.x, around.y, first, second, std::atan2(vy - uy, vx - ux)};
    return {around.x, around.y, second, first, std::atan2(vy + uy, vx + ux)};
  }
};

}  // namespace mmrot
