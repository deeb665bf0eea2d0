#include <array>

#include "box_giou/box_giou.h"
#include "boxes/aligned_cpu.h"

namespace mmrot {
namespace {

constexpr int64_t kPairsPerTask = 16384;

template <class T>
using Pack = BoxPack<GiouMeasure, T>;

template <class T>
std::vector<Pack<T>> packed(const T* rows, int64_t count) {
  std::vector<Pack<T>> packs;
  packs.reserve(ceil_div(count, kLanes<T>));
  for (int64_t at = 0; at < count; at += kLanes<T>) {
    packs.emplace_back(rows + at * 4, std::min<int64_t>(kLanes<T>, count - at));
  }
  return packs;
}

template <class T>
HOST_DEVICE std::array<Vec<T>, 4> repeated(const T* row) {
  return {splat(row[0]), splat(row[1]), splat(row[2]), splat(row[3])};
}

template <class T>
Tensor all_pairs(const GiouMeasure& measure, const Tensor& boxes1, const Tensor& boxes2) {
  const GiouTable<T> table(boxes1, boxes2);
  const int64_t columns = table.columns;
  Tensor result = new_empty<T>(boxes1, {table.rows, columns});
  T* out = data_of<T>(result);
  const T* rows = table.first.data();
  const auto packs = packed(table.second.data(), columns);
  parallel_ranges(table.rows, 1 + kPairsPerTask / (columns + 1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto own = repeated(rows + i * 4);
      for (int64_t j = 0; j < columns; j += kLanes<T>) {
        const Vec<T> values = measure.value(own.data(), packs[j / kLanes<T>].fields);
        store_lanes(out + i * columns + j, values, columns - j);
      }
    }
  });
  return result;
}

// Each task owns a vector of one list's boxes and sums over the other list, so no sum is shared.
template <class T>
void sum_slopes(const GiouMeasure& measure, bool is_first, const GiouTable<T>& table, const T* grads,
                T* out) {
  using V = Vec<T>;
  const T* own = (is_first ? table.first : table.second).data();
  const T* others = (is_first ? table.second : table.first).data();
  const int64_t count = is_first ? table.rows : table.columns, terms = is_first ? table.columns : table.rows;
  parallel_ranges(count, kLanes<T> * (1 + kPairsPerTask / kLanes<T> / (terms + 1)),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t at = begin; at < end; at += kLanes<T>) {
                      const int lanes = std::min<int64_t>(kLanes<T>, end - at);
                      const Pack<T> pack(own + at * 4, lanes);
                      V sums[4] = {};
                      for (int64_t k = 0; k < terms; ++k) {
                        V slopes[4], factors{};
                        for (int i = 0; is_first && i < lanes; ++i) factors[i] = grads[(at + i) * terms + k];
                        if (!is_first) factors = Pack<T>::gather(grads + k * count + at, lanes);
                        measure.slope(pack.fields, repeated(others + k * 4).data(), is_first, slopes);
                        for (int c = 0; c < 4; ++c) sums[c] += finite_or(slopes[c], V{}) * factors;
                      }
                      Pack<T>::write(sums, lanes, out + at * 4);
                    }
                  });
}

Tensor box_giou(Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_cpu(measure, boxes1, boxes2, {});
  return dispatch_coordinates(boxes1,
                              [&](auto zero) { return all_pairs<decltype(zero)>(measure, boxes1, boxes2); });
}

Gradients box_giou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned,
                            bool for_first, bool for_second) {
  const GiouMeasure measure{centred, iof, 0};
  if (aligned) return aligned_backward_cpu(measure, grad, boxes1, boxes2, {}, for_first, for_second);
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const GiouTable<T> table(boxes1, boxes2);
    const Dense<T> grads(grad, "grad", {table.rows, table.columns}, boxes1);
    Gradients result = new_gradients<T>(boxes1, boxes2, for_first, for_second);
    if (for_first) sum_slopes(measure, true, table, grads.data(), data_of<T>(std::get<0>(result)));
    if (for_second) sum_slopes(measure, false, table, grads.data(), data_of<T>(std::get<1>(result)));
    return result;
  });
}

Tensor loss(Tensor pred, Tensor target, std::optional<Tensor> weight, double eps, double scale,
            int64_t reduction) {
  return aligned_cpu(GiouMeasure{false, false, eps}, pred, target, Objective::loss(weight, scale, reduction));
}

Gradients loss_backward(Tensor grad, Tensor pred, Tensor target, std::optional<Tensor> weight, double eps,
                        double scale, int64_t reduction, bool for_pred, bool for_target) {
  return aligned_backward_cpu(GiouMeasure{false, false, eps}, grad, pred, target,
                              Objective::loss(weight, scale, reduction), for_pred, for_target);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) {
  m.impl("box_giou", TORCH_BOX(&box_giou));
  m.impl("box_giou_backward", TORCH_BOX(&box_giou_backward));
  m.impl("giou_loss", TORCH_BOX(&loss));
  m.impl("giou_loss_backward", TORCH_BOX(&loss_backward));
}

}  // namespace mmrot
