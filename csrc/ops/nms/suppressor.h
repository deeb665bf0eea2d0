// NMS on the CPU. Each survivor searches a tree for its neighbours, and removes those that it suppresses.
#pragma once

#include <numeric>

#include "geometry/box_tree.h"

namespace mmrot {

// Makes the greedy choice on a tree, a batch of turns at a time.
template <template <class> class Box, class T>
class Suppressor {
 public:
  Suppressor(BoxTree<Box, T> tree, T threshold) : tree_(std::move(tree)), threshold_(threshold) {}

  // Removes from the tree's items `order[0 … count)`, best first, those that are suppressed. Returns how
  // many remain, which keep their order at the front.
  int64_t run(int32_t* order, int64_t count) {
    Buffer<int32_t> slots(count, -1);
    for (int64_t slot = 0; slot < tree_.slots(); ++slot) slots[tree_.item(slot)] = slot;
    // Small enough that few boxes of a batch suppress each other.
    const int64_t batch = std::max<int64_t>(count / 128, 64);
    int64_t kept = 0;
    bool mostly_survive = false;
    for (int64_t start = 0; start < count; start += batch) {
      // Most boxes are gone before their turn.
      turns_.resize(batch);
      int64_t size = 0;
      for (int64_t i = start; i < std::min(count, start + batch); ++i) {
        turns_[size] = {order[i], slots[order[i]], nullptr, nullptr};
        size += turns_[size].slot < 0 || tree_.holds(turns_[size].slot);
      }
      turns_.resize(size);
      if (mostly_survive && size >= 2 * kTurnsPerTask) search_ahead();
      const int64_t before = kept;
      for (const Turn& turn : turns_) {
        if (take_turn(turn)) order[kept++] = turn.item;
      }
      mostly_survive = 4 * (kept - before) >= 3 * size;
    }
    return kept;
  }

 private:
  static constexpr int kWidth = kLanes<T>, kTurnsPerTask = 64, kSuppressedPerTask = 16 * kTurnsPerTask;

  struct Suppressed {  // boxes of one leaf
    uint32_t leaf, lanes;
  };
  struct Turn {
    int32_t item, slot;             // no slot (-1) for a box that overlaps nothing
    const Suppressed *begin, *end;  // null unless they were searched ahead
  };

  // The box itself may be among those found, which does no harm once it is kept.
  template <class Found>
  void search(int64_t slot, const Found& found) const {
    const auto survivor = in_every_lane(tree_.box(slot));
    tree_.search(tree_.bounds(slot), [&](int64_t leaf, unsigned lanes) {
      lanes &= lane_bits(survivor.exceeds(tree_.leaf(leaf), splat(threshold_)));
      if (lanes) found(Suppressed{uint32_t(leaf), lanes});
    });
  }

  // Threads find what each box would suppress if it survived. A task that runs out of room leaves the rest
  // to `take_turn`.
  void search_ahead() {
    suppressed_.resize(ceil_div(turns_.size(), kTurnsPerTask) * kSuppressedPerTask);
    parallel_ranges(turns_.size(), kTurnsPerTask, [&](int64_t begin, int64_t end) {
      Suppressed* found = &suppressed_[begin / kTurnsPerTask * kSuppressedPerTask];
      int64_t used = 0;
      for (int64_t k = begin; k < end; ++k) {
        if (k + 4 < end && turns_[k + 4].slot >= 0) tree_.prefetch_bounds(turns_[k + 4].slot);
        if (k + 2 < end && turns_[k + 2].slot >= 0) tree_.prefetch_neighbours(turns_[k + 2].slot);
        if (turns_[k].slot < 0) continue;
        const int64_t first = used;
        search(turns_[k].slot, [&](Suppressed suppressed) {
          if (used++ < kSuppressedPerTask) found[used - 1] = suppressed;
        });
        if (used > kSuppressedPerTask) return;
        turns_[k].begin = found + first;
        turns_[k].end = found + used;
      }
    });
  }

  // Whether the box survives. If it does, it leaves the tree with those that it suppresses.
  bool take_turn(const Turn& turn) {
    if (turn.slot < 0) return true;
    if (!tree_.holds(turn.slot)) return false;
    const auto remove = [&](Suppressed suppressed) { tree_.remove(suppressed.leaf, suppressed.lanes); };
    remove({uint32_t(turn.slot / kWidth), 1u << turn.slot % kWidth});
    if (turn.begin) {
      std::for_each(turn.begin, turn.end, remove);
    } else {
      search(turn.slot, remove);
    }
    return true;
  }

  BoxTree<Box, T> tree_;
  const T threshold_;
  Buffer<Turn> turns_;
  Buffer<Suppressed> suppressed_;
};

// `Suppressor::run` for rows with labels. Labels do not interact, so each is a task with a tree of its own.
template <template <class> class Box, class T>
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
      const auto row = [&](int64_t i) { return rows + int64_t(order[members[i].index]) * Box<T>::kColumns; };
      items.resize(Suppressor(BoxTree<Box, T>(items.size(), row), threshold).run(items.data(), items.size()));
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

}  // namespace mmrot
