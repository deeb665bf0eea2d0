// A measure of overlap on aligned pairs of boxes, or the loss made from it: what both devices share.
//
// A `Measure` has:
//   kColumns, kFields, kPairsPerTask      numbers in a row, numbers after `read`, and a CPU task's size
//   Number<T>                             the type in which rows of T are computed
//   read(row, fields, step)               writes a box's fields `step` apart
//   V value(first, second)                always finite
//   gradient(own, other, is_first, out)   the derivative in `own`'s row; what is not finite counts as 0
#pragma once

#include "common/lanes.h"
#include "common/tensor.h"

namespace mmrot {

// Turns measures into results: as they are, or as scale * weight * (1 - measure), reduced or not.
struct Objective {
  enum Reduction { kNone, kSum, kMean };

  bool is_loss = false;
  std::optional<Tensor> weight;  // one per pair, or one per coordinate, which are averaged
  double scale = 1;
  Reduction reduction = kNone;

  static Objective loss(const std::optional<Tensor>& weight, double scale, int64_t reduction) {
    STD_TORCH_CHECK(kNone <= reduction && reduction <= kMean, "unknown reduction");
    return {true, weight, scale, Reduction(reduction)};
  }
};

template <class T>
struct AlignedPairs {
  const T *first, *second, *weights;
  int64_t count;
  int weight_columns;
  T origin, scale;  // a result is factor(i) * (measure - origin)
  bool summed;

  HOST_DEVICE T factor(int64_t i) const {
    if (!weights) return scale;
    T sum = 0;
    for (int k = 0; k < weight_columns; ++k) sum += weights[i * weight_columns + k];
    return scale * sum;
  }
};

// Checks the arguments and keeps their memory alive.
template <class Measure, class T>
class AlignedArguments {
 public:
  AlignedArguments(const Tensor& boxes1, const Tensor& boxes2, const Objective& objective)
      : first_(boxes1, "boxes1", {kAny, Measure::kColumns}, boxes1),
        second_(boxes2, "boxes2", {first_.size(0), Measure::kColumns}, boxes1) {
    pairs = {first_.data(),
             second_.data(),
             nullptr,
             first_.size(0),
             1,
             0,
             1,
             objective.reduction != Objective::kNone};
    if (objective.weight) {
      const Tensor& weight = *objective.weight;
      weight_ = weight.dim() == 1 ? Dense<T>(weight, "weight", {pairs.count}, boxes1)
                                  : Dense<T>(weight, "weight", {pairs.count, Measure::kColumns}, boxes1);
      pairs.weights = weight_->data();
      pairs.weight_columns = weight.dim() == 1 ? 1 : Measure::kColumns;
    }
    if (objective.is_loss) {
      pairs.origin = 1;
      const int64_t terms = objective.reduction == Objective::kMean ? greater<int64_t>(pairs.count, 1) : 1;
      pairs.scale = -objective.scale / (terms * pairs.weight_columns);
    }
  }

  AlignedPairs<T> pairs;

 private:
  Dense<T> first_, second_;
  std::optional<Dense<T>> weight_;
};

using Gradients = std::tuple<Tensor, Tensor>;

// Uninitialised. A gradient that is not wanted has no rows.
template <class T>
Gradients new_gradients(const Tensor& boxes1, const Tensor& boxes2, bool for_first, bool for_second) {
  return {new_empty<T>(boxes1, {for_first ? boxes1.size(0) : 0, boxes1.size(1)}),
          new_empty<T>(boxes1, {for_second ? boxes2.size(0) : 0, boxes2.size(1)})};
}

// aligned_cpu.h and aligned_cuda.cuh supply `fill_values` and `fill_gradients`.
template <class Device, class Measure>
Tensor aligned_values(const Measure& measure, const Tensor& boxes1, const Tensor& boxes2,
                      const Objective& objective) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const AlignedArguments<Measure, T> arguments(boxes1, boxes2, objective);
    const AlignedPairs<T>& pairs = arguments.pairs;
    const Tensor result = new_empty<T>(boxes1, pairs.summed ? Shape{} : Shape{pairs.count});
    fill_values(Device{}, measure, pairs, result);
    return result;
  });
}

template <class Device, class Measure>
Gradients aligned_gradients(const Measure& measure, const Tensor& grad, const Tensor& boxes1,
                            const Tensor& boxes2, const Objective& objective, bool for_first,
                            bool for_second) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const AlignedArguments<Measure, T> arguments(boxes1, boxes2, objective);
    const AlignedPairs<T>& pairs = arguments.pairs;
    const Dense<T> grads =
        pairs.summed ? Dense<T>(grad, "grad", {}, boxes1) : Dense<T>(grad, "grad", {pairs.count}, boxes1);
    const Gradients result = new_gradients<T>(boxes1, boxes2, for_first, for_second);
    fill_gradients(Device{}, measure, pairs, grads.data(), std::get<0>(result), std::get<1>(result));
    return result;
  });
}

}  // namespace mmrot
