#include "common/launch.cuh"
#include "ops/chamfer_distance/chamfer_distance.h"

namespace mmrot::chamfer {
namespace {

constexpr int kThreads = 128;

// A thread for each point. Neighbouring threads read the same candidate, so each load is a broadcast.
template <class T>
__global__ void search_kernel(int64_t batch, Search<T> s) {
  for (int64_t point : thread_tasks(batch * s.n)) {
    const T x = s.from[2 * point], y = s.from[2 * point + 1];
    const T* to = s.to + point / s.n * s.m * 2;
    Nearest<T, int32_t> nearest;
    for (int64_t j = 0; j < s.m; ++j) nearest.offer(x - to[2 * j], y - to[2 * j + 1], j);
    s.distance[point] = nearest.distance;
    s.index[point] = nearest.index;
  }
}

// Each point looks for those that chose it. That costs no more than the search, and needs no atomics.
template <class T>
__global__ void gradient_kernel(int64_t batch, Side<T> own, Side<T> other) {
  for (int64_t point : thread_tasks(batch * own.size)) {
    const int64_t i = point % own.size, first = point / own.size * other.size, nearest = own.index[point];
    const T *p = own.points + 2 * point, *q = other.points + 2 * first;
    T grad[2] = {};
    if (0 <= nearest && nearest < other.size)
      add_distance_gradient(own.grad_distance[point], p, q + 2 * nearest, grad);
    for (int64_t j = 0; j < other.size; ++j) {
      if (other.index[first + j] == i)
        add_distance_gradient(other.grad_distance[first + j], p, q + 2 * j, grad);
    }
    own.grad_points[2 * point] = grad[0];
    own.grad_points[2 * point + 1] = grad[1];
  }
}

}  // namespace

template <class T>
void find_nearest(Cuda, const Tensor& input, int64_t batch, const Search<T>& s) {
  launch(search_kernel<T>, input, ceil_div(batch * s.n, kThreads), kThreads, batch, s);
}

template <class T>
void sum_gradients(Cuda, const Tensor& input, int64_t batch, const Side<T>& own, const Side<T>& other) {
  launch(gradient_kernel<T>, input, ceil_div(batch * own.size, kThreads), kThreads, batch, own, other);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_chamfer_distance<Cuda>(m); }

}  // namespace mmrot::chamfer
