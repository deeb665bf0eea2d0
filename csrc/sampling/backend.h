// What each device supplies, so that an op's host code is written once, as a template on one of these.
// cpu.h and cuda.cuh define the members.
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

enum class Device { kCpu, kCuda };

// An op supplies `place`: place(i) is its patch i, and Place::kManySamples tells whether a cell usually has
// several samples.
template <Device>
struct Backend {
  // cells = the weighted sums of the maps' pixels. Both have one dtype.
  template <class T, class Place>
  static void gather(Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells);

  // The transpose of gather. With kAdd the maps must be of type T.
  template <class T, class Place>
  static void scatter(Sampling<T> sampling, const Place& place, const Features& cells, const Levels& maps,
                      Write write, bool deterministic);

  // The gradients of offsets and masks, given the cells'.
  template <class T, class Place>
  static void field_gradients(Sampling<T> sampling, const Place& place, const Levels& maps,
                              const Features& cells, FieldGradients<T> gradients);

  // Converts layout and dtype. Torch's own copy between layouts is many times slower on a CPU.
  static void copy(const Features& from, const Features& to);

  // Calls body(i) for i below count, on `like`'s device.
  template <class Body>
  static void for_each(const Tensor& like, int64_t count, const Body& body);
};

using Cpu = Backend<Device::kCpu>;
using Cuda = Backend<Device::kCuda>;

template <class T, class Place>
struct StorePatch {
  Place place;
  Patch<T>* patches;
  HOST_DEVICE void operator()(int64_t i) const { patches[i] = place(i); }
};

// Works out each patch's geometry, place(i), once. The result owns the memory of `sampling.patches`.
template <class B, class T, class Place>
Tensor place_patches(const Tensor& like, Sampling<T>& sampling, const Place& place) {
  Tensor memory = new_empty<uint8_t>(like, {sampling.count, sizeof(Patch<T>)});
  B::for_each(like, sampling.count, StorePatch<T, Place>{place, data_of<Patch<T>>(memory)});
  sampling.patches = data_of<Patch<T>>(memory);
  return memory;
}

// Owns the memory behind a Coordinates.
template <class T>
class CoordinateTensor {
 public:
  CoordinateTensor(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape,
                   const Tensor& like)
      : tensor_(tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor)) {
    check_shape(tensor, name, shape);
    check_same_device(tensor, name, like);
    STD_TORCH_CHECK(tensor.scalar_type() == dtype_of<T> || tensor.scalar_type() == like.scalar_type(), name,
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
             const Tensor& like) {
    if (tensor) dense_.emplace(*tensor, name, shape, like);
  }
  const T* data() const { return dense_ ? dense_->data() : nullptr; }

 private:
  std::optional<Dense<T>> dense_;
};

}  // namespace mmrot
