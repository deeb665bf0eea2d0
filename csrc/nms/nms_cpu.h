// NMS on the CPU. Each survivor searches a tree for its neighbours, and removes those that it suppresses.
#pragma once

#include <numeric>

#include "boxes/figure_tree.h"
#include "nms/nms.h"

namespace mmrot {

// Indices by falling score, as torch's stable sort gives them: NaN first, and ties in input order.
inline std::vector<int32_t> by_falling_score(const Tensor& scores) {
  return dispatch_coordinates(scores, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> dense(scores, "scores", {kAny}, scores);
    const T* score = dense.data();
    std::vector<int32_t> order(dense.size(0));
    if constexpr (std::is_same_v<T, float>) {
      std::vector<Keyed> items(order.size());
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

// Marks in `dropped` which of the rows `order[0 … count)`, best first, are suppressed.
template <template <class> class Figure, class T>
void suppress(const T* rows, const int32_t* order, int64_t count, T threshold, uint8_t* dropped) {
  constexpr int kWidth = kLanes<T>;
  FigureTree<Figure, T> tree(count,
                             [&](int64_t i) { return rows + int64_t(order[i]) * Figure<T>::kColumns; });
  std::vector<int32_t> slots(count, -1);
  for (int64_t slot = 0; slot < tree.slots(); ++slot) slots[tree.item(slot)] = slot;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t slot = slots[i];
    if (slot < 0) continue;
    if (!tree.holds(slot)) {
      dropped[order[i]] = true;
      continue;
    }
    tree.remove(slot / kWidth, 1u << slot % kWidth);
    const auto survivor = in_every_lane(tree.figure(slot));
    tree.search(tree.bounds(slot), [&](int64_t leaf, unsigned lanes) {
      tree.remove(leaf, lanes & lane_bits(survivor.exceeds(tree.leaf(leaf), splat(threshold))));
    });
  }
}

// Labels do not interact, so each is a task of its own.
template <template <class> class Figure, class T>
void suppress_by_label(const T* rows, std::vector<int32_t> order, const int64_t* labels, T threshold,
                       uint8_t* dropped) {
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return labels[a] < labels[b]; });
  std::vector<int64_t> starts;
  for (size_t i = 0; i < order.size(); ++i) {
    if (i == 0 || labels[order[i]] != labels[order[i - 1]]) starts.push_back(i);
  }
  const int64_t groups = starts.size();
  starts.push_back(order.size());
  parallel_ranges(groups, order.size() < 1024 ? 1024 : 1, [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      suppress<Figure>(rows, order.data() + starts[g], starts[g + 1] - starts[g], threshold, dropped);
    }
  });
}

// The kernel of an op (Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold) -> Tensor kept.
template <template <class> class Figure>
Tensor nms_cpu(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold) {
  return dispatch_coordinates(boxes, [&](auto zero) {
    const NmsArguments<Figure, decltype(zero)> in(boxes, scores, labels, iou_threshold);
    const std::vector<int32_t> order = by_falling_score(scores);
    std::vector<uint8_t> dropped(in.count);
    if (in.labels) {
      suppress_by_label<Figure>(in.shapes.data(), order, in.labels->data(), in.threshold, dropped.data());
    } else {
      suppress<Figure>(in.shapes.data(), order.data(), in.count, in.threshold, dropped.data());
    }
    Tensor kept = new_empty<int64_t>(boxes, {std::count(dropped.begin(), dropped.end(), 0)});
    std::copy_if(order.begin(), order.end(), data_of<int64_t>(kept), [&](int32_t i) { return !dropped[i]; });
    return kept;
  });
}

}  // namespace mmrot
