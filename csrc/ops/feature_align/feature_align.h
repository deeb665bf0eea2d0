// R3Det's feature alignment: each pixel adds the features at its box's centre, and perhaps its corners.
#pragma once

#include "sampling/backend.h"

namespace mmrot {

template <class T>
struct PlaceRefinedBox {
  static constexpr bool kManySamples = false;
  Coordinates<T> boxes;
  T scale;
  int pixels;
  bool corners, y_first;

  HOST_DEVICE Patch<T> operator()(int64_t index) const {
    const int64_t row = 5 * index;
    const T box[] = {boxes[row], boxes[row + 1], boxes[row + 2], boxes[row + 3], boxes[row + 4]};
    Patch<T> patch{};
    patch.image = int(index) / pixels;
    if (!(is_finite(box[0]) && is_finite(box[1]) && is_finite(box[2]) && is_finite(box[3]) &&
          is_finite(box[4]))) {
      patch.centre = {-2, -2};  // off the map
      return patch;
    }
    patch.centre = (y_first ? Point<T>{box[1], box[0]} : Point<T>{box[0], box[1]}) * scale;
    if (corners) {
      // The corners are the 2 × 2 samples of a cell twice the box's size.
      patch.orient(2 * box[2] * scale, 2 * box[3] * scale, box[4]);
      patch.rows = patch.columns = 2;
    }
    return patch;
  }
};

// The op is linear, and its backward pass is its transpose.
template <class Device, bool kBackward>
Tensor feature_align(Tensor features, Tensor boxes, double scale, bool corners, bool y_first,
                     bool channels_last, bool deterministic) {
  const Features from(features);
  const Features to = from.empty_like(features.scalar_type(), channels_last);
  dispatch_sums(features, [&](auto sum) {
    using T = decltype(sum);
    Sampling<T> sampling;
    sampling.count = from.planes().positions();
    sampling.refine = true;
    const CoordinateTensor<T> dense(boxes, "boxes", {sampling.count, 5}, features);
    const PlaceRefinedBox<T> place{dense.view(), T(scale), from.planes().pixels(), corners, y_first};
    if constexpr (kBackward) {
      scatter(Device{}, sampling, place, from, {to}, Write::kReplace, deterministic);
    } else {
      gather(Device{}, sampling, place, {from}, to);
    }
  });
  return to.tensor();
}

template <class Device>
Tensor feature_align_forward(Tensor features, Tensor boxes, double scale, bool corners, bool y_first,
                             bool channels_last) {
  return feature_align<Device, false>(features, boxes, scale, corners, y_first, channels_last, false);
}

template <class Device, class Library>
void register_feature_align(Library& m) {
  m.impl("feature_align", TORCH_BOX(&feature_align_forward<Device>));
  m.impl("feature_align_backward", TORCH_BOX((&feature_align<Device, true>)));
}

}  // namespace mmrot
