// The second half of rotation-invariant RoIAlign: turn each RoI's orientation channels by its angle.
#pragma once

#include "sampling/planes.h"

namespace mmrot {

// In either layout a RoI's features are stretches of `period` elements, each of which shifts cyclically.
template <class T>
struct Turn {
  int period, back[2];
  T weight[2];

  // `step` is the distance between neighbouring orientations. The transpose turns the other way.
  HOST_DEVICE Turn(T angle, int orientations, int step, bool transpose) : period(orientations * step) {
    T turns = angle * orientations / T(6.283185307179586);
    if (!is_finite(turns)) turns = 0;
    const T whole = std::floor(turns);
    weight[1] = turns - whole;
    weight[0] = 1 - weight[1];
    UNROLL
    for (int tap = 0; tap < 2; ++tap) {
      const int shift = int(std::fmod(whole, T(orientations))) - tap;
      back[tap] = ((transpose ? -shift : shift) + orientations) % orientations * step;
    }
  }

  template <class S>
  HOST_DEVICE S blend(const S* stretch, int i) const {
    const int a = i - back[0], b = i - back[1];
    return S(weight[0] * T(stretch[a < 0 ? a + period : a]) + weight[1] * T(stretch[b < 0 ? b + period : b]));
  }
};

template <class S>
struct TurnJob {
  const S* from;
  S* to;
  const Sum<S>* angles;
  int64_t rois;
  int size, orientations, step;  // size: of one RoI's features
  bool transpose;

  HOST_DEVICE Turn<Sum<S>> turn(int64_t roi) const { return {angles[roi], orientations, step, transpose}; }
};

// The result has the layout that `channels_last` names.
template <class Device>
Tensor turn_orientations(Tensor pooled, Tensor angles, int64_t orientations, bool transpose,
                         bool channels_last) {
  using torch::headeronly::MemoryFormat;
  check_shape(pooled, "pooled", {kAny, kAny, kAny, kAny});
  const Features from(torch::stable::contiguous(
      pooled, channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous));
  const Features to = from.empty_like(pooled.scalar_type(), channels_last);
  const Planes& planes = from.planes();
  const int64_t size = int64_t(planes.channels) * planes.pixels();
  STD_TORCH_CHECK(orientations > 0 && planes.channels % orientations == 0 && size < INT_MAX / 2,
                  "the orientations must divide the channels, and a RoI must have fewer than 2^30 features");
  if (size == 0) return to.tensor();
  dispatch_features(pooled, [&](auto stored) {
    using S = decltype(stored);
    const Dense<Sum<S>> dense(angles, "angles", {planes.images}, pooled);
    turn_rois(Device{}, pooled,
              TurnJob<S>{planes.at<S>(0, 0), data_of<S>(to.tensor()), dense.data(), planes.images, int(size),
                         int(orientations), channels_last ? 1 : planes.pixels(), transpose});
  });
  return to.tensor();
}

template <class Device, class Library>
void register_orientations(Library& m) {
  m.impl("turn_orientations", TORCH_BOX(&turn_orientations<Device>));
}

}  // namespace mmrot
