// Generalised IoU of two horizontal boxes, and its derivative: a measure for boxes/aligned.h.
// Areas keep their sign and ties split the derivative, both as in mmdet's formula under autograd.
#pragma once

#include "boxes/aligned.h"

namespace mmrot {

// Two boxes along one axis.
template <class V>
struct Intervals {
  V low, high, other_low, other_high;

  HOST_DEVICE V own() const { return high - low; }
  HOST_DEVICE V other() const { return other_high - other_low; }
  HOST_DEVICE V signed_shared() const { return lesser(high, other_high) - greater(low, other_low); }
  HOST_DEVICE V signed_around() const { return greater(high, other_high) - lesser(low, other_low); }
  HOST_DEVICE V shared() const { return greater(signed_shared(), V{}); }
  HOST_DEVICE V around() const { return greater(signed_around(), V{}); }

  // From the derivatives in three of the lengths to those in `low` and `high`.
  HOST_DEVICE void slope(V by_own, V by_shared, V by_around, V& by_low, V& by_high) const {
    const V inner = signed_shared() > 0 ? by_shared : V{}, outer = signed_around() > 0 ? by_around : V{};
    by_low = -(by_own + outer + (inner - outer) * lead(low, other_low));
    by_high = by_own + outer + (inner - outer) * lead(other_high, high);
  }
};

struct GiouMeasure {
  static constexpr int kColumns = 4, kFields = 4;
  static constexpr int64_t kPairsPerTask = 4096;
  template <class T>
  using Number = T;

  bool centred;  // (cx, cy, w, h) in place of corners
  bool iof;
  double eps;  // the least denominator; a term whose denominator is 0 counts as 0

  template <class T>
  static HOST_DEVICE void read(const T* row, T* fields, int step) {
    for (int i = 0; i < kColumns; ++i) fields[i * step] = row[i];
  }

  template <class V>
  HOST_DEVICE V value(const V* first, const V* second) const {
    const Intervals<V> x = along(0, first, second), y = along(1, first, second);
    const V own = x.own() * y.own(), both = own + x.other() * y.other(), shared = x.shared() * y.shared();
    const V united = floored(both - shared), around = floored(x.around() * y.around());
    const V whole = iof ? floored(own) : united;
    const V result = (whole > 0 ? shared / whole : V{}) - (around > 0 ? (around - united) / around : V{});
    return is_finite(result + both * 0) ? result : constant<V>(-1);
  }

  template <class V>
  HOST_DEVICE void slope(const V* own, const V* other, bool is_first, V* out) const {
    const Intervals<V> x = along(0, own, other), y = along(1, own, other);
    const V own_area = x.own() * y.own(), other_area = x.other() * y.other(),
            shared = x.shared() * y.shared();
    const V united = own_area + other_area - shared, around = x.around() * y.around();
    const V whole = iof ? (is_first ? own_area : other_area) : united;
    const V per_whole = inverse(floored(whole)), per_around = inverse(floored(around));
    // The last term is NaN for boxes that are not finite.
    const V by_whole = -shared * per_whole * per_whole * passes(whole) + (united + around) * 0;
    const V by_united = per_around * passes(united) + (iof ? by_whole * 0 : by_whole);
    const V by_own = iof && is_first ? by_united + by_whole : by_united;
    const V by_shared = per_whole - by_united;
    const V by_around = -floored(united) * per_around * per_around * passes(around);
    x.slope(by_own * y.own(), by_shared * y.shared(), by_around * y.around(), out[0], out[2]);
    y.slope(by_own * x.own(), by_shared * x.shared(), by_around * x.around(), out[1], out[3]);
    for (int axis = 0; centred && axis < 2; ++axis) {
      const V by_low = out[axis], by_high = out[axis + 2];
      out[axis] = by_low + by_high;
      out[axis + 2] = (by_high - by_low) / 2;
    }
  }

 private:
  template <class V>
  HOST_DEVICE Intervals<V> along(int axis, const V* a, const V* b) const {
    if (!centred) return {a[axis], a[axis + 2], b[axis], b[axis + 2]};
    // Subtract centres first: scene coordinates would eat the mantissa.
    const V offset = b[axis] - a[axis], half = a[axis + 2] / 2, other_half = b[axis + 2] / 2;
    return {-half, half, offset - other_half, offset + other_half};
  }

  template <class V>
  HOST_DEVICE V floored(V area) const {
    return greater(area, constant<V>(eps));
  }
  template <class V>
  HOST_DEVICE V passes(V area) const {
    return lead(area, constant<V>(eps));
  }
  template <class V>
  static HOST_DEVICE V inverse(V area) {
    return area > 0 ? 1 / area : V{};
  }
};

// All pairs of two lists.
template <class T>
struct GiouTable {
  Dense<T> first, second;
  int64_t rows, columns;

  GiouTable(const Tensor& boxes1, const Tensor& boxes2)
      : first(boxes1, "boxes1", {kAny, 4}, boxes1),
        second(boxes2, "boxes2", {kAny, 4}, boxes1),
        rows(first.size(0)),
        columns(second.size(0)) {}
};

}  // namespace mmrot
