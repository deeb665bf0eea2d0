#include "box_giou/box_giou.h"
#include "boxes/aligned_cuda.cuh"

namespace mmrot {
namespace {

constexpr int kThreads = 256, kTileRows = 16;

// A block takes kTileRows rows from shared memory and a column for each thread, so its stores coalesce.
template <class T>
__global__ void __launch_bounds__(kThreads)
    pair_values(GiouMeasure measure, const T* first, int64_t rows, const T* second, int64_t columns, T* out) {
  __shared__ T tile[kTileRows * 4];
  const int64_t tiles_across = ceil_div(columns, kThreads);
  for (int64_t task : block_tasks(ceil_div(rows, kTileRows) * tiles_across)) {
    const int64_t top = task / tiles_across * kTileRows, j = task % tiles_across * kThreads + threadIdx.x;
    const int height = lesser<int64_t>(kTileRows, rows - top);
    if (int(threadIdx.x) < height * 4) tile[threadIdx.x] = first[top * 4 + threadIdx.x];
    __syncthreads();
    if (j < columns) {
      T own[4];
      GiouMeasure::read(second + j * 4, own, 1);
      for (int k = 0; k < height; ++k) out[(top + k) * columns + j] = measure.value(tile + k * 4, own);
    }
    __syncthreads();
  }
}

// A block owns a box of one list and sums over the other list, so there are no atomics.
template <class T>
__global__ void __launch_bounds__(kThreads)
    pair_slopes(GiouMeasure measure, bool is_first, const T* own, int64_t count, const T* others,
                int64_t terms, const T* grads, T* out) {
  __shared__ T partial[kThreads / kWarp];
  for (int64_t i : block_tasks(count)) {
    T sums[4] = {};
    for (int64_t k = threadIdx.x; k < terms; k += blockDim.x) {
      const PairFields<GiouMeasure, T> pair(own + i * 4, others + k * 4);
      const T factor = grads[is_first ? i * terms + k : k * count + i];
      T slopes[4];
      measure.slope(pair.first, pair.second, is_first, slopes);
      for (int c = 0; c < 4; ++c) sums[c] += finite_or(slopes[c], T(0)) * factor;
    }
    for (int c = 0; c < 4; ++c) {
      const T sum = block_sum(sums[c], partial);
      if (threadIdx.x == 0) out[i * 4 + c] = sum;
    }
  }
}

template <class T>
Tensor all_pairs(const GiouMeasure& measure, const Tensor& boxes1, const Tensor& boxes2) {
  const GiouTable<T> table(boxes1, boxes2);
  Tensor result = new_empty<T>(boxes1, {table.rows, table.columns});
  launch(pair_values<T>, boxes1, ceil_div(table.rows, kTileRows) * ceil_div(table.columns, kThreads),
         kThreads, measure, table.first.data(), table.rows, table.second.data(), table.columns,
         data_of<T>(result));
  return result;
}

template <class T>
void sum_slopes(const GiouMeasure& measure, bool is_first, const GiouTable<T>& table, const T* grads,
                const Tensor& out) {
  const Dense<T>&own = is_first ? table.first : table.second, &others = is_first ? table.second : table.first;
  const int threads = others.size(0) > 4 * kThreads ? kThreads : kWarp;
  launch(pair_slopes<T>, out, own.size(0), threads, measure, is_first, own.data(), own.size(0), others.data(),
         others.size(0), grads, data_of<T>(out));
}

Tensor box_giou(Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_cuda(measure, boxes1, boxes2, {});
  return dispatch_coordinates(boxes1,
                              [&](auto zero) { return all_pairs<decltype(zero)>(measure, boxes1, boxes2); });
}

Gradients box_giou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned,
                            bool for_first, bool for_second) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_backward_cuda(measure, grad, boxes1, boxes2, {}, for_first, for_second);
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const GiouTable<T> table(boxes1, boxes2);
    const Dense<T> grads(grad, "grad", {table.rows, table.columns}, boxes1);
    Gradients result = new_gradients<T>(boxes1, boxes2, for_first, for_second);
    if (for_first) sum_slopes(measure, true, table, grads.data(), std::get<0>(result));
    if (for_second) sum_slopes(measure, false, table, grads.data(), std::get<1>(result));
    return result;
  });
}

Tensor loss(Tensor pred, Tensor target, std::optional<Tensor> weight, double eps, double scale,
            int64_t reduction) {
  return aligned_cuda(GiouMeasure{false, false, eps}, pred, target,
                      Objective::loss(weight, scale, reduction));
}

Gradients loss_backward(Tensor grad, Tensor pred, Tensor target, std::optional<Tensor> weight, double eps,
                        double scale, int64_t reduction, bool for_pred, bool for_target) {
  return aligned_backward_cuda(GiouMeasure{false, false, eps}, grad, pred, target,
                               Objective::loss(weight, scale, reduction), for_pred, for_target);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) {
  m.impl("box_giou", TORCH_BOX(&box_giou));
  m.impl("box_giou_backward", TORCH_BOX(&box_giou_backward));
  m.impl("giou_loss", TORCH_BOX(&loss));
  m.impl("giou_loss_backward", TORCH_BOX(&loss_backward));
}

}  // namespace mmrot
