// The coder ops: one step for each row, on either device.
#pragma once

#include "ops/box_coders/box_coders.h"

namespace mmrot {

enum class CoderStep { kEncode, kDecode, kDecodeBackward };

// The priors repeat, so that one list serves a whole batch.
template <CoderStep kStep, class T>
struct CoderRows {
  BoxCoder<T> coder;
  const T *priors, *in, *grad;
  T* out;
  int64_t prior_count;
  int in_columns, out_columns;

  // For one row, or for one in each lane.
  template <class V>
  HOST_DEVICE void apply(const V* prior, const V* from, const V* grad_box, V* to) const {
    if constexpr (kStep == CoderStep::kEncode) coder.encode(prior, from, to);
    if constexpr (kStep == CoderStep::kDecode) coder.decode(prior, from, to);
    if constexpr (kStep == CoderStep::kDecodeBackward) {
      // A loss reaches only the few priors that have an object.
      V reach{}, found[kMaxDeltas]{};
      for_each_column(coder.box_columns(), [&](int i) INLINE_LAMBDA { reach += magnitude(grad_box[i]); });
      if (any_lane(reach != 0)) coder.decode_backward(prior, from, grad_box, found);
      for_each_column(out_columns, [&](int i) INLINE_LAMBDA { to[i] = reach != 0 ? found[i] : V{}; });
    }
  }
};

template <class Device, CoderStep kStep>
Tensor code_rows(const Tensor& priors, const Tensor& input, const std::optional<Tensor>& grad,
                 const std::vector<double>& numbers) {
  return dispatch_coordinates(input, [&](auto zero) {
    using T = decltype(zero);
    const auto coder = BoxCoder<T>::from(numbers);
    const int in_columns = kStep == CoderStep::kEncode ? coder.object_columns() : coder.delta_columns();
    const int out_columns = kStep == CoderStep::kDecode ? coder.box_columns() : coder.delta_columns();
    const Dense<T> prior_rows(priors, "priors", {kAny, coder.prior_columns()}, input);
    const Dense<T> in(input, kStep == CoderStep::kEncode ? "boxes" : "deltas", {kAny, in_columns}, input);
    const int64_t count = in.size(0), prior_count = prior_rows.size(0);
    STD_TORCH_CHECK(prior_count ? count % prior_count == 0 : count == 0, "priors has the wrong shape");
    std::optional<Dense<T>> grad_rows;
    if (grad) {
      STD_TORCH_CHECK(coder.kind != Coding::kMidpoint, "the midpoint coder has no gradient");
      grad_rows = Dense<T>(*grad, "grad", {count, coder.box_columns()}, input);
    }
    Tensor out = new_empty<T>(input, {count, out_columns});
    for_each_row(Device{}, input, count,
                 CoderRows<kStep, T>{coder, prior_rows.data(), in.data(), grad ? grad_rows->data() : nullptr,
                                     data_of<T>(out), prior_count, in_columns, out_columns});
    return out;
  });
}

template <class Device, CoderStep kStep>
Tensor code_boxes(Tensor priors, Tensor input, std::vector<double> coder) {
  return code_rows<Device, kStep>(priors, input, std::nullopt, coder);
}

template <class Device>
Tensor decode_boxes_backward(Tensor grad, Tensor priors, Tensor deltas, std::vector<double> coder) {
  return code_rows<Device, CoderStep::kDecodeBackward>(priors, deltas, grad, coder);
}

template <class Device, class Library>
void register_box_coders(Library& m) {
  m.impl("encode_boxes", TORCH_BOX((&code_boxes<Device, CoderStep::kEncode>)));
  m.impl("decode_boxes", TORCH_BOX((&code_boxes<Device, CoderStep::kDecode>)));
  m.impl("decode_boxes_backward", TORCH_BOX(&decode_boxes_backward<Device>));
}

}  // namespace mmrot
