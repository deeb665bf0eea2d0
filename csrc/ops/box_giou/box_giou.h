// Generalised IoU of two horizontal boxes, and its derivative: a measure for geometry/aligned.h.
// Areas keep their sign and ties split the derivative, both as in mmdet's formula under autograd.
#pragma once

#include "geometry/aligned.h"
#include "geometry/horizontal_box.h"
#include "geometry/pairwise.h"

namespace mmrot {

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
  HOST_DEVICE void gradient(const V* own, const V* other, bool is_first, V* out) const {
    const Intervals<V> x = along(0, own, other), y = along(1, own, other);
    const V own_area = x.own() * y.own(), other_area = x.other() * y.other(),
            shared = x.shared() * y.shared();
    const V united = own_area + other_area - shared, around = x.around() * y.around();
    const V whole = iof ? (is_first ? own_area : other_area) : united;
    const V per_whole = inverse(floored(whole)), per_around = inverse(floored(around));
    // The last term is NaN for boxes that are not finite.
    const V by_whole = -shared * per_whole * per_whole * floor_gradient(whole) + (united + around) * 0;
    const V by_united = per_around * floor_gradient(united) + (iof ? by_whole * 0 : by_whole);
    const V by_own = iof && is_first ? by_united + by_whole : by_united;
    const V by_shared = per_whole - by_united;
    const V by_around = -floored(united) * per_around * per_around * floor_gradient(around);
    x.gradient(by_own * y.own(), by_shared * y.shared(), by_around * y.around(), out[0], out[2]);
    y.gradient(by_own * x.own(), by_shared * x.shared(), by_around * x.around(), out[1], out[3]);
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
  HOST_DEVICE V floor_gradient(V area) const {
    return max_gradient(area, constant<V>(eps));
  }
  template <class V>
  static HOST_DEVICE V inverse(V area) {
    return area > 0 ? 1 / area : V{};
  }
};

template <class Device>
Tensor box_giou(Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_values<Device>(measure, boxes1, boxes2, {});
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const AllPairs<T> pairs(boxes1, boxes2, GiouMeasure::kColumns);
    const Tensor result = new_empty<T>(boxes1, {pairs.rows, pairs.columns});
    fill_matrix(Device{}, measure, pairs, result);
    return result;
  });
}

template <class Device>
Gradients box_giou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned,
                            bool for_first, bool for_second) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_gradients<Device>(measure, grad, boxes1, boxes2, {}, for_first, for_second);
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const AllPairs<T> pairs(boxes1, boxes2, GiouMeasure::kColumns);
    const Dense<T> grads(grad, "grad", {pairs.rows, pairs.columns}, boxes1);
    Gradients result = new_gradients<T>(boxes1, boxes2, for_first, for_second);
    if (for_first) sum_gradients(Device{}, measure, true, pairs, grads.data(), std::get<0>(result));
    if (for_second) sum_gradients(Device{}, measure, false, pairs, grads.data(), std::get<1>(result));
    return result;
  });
}

template <class Device>
Tensor giou_loss(Tensor pred, Tensor target, std::optional<Tensor> weight, double eps, double scale,
                 int64_t reduction) {
  return aligned_values<Device>(GiouMeasure{false, false, eps}, pred, target,
                                Objective::loss(weight, scale, reduction));
}

template <class Device>
Gradients giou_loss_backward(Tensor grad, Tensor pred, Tensor target, std::optional<Tensor> weight,
                             double eps, double scale, int64_t reduction, bool for_pred, bool for_target) {
  return aligned_gradients<Device>(GiouMeasure{false, false, eps}, grad, pred, target,
                                   Objective::loss(weight, scale, reduction), for_pred, for_target);
}

template <class Device, class Library>
void register_box_giou(Library& m) {
  m.impl("box_giou", TORCH_BOX(&box_giou<Device>));
  m.impl("box_giou_backward", TORCH_BOX(&box_giou_backward<Device>));
  m.impl("giou_loss", TORCH_BOX(&giou_loss<Device>));
  m.impl("giou_loss_backward", TORCH_BOX(&giou_loss_backward<Device>));
}

}  // namespace mmrot
