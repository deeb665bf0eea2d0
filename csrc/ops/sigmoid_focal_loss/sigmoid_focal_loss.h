// The sigmoid focal loss of each logit, and its derivative.
#pragma once

#include <cfloat>

#include "common/elementary.h"
#include "common/tensor.h"

namespace mmrot::focal {

// `miss` is the logit of the wrong answer. With q = sigmoid(miss), this is -q^gamma ln(1 - q) or its
// derivative.
template <bool kDerivative, class V, class T>
HOST_DEVICE V focal_term(V miss, T gamma) {
  constexpr T kLargest = sizeof(T) == 8 ? DBL_MAX : FLT_MAX;
  const V u = lesser(V{} + kLargest, greater(V{} - kLargest, miss));  // NaN stays, for the loss scaler to see
  const V odds = exp_bounded(-magnitude(u)), log_sum = log1p_unit(odds);
  const V likelier = 1 / (1 + odds), rarer = odds * likelier;
  const V q = u > 0 ? likelier : rarer, entropy = greater(u, V{}) + log_sum;
  V focus = q * q;
  if (gamma != 2) focus = exp_bounded(gamma * (lesser(u, V{}) - log_sum));
  return focus * (kDerivative ? gamma * (u > 0 ? rarer : likelier) * entropy + q : entropy);
}

// Forward, `out` gets the losses, as sums. Backward it gets grad times their derivatives, in the logits'
// type.
template <class S, bool kBackward>
struct Problem {
  using T = Sum<S>;
  using Out = std::conditional_t<kBackward, S, T>;

  const S* logits;
  const int64_t* target;
  const T *weight, *grad;
  int64_t rows, classes, grad_step;
  T gamma, alpha;
  Out* out;

  HOST_DEVICE T row_weight(int64_t label) const {
    if (label > classes) return NAN;
    return weight && 0 <= label && label < classes ? weight[label] : 1;
  }
  // The target's column has miss = -logit, which turns the derivative round.
  HOST_DEVICE T balance(bool is_target) const { return is_target ? (kBackward ? -alpha : alpha) : 1 - alpha; }
};

template <class Device, bool kBackward>
Tensor evaluate(const Tensor* grad, const Tensor& input, const Tensor& target,
                const std::optional<Tensor>& weight, double gamma, double alpha) {
  STD_TORCH_CHECK(gamma >= 0, "gamma must not be negative");
  return dispatch_features(input, [&](auto zero) {
    using S = decltype(zero);
    using T = Sum<S>;
    using Out = typename Problem<S, kBackward>::Out;
    const Dense<S> logits(input, "input", {kAny, kAny}, input);
    const int64_t rows = logits.size(0), classes = logits.size(1);
    const Dense<int64_t> labels(target, "target", {rows}, input);
    std::optional<Dense<T>> weights, grads;
    if (weight) weights = Dense<T>(*weight, "weight", {classes}, input);
    int64_t grad_step = 1;
    if (grad) {
      check_shape(*grad, "grad", {rows, classes});
      // The gradient of a sum is one number, expanded.
      if (grad->numel() > 0 && grad->stride(0) == 0 && grad->stride(1) == 0) grad_step = 0;
      const auto corner = [&] { return torch::stable::select(torch::stable::select(*grad, 0, 0), 0, 0); };
      grads =
          grad_step ? Dense<T>(*grad, "grad", {rows, classes}, input) : Dense<T>(corner(), "grad", {}, input);
    }
    const Tensor out = new_empty<Out>(input, {rows, classes});
    solve(Device{}, input,
          Problem<S, kBackward>{logits.data(), labels.data(), weights ? weights->data() : nullptr,
                                grads ? grads->data() : nullptr, rows, classes, grad_step, T(gamma), T(alpha),
                                data_of<Out>(out)});
    return out;
  });
}

template <class Device>
Tensor forward(Tensor input, Tensor target, std::optional<Tensor> weight, double gamma, double alpha) {
  return evaluate<Device, false>(nullptr, input, target, weight, gamma, alpha);
}

template <class Device>
Tensor backward(Tensor grad, Tensor input, Tensor target, std::optional<Tensor> weight, double gamma,
                double alpha) {
  return evaluate<Device, true>(&grad, input, target, weight, gamma, alpha);
}

template <class Device, class Library>
void register_sigmoid_focal_loss(Library& m) {
  m.impl("sigmoid_focal_loss", TORCH_BOX(&forward<Device>));
  m.impl("sigmoid_focal_loss_backward", TORCH_BOX(&backward<Device>));
}

}  // namespace mmrot::focal
