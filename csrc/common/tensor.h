// Tensors across the stable ABI: checked access, allocation and dtype dispatch.
//
// The Python functions explain bad arguments to users. The checks here only keep a direct call of
// torch.ops.mmrot_ops.* from touching memory that it does not own.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <initializer_list>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "common/buffer.h"
#include "common/device.h"
#include "common/math.h"

namespace mmrot {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;
using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::vector<int64_t>;

// The type in which values stored as S are summed.
template <class S>
using Sum = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class T>
constexpr ScalarType dtype_of = torch::headeronly::CppTypeToScalarType<T>::value;

constexpr int64_t kAny = -1;

inline void check_shape(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape) {
  bool fits = tensor.dim() == int64_t(shape.size());
  int64_t dim = 0;
  for (int64_t size : shape) {
    fits = fits && (size == kAny || size == tensor.size(dim));
    ++dim;
  }
  STD_TORCH_CHECK(fits, name, " has the wrong shape");
}

inline void check_same_device(const Tensor& tensor, const char* name, const Tensor& other) {
  STD_TORCH_CHECK(tensor.device() == other.device(), name, " is on another device than the other arguments");
}

// A dense, row-major view of an argument on `input`'s device. It copies only if the strides demand it.
template <class T>
class Dense {
 public:
  Dense(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape, const Tensor& input)
      : tensor_(tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor)) {
    check_shape(tensor, name, shape);
    check_same_device(tensor, name, input);
    STD_TORCH_CHECK(tensor.scalar_type() == dtype_of<T>, name, " has the wrong dtype");
  }
  const T* data() const { return static_cast<const T*>(tensor_.const_data_ptr()); }
  int64_t size(int64_t dim) const { return tensor_.size(dim); }

 private:
  Tensor tensor_;
};

template <class T>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

// Faulting a large output in by 4 KiB pages costs more than computing it. NumPy asks for the same.
inline void prefer_huge_pages(const Tensor& tensor) {
  const size_t bytes = tensor.numel() * tensor.element_size();
  if (tensor.is_cpu() && bytes >= 2 * kHugePage) prefer_huge_pages(tensor.data_ptr(), bytes);
}

// An uninitialised tensor on `input`'s device.
template <class T>
Tensor new_empty(const Tensor& input, const Shape& shape) {
  Tensor tensor = torch::stable::new_empty(input, shape, dtype_of<T>);
  prefer_huge_pages(tensor);
  return tensor;
}

template <class T>
Tensor new_zeros(const Tensor& input, const Shape& shape) {
  Tensor tensor = new_empty<T>(input, shape);
  return torch::stable::zero_(tensor);
}

// Calls body(T{}) with the tensor's type. Coordinates arrive as float32 or float64 only.
template <class Body>
auto dispatch_coordinates(const Tensor& tensor, Body&& body) {
  if (tensor.scalar_type() == ScalarType::Double) return body(double{});
  STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float, "expected a float32 or float64 tensor");
  return body(float{});
}

// Features may be float16 and bfloat16 too.
template <class Body>
auto dispatch_features(const Tensor& tensor, Body&& body) {
  if (tensor.scalar_type() == ScalarType::Half) return body(Half{});
  if (tensor.scalar_type() == ScalarType::BFloat16) return body(BFloat16{});
  return dispatch_coordinates(tensor, body);
}

}  // namespace mmrot
