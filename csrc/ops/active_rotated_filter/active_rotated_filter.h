// S2A-Net's rotated copies of each filter, and the transpose that sums their gradients.
#pragma once

#include "common/tensor.h"

namespace mmrot {

// For one pair of output and input channel.
template <class Device, class S, class Index>
struct RotateFilter {
  const S* from;
  S* to;
  const Index* indices;  // (size, rotations), counted from 1
  int64_t inputs, size, rotations;
  bool transpose;

  // The CPU has checked the indices. On CUDA that would wait for the device.
  HOST_DEVICE int64_t place(int64_t weight, int64_t rotation) const {
    const int64_t index = indices[weight * rotations + rotation];
    return (std::is_same_v<Device, Cpu> ? index : clamp<int64_t>(index, 1, size)) - 1;
  }

  HOST_DEVICE void operator()(int64_t filter) const {
    const int64_t output = filter / inputs, step = inputs * size;  // from one rotation to the next
    const int64_t plain = filter * size, rotated = plain + output * (rotations - 1) * step;
    if (transpose) {
      for (int64_t i = 0; i < size; ++i) {
        Sum<S> sum = 0;
        for (int64_t r = 0; r < rotations; ++r) sum += Sum<S>(from[rotated + r * step + place(i, r)]);
        to[plain + i] = S(sum);
      }
    } else {
      for (int64_t r = 0; r < rotations; ++r) {
        for (int64_t i = 0; i < size; ++i) to[rotated + r * step + place(i, r)] = from[plain + i];
      }
    }
  }
};

// From (outputs, inputs, size) to (outputs × rotations, inputs, size), or back.
template <class Device, class Index>
Tensor rotate_filters(const Tensor& filters, const Tensor& indices, bool transpose) {
  return dispatch_features(filters, [&](auto stored) {
    using S = decltype(stored);
    const Dense<S> from(filters, "filters", {kAny, kAny, kAny}, filters);
    const int64_t inputs = from.size(1), size = from.size(2);
    const Dense<Index> places(indices, "indices", {size, kAny}, filters);
    const int64_t rotations = places.size(1);
    STD_TORCH_CHECK(rotations > 0 && !(transpose && from.size(0) % rotations), "indices has the wrong shape");
    if constexpr (std::is_same_v<Device, Cpu>) {
      for (const Index* index = places.data(); index < places.data() + size * rotations; ++index)
        STD_TORCH_CHECK(*index >= 1 && *index <= size, "an index is out of range");
    }
    const int64_t outputs = transpose ? from.size(0) / rotations : from.size(0);
    // A place that no index names stays zero.
    const Tensor to = transpose ? new_empty<S>(filters, {outputs, inputs, size})
                                : new_zeros<S>(filters, {outputs * rotations, inputs, size});
    for_each_index(Device{}, filters, outputs * inputs,
                   RotateFilter<Device, S, Index>{from.data(), data_of<S>(to), places.data(), inputs, size,
                                                  rotations, transpose});
    return to;
  });
}

template <class Device>
Tensor active_rotated_filter(Tensor filters, Tensor indices, bool transpose) {
  if (indices.scalar_type() == ScalarType::Int)
    return rotate_filters<Device, int32_t>(filters, indices, transpose);
  return rotate_filters<Device, int64_t>(filters, indices, transpose);
}

template <class Device, class Library>
void register_active_rotated_filter(Library& m) {
  m.impl("active_rotated_filter", TORCH_BOX(&active_rotated_filter<Device>));
}

}  // namespace mmrot
