// What the sampling ops call. cpu.h and cuda.cuh each overload these on their device (see common/device.h):
//
//   gather(device, sampling, place, maps, cells)
//       cells = the weighted sums of the maps' pixels. Both have one dtype.
//   gather_maxima(device, sampling, maps, cells, argmax)
//       cells = their largest samples, and argmax (patches, channels, cells, 2) = where those lie.
//       It takes one group, and the patches from `sampling.patches`.
//   scatter(device, sampling, place, cells, maps, write, deterministic)
//       its transpose. With Write::kAdd the maps must be of the type in which they are summed.
//   field_gradients(device, sampling, place, maps, cells, gradients)
//       the gradients of offsets and masks, given the cells'.
//   copy_features(device, from, to, pairs)
//       converts layout and dtype. Torch's own copy between layouts is many times slower on a CPU.
//
// An op supplies `place`: place(i) is its patch i, and Place::kManySamples tells whether a cell usually has
// several samples.
#pragma once

#include "sampling/planes.h"
#include "sampling/sampling.h"

namespace mmrot {

// Where the gradients of Sampling::offset and Sampling::mask go. Either may be null.
template <class T>
struct FieldGradients {
  T *offset, *mask;
};

enum class Write { kReplace, kAdd };
enum class Pairs { kKeep, kSwap };  // of channels: 0 and 1, 2 and 3, and so on

template <class T, class Place>
struct StorePatch {
  Place place;
  Patch<T>* patches;
  HOST_DEVICE void operator()(int64_t i) const { patches[i] = place(i); }
};

// Works out each patch's geometry, place(i), once. The result owns the memory of `sampling.patches`.
template <class Device, class T, class Place>
Tensor place_patches(Device device, const Tensor& input, Sampling<T>& sampling, const Place& place) {
  Tensor memory = new_empty<uint8_t>(input, {sampling.count, sizeof(Patch<T>)});
  for_each_index(device, input, sampling.count, StorePatch<T, Place>{place, data_of<Patch<T>>(memory)});
  sampling.patches = data_of<Patch<T>>(memory);
  return memory;
}

// Owns the memory behind a Coordinates.
template <class T>
class CoordinateTensor {
 public:
  CoordinateTensor(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape,
                   const Tensor& input)
      : tensor_(tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor)) {
    check_shape(tensor, name, shape);
    check_same_device(tensor, name, input);
    STD_TORCH_CHECK(tensor.scalar_type() == dtype_of<T> || tensor.scalar_type() == input.scalar_type(), name,
                    " has the wrong dtype");
  }
  Coordinates<T> view() const { return {tensor_.const_data_ptr(), tensor_.scalar_type()}; }

 private:
  Tensor tensor_;
};

// An argument that may be absent, in which case data() is null.
template <class T>
class MaybeDense {
 public:
  MaybeDense(const std::optional<Tensor>& tensor, const char* name, std::initializer_list<int64_t> shape,
             const Tensor& input) {
    if (tensor) dense_.emplace(*tensor, name, shape, input);
  }
  const T* data() const { return dense_ ? dense_->data() : nullptr; }

 private:
  std::optional<Dense<T>> dense_;
};

}  // namespace mmrot
