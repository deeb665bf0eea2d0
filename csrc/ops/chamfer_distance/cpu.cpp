#include "common/parallel.h"
#include "common/simd.h"
#include "ops/chamfer_distance/chamfer_distance.h"

namespace mmrot::chamfer {
namespace {

constexpr int64_t kWorkPerTask = 1 << 14;

}  // namespace

template <class T>
void find_nearest(Cpu, const Tensor&, int64_t batch, const Search<T>& s) {
  using V = Vec<T>;
  const int64_t groups = ceil_div(s.n, kLanes<T>);
  parallel_ranges(batch * groups, ceil_div(kWorkPerTask, s.m + kLanes<T>), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t set = task / groups, start = task % groups * kLanes<T>, first = set * s.n + start;
      const int count = lesser<int64_t>(kLanes<T>, s.n - start);
      V x{}, y{};
      for (int l = 0; l < count; ++l) x[l] = s.from[2 * (first + l)], y[l] = s.from[2 * (first + l) + 1];
      const T* to = s.to + set * s.m * 2;
      Nearest<V, decltype(x < y)> nearest;
      for (int64_t j = 0; j < s.m; ++j) nearest.offer(x - to[2 * j], y - to[2 * j + 1], j);
      for (int l = 0; l < count; ++l) {
        s.distance[first + l] = nearest.distance[l];
        s.index[first + l] = nearest.index[l];
      }
    }
  });
}

template <class T>
void sum_gradients(Cpu, const Tensor&, int64_t batch, const Side<T>& own, const Side<T>& other) {
  const int64_t n = own.size, m = other.size;
  parallel_ranges(batch, ceil_div(kWorkPerTask, n + m + 1), [&](int64_t begin, int64_t end) {
    for (int64_t set = begin; set < end; ++set) {
      const T *p = own.points + set * n * 2, *q = other.points + set * m * 2;
      T* grad = own.grad_points + set * n * 2;
      std::fill_n(grad, 2 * n, T{});
      for (int64_t i = 0; i < n; ++i) {
        const int64_t j = own.index[set * n + i];
        if (0 <= j && j < m)
          add_distance_gradient(own.grad_distance[set * n + i], p + 2 * i, q + 2 * j, grad + 2 * i);
      }
      for (int64_t j = 0; j < m; ++j) {
        const int64_t i = other.index[set * m + j];
        if (0 <= i && i < n)
          add_distance_gradient(other.grad_distance[set * m + j], p + 2 * i, q + 2 * j, grad + 2 * i);
      }
    }
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_chamfer_distance<Cpu>(m); }

}  // namespace mmrot::chamfer
