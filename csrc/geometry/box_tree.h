// Finds the neighbours of a box on the CPU: a tree of bounds with one child per vector lane.
#pragma once

#include "common/parallel.h"
#include "geometry/spatial_order.h"

namespace mmrot {

// Boxes lie in slots, a vector of them to a leaf. Those that overlap nothing get no slot.
template <template <class> class Box, class T>
class BoxTree {
 public:
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<T>;

  // `row(i)` points at the numbers of item i. Memory is linear in `count`, which is below 2³¹.
  template <class Row>
  BoxTree(int64_t count, const Row& row) {
    Buffer<Box<T>> boxes(count);
    Buffer<CentreAndSize<T>> summaries(count);
    parallel_ranges(count, kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        __builtin_prefetch(row(std::min(i + kLookAhead, end - 1)));
        const Box<T> box = Box<T>::read(row(i));
        boxes[i] = box;
        summaries[i] = CentreAndSize<T>::of(box.bounds());
      }
    });
    items_ = spatial_order(summaries);
    if (slots() > 0) build(boxes);
  }

  int64_t slots() const { return items_.size(); }
  int64_t leaves() const { return leaves_.size(); }
  int32_t item(int64_t slot) const { return items_[slot]; }
  const Box<V>& leaf(int64_t index) const { return leaves_[index]; }
  Box<T> box(int64_t slot) const { return get_lane(leaves_[slot / kWidth], slot % kWidth); }
  Bounds<T> bounds(int64_t slot) const { return get_lane(levels_[0].bounds[slot / kWidth], slot % kWidth); }
  bool holds(int64_t slot) const { return levels_[0].present[slot / kWidth] >> slot % kWidth & 1; }

  // Ahead of a search around a slot: fetch its bounds, and later the leaves next to it that they meet.
  HOST_DEVICE void prefetch_bounds(int64_t slot) const { fetch(levels_[0].bounds[slot / kWidth]); }
  HOST_DEVICE void prefetch_neighbours(int64_t slot) const {
    if (levels_.size() < 2) return;
    const int64_t node = slot / kWidth / kWidth;
    for_each_lane(hits(in_every_lane(bounds(slot)), 1, node), [&](int lane) {
      fetch(levels_[0].bounds[node * kWidth + lane]);
      fetch(leaves_[node * kWidth + lane]);
    });
  }

  // Calls visit(leaf, lanes) for the boxes, not yet removed, whose bounds meet `query`.
  template <class Visit>
  void search(const Bounds<T>& query, const Visit& visit) const {
    if (!levels_.empty()) descend(in_every_lane(query), levels_.size() - 1, 0, visit);
  }

  // May be called during a search.
  void remove(int64_t node, unsigned lanes) {
    for (Level& level : levels_) {
      if (level.present[node] &= ~lanes) return;
      lanes = 1u << node % kWidth;
      node /= kWidth;
    }
  }

 private:
  static constexpr int64_t kPiece = 4096;
  static constexpr int64_t kLookAhead = 24;  // items, for memory that is visited out of order

  struct Level {
    Buffer<Bounds<V>> bounds;
    std::vector<uint16_t> present;  // a bit per lane

    explicit Level(int64_t children)
        : bounds(ceil_div(children, kWidth)), present(bounds.size(), (1u << kWidth) - 1) {
      bounds.back() = Bounds<V>::none();
      present.back() >>= bounds.size() * kWidth - children;
    }
  };

  void build(const Buffer<Box<T>>& boxes) {
    const int64_t count = slots();
    leaves_.resize(ceil_div(count, kWidth));
    leaves_.back() = Box<V>{};
    levels_.emplace_back(count);
    parallel_ranges(count, kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) {
        __builtin_prefetch(&boxes[items_[std::min(slot + kLookAhead, end - 1)]]);
        const Box<T>& box = boxes[items_[slot]];
        set_lane(leaves_[slot / kWidth], slot % kWidth, box);
        set_lane(levels_[0].bounds[slot / kWidth], slot % kWidth, box.bounds());
      }
    });
    for (int64_t nodes; (nodes = levels_.back().bounds.size()) > 1;) {
      Level above(nodes);
      for (int64_t node = 0; node < nodes; ++node) {
        Bounds<T> all = Bounds<T>::none();
        for (int lane = 0; lane < kWidth; ++lane)
          all = all.joined(get_lane(levels_.back().bounds[node], lane));
        set_lane(above.bounds[node / kWidth], node % kWidth, all);
      }
      levels_.push_back(std::move(above));
    }
  }

  template <class Pack>
  static HOST_DEVICE void fetch(const Pack& pack) {
    for (size_t at = 0; at < sizeof pack; at += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const char*>(&pack) + at);
  }

  unsigned hits(const Bounds<V>& query, int depth, int64_t node) const {
    return lane_bits(levels_[depth].bounds[node].meets(query)) & levels_[depth].present[node];
  }

  template <class Visit>
  void descend(const Bounds<V>& query, int depth, int64_t node, const Visit& visit) const {
    const unsigned lanes = hits(query, depth, node);
    if (depth > 0) {
      for_each_lane(lanes, [&](int lane) { descend(query, depth - 1, node * kWidth + lane, visit); });
    } else if (lanes) {
      visit(node, lanes);
    }
  }

  Buffer<int32_t> items_;
  Buffer<Box<V>> leaves_;
  std::vector<Level> levels_;  // from the boxes' own bounds up to the root
};

}  // namespace mmrot
