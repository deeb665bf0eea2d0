// Feature tensors as the sampling kernels see them: (images, channels, height, width), dense in one of
// two layouts. The cells' side has the same form, with a RoI for an image and its bins for pixels.
#pragma once

#include <algorithm>
#include <climits>

#include "common/tensor.h"

namespace mmrot {

constexpr int kMaxLevels = 8;

struct Planes {
  void* data;
  ScalarType dtype;
  int images, channels, height, width;
  bool interleaved;  // channels-last

  HOST_DEVICE int pixels() const { return height * width; }
  HOST_DEVICE int64_t positions() const { return int64_t(images) * pixels(); }
  HOST_DEVICE int64_t pixel_stride() const { return interleaved ? channels : 1; }
  HOST_DEVICE int64_t channel_stride() const { return interleaved ? 1 : pixels(); }

  template <class S>
  HOST_DEVICE S* at(int64_t image, int64_t channel) const {
    return static_cast<S*>(data) + image * channels * pixels() + channel * channel_stride();
  }
  // `position` counts pixels through all the images.
  template <class S>
  HOST_DEVICE S* at_position(int position, int64_t channel) const {
    const int image = position / pixels();
    return at<S>(image, channel) + (position - image * pixels()) * pixel_stride();
  }
};

struct Pyramid {
  Planes level[kMaxLevels];
  int levels;
};

// Owns the memory behind a Planes.
class Features {
 public:
  // Copies only if the tensor is dense in neither layout.
  explicit Features(const Tensor& tensor) : tensor_(tensor) {
    check_shape(tensor, "a feature map", {kAny, kAny, kAny, kAny});
    const bool interleaved = !tensor.is_contiguous() && tensor.stride(1) == 1;
    if (!tensor.is_contiguous()) {
      using torch::headeronly::MemoryFormat;
      tensor_ = torch::stable::contiguous(
          tensor, interleaved ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous);
    }
    describe(interleaved);
  }

  // Uninitialised, on `input`'s device.
  Features(const Tensor& input, ScalarType dtype, const Shape& shape, bool interleaved) {
    STD_TORCH_CHECK(shape.size() == 4, "a feature map has four dimensions");
    using torch::headeronly::MemoryFormat;
    tensor_ = torch::stable::empty(shape, dtype, std::nullopt, input.device(), std::nullopt,
                                   interleaved ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous);
    prefer_huge_pages(tensor_);
    describe(interleaved);
  }

  const Tensor& tensor() const { return tensor_; }
  const Planes& planes() const { return planes_; }
  Shape shape() const { return {planes_.images, planes_.channels, planes_.height, planes_.width}; }
  Features empty_like(ScalarType dtype, bool interleaved) const {
    return {tensor_, dtype, shape(), interleaved};
  }
  Features& zero() {
    torch::stable::zero_(tensor_);
    return *this;
  }

 private:
  void describe(bool interleaved) {
    const auto size = tensor_.sizes();
    STD_TORCH_CHECK(double(greater<int64_t>(size[0], 1)) * size[2] * size[3] < INT_MAX &&
                        *std::max_element(size.begin(), size.end()) < INT_MAX,
                    "one call takes fewer than 2^31 pixels, or RoI bins, counted over the batch");
    planes_ = {tensor_.data_ptr(), tensor_.scalar_type(), int(size[0]), int(size[1]),
               int(size[2]),       int(size[3]),          interleaved};
  }

  Tensor tensor_;
  Planes planes_;
};

using Levels = std::vector<Features>;

inline Pyramid pyramid_of(const Levels& levels) {
  Pyramid pyramid{};
  for (const Features& level : levels) pyramid.level[pyramid.levels++] = level.planes();
  return pyramid;
}

// Calls body(S{}) with the type that `dtype` names, one of those that are summed in T.
template <class T, class Body>
HOST_DEVICE void with_storage_for(ScalarType dtype, Body&& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == ScalarType::BFloat16) return body(BFloat16{});
    if (dtype == ScalarType::Half) return body(Half{});
  }
  body(T{});
}

// Boxes or offsets, read as T. Taking them in half precision too spares a launch that would convert them.
template <class T>
struct Coordinates {
  const void* data = nullptr;
  ScalarType dtype = dtype_of<T>;

  HOST_DEVICE explicit operator bool() const { return data; }
  HOST_DEVICE T operator[](int64_t i) const {
    T value;
    with_storage_for<T>(dtype,
                        [&](auto s) INLINE_LAMBDA { value = T(static_cast<const decltype(s)*>(data)[i]); });
    return value;
  }
};

// Calls body(T{}) with the type in which `features` are summed.
template <class Body>
auto dispatch_sums(const Tensor& features, Body&& body) {
  return dispatch_features(features, [&](auto stored) { return body(Sum<decltype(stored)>{}); });
}

// Calls body(S{}) with the type in which `features` are stored. It is with_storage_for, for host code.
template <class T, class Body>
void dispatch_storage(const Features& features, const Body& body) {
  dispatch_features(features.tensor(), [&](auto s) {
    if constexpr (std::is_same_v<Sum<decltype(s)>, T>) body(s);
  });
}

}  // namespace mmrot
