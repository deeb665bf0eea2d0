// CARAFE upsampling: an output pixel is a weighted sum of the window around its source pixel.
//
// A source pixel has scale² output pixels, its phases. They share one window, and differ in their masks.
#pragma once

#include "sampling/planes.h"

namespace mmrot::carafe {

constexpr int kMaxKernel = 31, kMaxScale = 32;

struct Problem {
  Planes features, masks;
  int kernel, groups, scale;

  HOST_DEVICE int radius() const { return kernel / 2; }
  HOST_DEVICE int taps() const { return kernel * kernel; }
  HOST_DEVICE int phases() const { return scale * scale; }
  HOST_DEVICE int group_channels() const { return features.channels / groups; }
  Shape output_shape() const { return {features.images, features.channels, masks.height, masks.width}; }
};

inline Problem checked(const Features& features, const Features& masks, int64_t kernel, int64_t groups,
                       int64_t scale) {
  const Planes& f = features.planes();
  STD_TORCH_CHECK(kernel > 0 && kernel <= kMaxKernel && kernel % 2 == 1, "kernel_size is out of range");
  STD_TORCH_CHECK(scale > 0 && scale <= kMaxScale, "scale_factor is out of range");
  STD_TORCH_CHECK(groups > 0 && groups <= INT_MAX && f.channels % groups == 0,
                  "group_size must divide the channels");
  check_shape(masks.tensor(), "masks",
              {f.images, groups * kernel * kernel, f.height * scale, f.width * scale});
  check_same_device(masks.tensor(), "masks", features.tensor());
  STD_TORCH_CHECK(masks.planes().dtype == f.dtype, "masks has the wrong dtype");
  return {f, masks.planes(), int(kernel), int(groups), int(scale)};
}

template <class Device>
Tensor forward(Tensor features, Tensor masks, int64_t kernel, int64_t groups, int64_t scale,
               bool channels_last) {
  const Features source(features), weights(masks);
  const Problem p = checked(source, weights, kernel, groups, scale);
  const Features out(features, p.features.dtype, p.output_shape(), channels_last);
  dispatch_features(features, [&](auto stored) {
    if (out.tensor().numel()) reassemble(Device{}, stored, p, out);
  });
  return out.tensor();
}

template <class Device>
std::tuple<Tensor, Tensor> backward(Tensor grad, Tensor features, Tensor masks, int64_t kernel,
                                    int64_t groups, int64_t scale, bool channels_last) {
  const Features source(features), weights(masks), incoming(grad);
  const Problem p = checked(source, weights, kernel, groups, scale);
  check_same_device(grad, "grad", features);
  STD_TORCH_CHECK(incoming.shape() == p.output_shape() && grad.scalar_type() == p.features.dtype,
                  "grad has the wrong shape or dtype");
  const Features by_features = source.empty_like(p.features.dtype, channels_last);
  const Features by_masks = weights.empty_like(p.features.dtype, false);
  dispatch_features(features, [&](auto stored) {
    if (masks.numel()) reassemble_backward(Device{}, stored, p, source, incoming, by_features, by_masks);
  });
  return {by_features.tensor(), by_masks.tensor()};
}

template <class Device, class Library>
void register_carafe(Library& m) {
  m.impl("carafe", TORCH_BOX(&forward<Device>));
  m.impl("carafe_backward", TORCH_BOX(&backward<Device>));
}

}  // namespace mmrot::carafe
