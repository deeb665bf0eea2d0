// NMS on the CPU. Each survivor searches a tree for its neighbours, and removes those that it suppresses.
#pragma once

#include <numeric>

#include "boxes/figure_tree.h"
#include "nms/nms.h"

namespace mmrot {

// Indices by falling score, as torch's stable sort gives them: NaN first, and ties in input order.
inline Buffer<int32_t> by_falling_score(const Tensor& scores) {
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

template <template <class> class Figure, class T>
void remove_with_rivals(FigureTree<Figure, T>& tree, int64_t slot, T threshold) {
  tree.remove(slot / kLanes<T>, 1u << slot % kLanes<T>);
  const auto survivor = in_every_lane(tree.figure(slot));
  tree.search(tree.bounds(slot), [&](int64_t leaf, unsigned lanes) {
    tree.remove(leaf, lanes & lane_bits(survivor.exceeds(tree.leaf(leaf), splat(threshold))));
  });
}

// Removes from the tree's items `order[0 … count)`, best first, those that are suppressed. Returns how many
// remain, which keep their order at the front.
template <template <class> class Figure, class T>
int64_t suppress(FigureTree<Figure, T>&& tree, int32_t* order, int64_t count, T threshold) {
  constexpr int kBatch = 1024;
  Buffer<int32_t> slot_of_item(count, -1), slots(count);
  for (int64_t slot = 0; slot < tree.slots(); ++slot) slot_of_item[tree.item(slot)] = slot;
  for (int64_t i = 0; i < count; ++i) slots[i] = slot_of_item[order[i]];
  int64_t kept = 0;
  for (int64_t start = 0; start < count; start += kBatch) {
    // Most boxes are gone before their turn. Sifting a batch needs no branch, and tells what to prefetch.
    int32_t waiting[kBatch];
    int size = 0;
    for (int64_t i = start; i < std::min(count, start + kBatch); ++i) {
      waiting[size] = i;
      size += slots[i] < 0 || tree.holds(slots[i]);
    }
    for (int k = 0; k < size; ++k) {
      if (tree.outgrows_cache()) {
        if (k + 4 < size && slots[waiting[k + 4]] >= 0) tree.prefetch_bounds(slots[waiting[k + 4]]);
        if (k + 2 < size && slots[waiting[k + 2]] >= 0) tree.prefetch_neighbours(slots[waiting[k + 2]]);
      }
      const int64_t slot = slots[waiting[k]];
      if (slot >= 0 && !tree.holds(slot)) continue;
      order[kept++] = order[waiting[k]];
      if (slot >= 0) remove_with_rivals(tree, slot, threshold);
    }
  }
  return kept;
}

// The same for rows with labels. Labels do not interact, so each is a task with a tree of its own.
template <template <class> class Figure, class T>
int64_t suppress_by_label(const T* rows, const int64_t* labels, Buffer<int32_t>& order, T threshold) {
  const int64_t count = order.size();
  Buffer<Keyed> grouped(count);  // the indices are ranks in `order`
  for (uint32_t rank = 0; rank < count; ++rank) grouped[rank] = {uint32_t(labels[order[rank]]), rank};
  const auto label = [&](Keyed item) { return labels[order[item.index]]; };
  if (std::all_of(labels, labels + count, [](int64_t value) { return value == int32_t(value); })) {
    radix_sort(grouped);
  } else {
    std::stable_sort(grouped.begin(), grouped.end(), [&](Keyed a, Keyed b) { return label(a) < label(b); });
  }
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || label(grouped[i]) != label(grouped[i - 1])) starts.push_back(i);
  }
  const int64_t groups = starts.size();
  starts.push_back(count);

  std::vector<uint8_t> survives(count);  // by rank
  parallel_ranges(groups, count < 1024 ? 1024 : 1, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const Keyed* members = &grouped[starts[group]];
      Buffer<int32_t> items(starts[group + 1] - starts[group]);
      std::iota(items.begin(), items.end(), 0);
      const auto row = [&](int64_t i) {
        return rows + int64_t(order[members[i].index]) * Figure<T>::kColumns;
      };
      items.resize(suppress(FigureTree<Figure, T>(items.size(), row), items.data(), items.size(), threshold));
      for (int32_t item : items) survives[members[item].index] = true;
    }
  });
  int64_t kept = 0;
  for (int64_t rank = 0; rank < count; ++rank) {
    order[kept] = order[rank];
    kept += survives[rank];
  }
  return kept;
}

// The kernel of an op (Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold) -> Tensor kept.
template <template <class> class Figure>
Tensor nms_cpu(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold) {
  return dispatch_coordinates(boxes, [&](auto zero) {
    using T = decltype(zero);
    const NmsArguments<Figure, T> in(boxes, scores, labels, iou_threshold);
    const T* rows = in.shapes.data();
    const auto row = [&](int64_t i) { return rows + i * Figure<T>::kColumns; };
    Buffer<int32_t> order = by_falling_score(scores);
    const int64_t count =
        in.labels ? suppress_by_label<Figure>(rows, in.labels->data(), order, in.threshold)
                  : suppress(FigureTree<Figure, T>(in.count, row), order.data(), in.count, in.threshold);
    Tensor kept = new_empty<int64_t>(boxes, {count});
    std::copy_n(order.begin(), count, data_of<int64_t>(kept));
    return kept;
  });
}

}  // namespace mmrot
