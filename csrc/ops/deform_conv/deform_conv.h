// The sampling half of deformable and alignment convolutions. It works on one stretch of output pixels at
// a time, and ops/deform_conv.py multiplies each stretch's columns by the weights.
#pragma once

#include "sampling/backend.h"

namespace mmrot {

template <class T>
struct PlaceKernel {
  static constexpr bool kManySamples = false;
  // The fields of `geometry`, each as (y, x).
  int kernel[2], stride[2], padding[2], dilation[2], output[2];
  int64_t first;   // output pixel, counted through the batch
  const T* boxes;  // if given, the kernel is stretched over each pixel's box
  T box_stride;

  HOST_DEVICE T middle(int pixel, int axis) const {
    return T(int64_t(pixel) * stride[axis] - padding[axis]) + T(0.5) * (kernel[axis] - 1) * dilation[axis];
  }

  HOST_DEVICE Patch<T> operator()(int64_t index) const {
    const int position = int(first + index), row = position / output[1];
    Patch<T> patch{{middle(position % output[1], 1), middle(row % output[0], 0)},
                   {T(dilation[1]), 0},
                   {0, T(dilation[0])},
                   1,
                   1,
                   0,
                   row / output[0]};
    if (boxes) {  // NaN and infinity reach every sample's position, and so put it off the map.
      const T* box = boxes + 5 * index;
      patch.centre = {box[0] / box_stride, box[1] / box_stride};
      patch.orient(box[2] / box_stride / kernel[1], box[3] / box_stride / kernel[0], box[4]);
    }
    return patch;
  }
};

// `offset`, `mask` and `boxes` hold the rows of this stretch only.
#define COLUMN_PARAMETERS                                                                              \
  Tensor input, std::optional<Tensor> offset, std::optional<Tensor> mask, std::optional<Tensor> boxes, \
      double box_stride, Shape geometry, int64_t first, int64_t count
#define COLUMN_ARGUMENTS input, offset, mask, boxes, box_stride, geometry, first, count

template <class T>
class ColumnSampling : public Sampling<T> {
 public:
  ColumnSampling(COLUMN_PARAMETERS) {
    STD_TORCH_CHECK(geometry.size() == 10, "geometry must have ten numbers");
    int* fields[] = {place.kernel, place.stride, place.padding, place.dilation, place.output};
    for (int i = 0; i < 10; ++i) {
      STD_TORCH_CHECK(
          geometry[i] >= (fields[i / 2] != place.padding) && geometry[i] < (i < 2 ? 1 << 10 : INT_MAX),
          "geometry is out of range");
      fields[i / 2][i % 2] = geometry[i];
    }
    const double pixels = double(input.size(0)) * place.output[0] * place.output[1];
    STD_TORCH_CHECK(first >= 0 && count >= 0 && double(first) + count <= pixels && pixels < INT_MAX,
                    "the stretch lies outside the output, or the output has 2^31 pixels or more");
    this->count = count;
    this->cell_rows = place.kernel[0];
    this->cell_columns = place.kernel[1];
    this->border = Border::kZero;
    this->one_sample = true;
    this->groups = offset && offset->dim() == 4 ? offset->size(1) : 1;
    STD_TORCH_CHECK(this->groups > 0 && input.size(1) % this->groups == 0,
                    "offset groups must divide the channels");
    offset_.emplace(offset, "offset", std::initializer_list<int64_t>{count, this->groups, this->cells(), 2},
                    input);
    mask_.emplace(mask, "mask", std::initializer_list<int64_t>{count, this->groups, this->cells()}, input);
    this->offset = {offset_->data()};
    this->mask = mask_->data();
    boxes_.emplace(boxes, "boxes", std::initializer_list<int64_t>{count, 5}, input);
    place.first = first;
    place.boxes = boxes_->data();
    place.box_stride = box_stride;
  }

  PlaceKernel<T> place{};

 private:
  std::optional<MaybeDense<T>> offset_, mask_, boxes_;
};

// (1, channels, pixels, kernel taps), channels-last.
template <class Device>
Tensor conv_columns(COLUMN_PARAMETERS) {
  const Features map(input);
  return dispatch_sums(input, [&](auto sum) {
    using T = decltype(sum);
    const ColumnSampling<T> sampling(COLUMN_ARGUMENTS);
    const Features columns(input, input.scalar_type(), {1, input.size(1), count, sampling.cells()}, true);
    gather(Device{}, sampling, sampling.place, {map}, columns);
    return columns.tensor();
  });
}

// Adds to `grad_input`, and fills `grad_offset` and `grad_mask`, each if given.
template <class Device>
void conv_columns_backward(Tensor gradient, std::optional<Tensor> grad_input,
                           std::optional<Tensor> grad_offset, std::optional<Tensor> grad_mask,
                           COLUMN_PARAMETERS, bool deterministic) {
  const Features map(input), columns(gradient);
  dispatch_sums(input, [&](auto sum) {
    using T = decltype(sum);
    const ColumnSampling<T> sampling(COLUMN_ARGUMENTS);
    check_shape(gradient, "the gradient", {1, input.size(1), count, sampling.cells()});
    check_same_device(gradient, "the gradient", input);
    STD_TORCH_CHECK(gradient.scalar_type() == input.scalar_type(), "the gradient has the wrong dtype");
    const auto output = [&](const std::optional<Tensor>& tensor, std::initializer_list<int64_t> shape) -> T* {
      if (!tensor) return nullptr;
      STD_TORCH_CHECK(tensor->is_contiguous(), "an output is not contiguous");
      return const_cast<T*>(Dense<T>(*tensor, "an output", shape, input).data());
    };
    if (grad_input) {
      const Features sums(*grad_input);
      check_same_device(*grad_input, "grad_input", input);
      STD_TORCH_CHECK(
          sums.shape() == map.shape() && sums.planes().dtype == dtype_of<T> &&
              sums.planes().data == grad_input->data_ptr(),
          "grad_input must be dense, of the input's shape, and float32 or float64 like the offsets");
      scatter(Device{}, sampling, sampling.place, columns, {sums}, Write::kAdd, deterministic);
    }
    if (grad_offset || grad_mask) {
      field_gradients(Device{}, sampling, sampling.place, {map}, columns,
                      {output(grad_offset, {count, sampling.groups, sampling.cells(), 2}),
                       output(grad_mask, {count, sampling.groups, sampling.cells()})});
    }
  });
}

template <class Device>
Tensor relayout(Tensor features, bool channels_last, bool swap_pairs) {
  const Features from(features);
  STD_TORCH_CHECK(!swap_pairs || from.planes().channels % 2 == 0, "the channels must come in pairs");
  const Features to = from.empty_like(features.scalar_type(), channels_last);
  copy_features(Device{}, from, to, swap_pairs ? Pairs::kSwap : Pairs::kKeep);
  return to.tensor();
}

template <class Device, class Library>
void register_deform_conv(Library& m) {
  m.impl("conv_columns", TORCH_BOX(&conv_columns<Device>));
  m.impl("conv_columns_backward", TORCH_BOX(&conv_columns_backward<Device>));
  m.impl("relayout", TORCH_BOX(&relayout<Device>));
}

}  // namespace mmrot
