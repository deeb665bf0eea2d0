// Nearest neighbours between two batches of point sets.
#pragma once

#include "common/tensor.h"

namespace mmrot::chamfer {

// One direction: for each of the n points of a set in `from`, the nearest of the m points in `to`.
template <class T>
struct Search {
  const T *from, *to;
  int64_t n, m;
  T* distance;
  int32_t* index;
};

// V holds coordinates and I indices, as scalars or as vectors. A point at no finite distance is never taken.
template <class V, class I>
struct Nearest {
  V distance = V{} + INFINITY;
  I index = I{} - 1;

  HOST_DEVICE void offer(V dx, V dy, int32_t candidate) {
    const V squared = dx * dx + dy * dy;
    index = squared < distance ? I{} + candidate : index;
    distance = lesser(squared, distance);
  }
};

// What the backward pass knows about one of the two batches.
template <class T>
struct Side {
  const T* points;
  const int32_t* index;
  const T* grad_distance;
  int64_t size;
  T* grad_points;
};

// The gradient, at point p, of its weighted squared distance to point q.
template <class T>
HOST_DEVICE void add_distance_gradient(T weight, const T* p, const T* q, T* grad) {
  grad[0] += 2 * weight * (p[0] - q[0]);
  grad[1] += 2 * weight * (p[1] - q[1]);
}

template <class Device>
std::tuple<Tensor, Tensor, Tensor, Tensor> forward(Tensor xyz1, Tensor xyz2) {
  return dispatch_coordinates(xyz1, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> a(xyz1, "xyz1", {kAny, kAny, 2}, xyz1), b(xyz2, "xyz2", {a.size(0), kAny, 2}, xyz1);
    const int64_t batch = a.size(0), n = a.size(1), m = b.size(1);
    STD_TORCH_CHECK(greater(n, m) <= INT32_MAX, "a set has more points than an int32 can index");
    const Tensor dist1 = new_empty<T>(xyz1, {batch, n}), idx1 = new_empty<int32_t>(xyz1, {batch, n});
    const Tensor dist2 = new_empty<T>(xyz1, {batch, m}), idx2 = new_empty<int32_t>(xyz1, {batch, m});
    find_nearest(Device{}, xyz1, batch,
                 Search<T>{a.data(), b.data(), n, m, data_of<T>(dist1), data_of<int32_t>(idx1)});
    find_nearest(Device{}, xyz1, batch,
                 Search<T>{b.data(), a.data(), m, n, data_of<T>(dist2), data_of<int32_t>(idx2)});
    return std::tuple{dist1, dist2, idx1, idx2};
  });
}

template <class Device>
std::tuple<Tensor, Tensor> backward(Tensor grad_dist1, Tensor grad_dist2, Tensor xyz1, Tensor xyz2,
                                    Tensor idx1, Tensor idx2) {
  return dispatch_coordinates(xyz1, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> a(xyz1, "xyz1", {kAny, kAny, 2}, xyz1), b(xyz2, "xyz2", {a.size(0), kAny, 2}, xyz1);
    const int64_t batch = a.size(0), n = a.size(1), m = b.size(1);
    const Dense<T> g1(grad_dist1, "grad_dist1", {batch, n}, xyz1),
        g2(grad_dist2, "grad_dist2", {batch, m}, xyz1);
    const Dense<int32_t> i1(idx1, "idx1", {batch, n}, xyz1), i2(idx2, "idx2", {batch, m}, xyz1);
    const Tensor grad1 = new_empty<T>(xyz1, {batch, n, 2}), grad2 = new_empty<T>(xyz1, {batch, m, 2});
    const Side<T> first{a.data(), i1.data(), g1.data(), n, data_of<T>(grad1)};
    const Side<T> second{b.data(), i2.data(), g2.data(), m, data_of<T>(grad2)};
    sum_gradients(Device{}, xyz1, batch, first, second);
    sum_gradients(Device{}, xyz1, batch, second, first);
    return std::tuple{grad1, grad2};
  });
}

template <class Device, class Library>
void register_chamfer_distance(Library& m) {
  m.impl("chamfer_distance", TORCH_BOX(&forward<Device>));
  m.impl("chamfer_distance_backward", TORCH_BOX(&backward<Device>));
}

}  // namespace mmrot::chamfer
