#include "ops/nms/nms.h"
#include "ops/nms/suppressor.h"

namespace mmrot {
namespace {

// Indices by falling score, as torch's stable sort gives them: NaN first, and ties in input order.
Buffer<int32_t> by_falling_score(const Tensor& scores) {
  return dispatch_coordinates(scores, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> dense(scores, "scores", {kAny}, scores);
    const T* score = dense.data();
    Buffer<int32_t> order(dense.size(0));
    if constexpr (std::is_same_v<T, float>) {
      Buffer<Keyed> items(order.size());
      for (uint32_t i = 0; i < items.size(); ++i) items[i] = {~sort_key(score[i]), i};
      radix_sort(items);
      for (size_t i = 0; i < items.size(); ++i) order[i] = items[i].index;
    } else {
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) {
        return score[a] > score[b] || (std::isnan(score[a]) && !std::isnan(score[b]));
      });
    }
    return order;
  });
}

}  // namespace

template <template <class> class Box, class T>
Tensor suppress(Cpu, const NmsArguments<Box, T>& in, const Tensor& scores) {
  const T* rows = in.rows.data();
  const auto row = [&](int64_t i) { return rows + i * Box<T>::kColumns; };
  Buffer<int32_t> order = by_falling_score(scores);
  const int64_t count =
      in.labels ? suppress_by_label<Box>(rows, in.labels->data(), order, in.threshold)
                : Suppressor(BoxTree<Box, T>(in.count, row), in.threshold).run(order.data(), in.count);
  Tensor kept = new_empty<int64_t>(scores, {count});
  std::copy_n(order.begin(), count, data_of<int64_t>(kept));
  return kept;
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_nms<Cpu>(m); }

}  // namespace mmrot
