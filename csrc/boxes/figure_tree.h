// Finds the neighbours of a shape on the CPU: a tree of bounds with one child per vector lane.
#pragma once

#include "boxes/spatial_order.h"
#include "common/parallel.h"

namespace mmrot {

// Shapes lie in slots, a vector of them to a leaf. Those that overlap nothing get no slot.
template <template <class> class Figure, class T>
class FigureTree {
 public:
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<T>;

  // `row(i)` points at the numbers of item i. Memory is linear in `count`, which is below 2³¹.
  template <class Row>
  FigureTree(int64_t count, const Row& row) {
    std::vector<Figure<T>> figures(count);
    std::vector<Bounds<T>> bounds(count);
    parallel_ranges(count, kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) bounds[i] = (figures[i] = Figure<T>::read(row(i))).bounds();
    });
    std::vector<int32_t> valid;
    valid.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      if (!bounds[i].meets(bounds[i])) continue;
      bounds[valid.size()] = bounds[i];
      valid.push_back(i);
    }
    bounds.resize(valid.size());
    if (!valid.empty()) build(figures, bounds, valid);
  }

  int64_t slots() const { return items_.size(); }
  int64_t leaves() const { return leaves_.size(); }
  int32_t item(int64_t slot) const { return items_[slot]; }
  const Figure<V>& leaf(int64_t index) const { return leaves_[index]; }
  Figure<T> figure(int64_t slot) const { return get_lane(leaves_[slot / kWidth], slot % kWidth); }
  Bounds<T> bounds(int64_t slot) const { return get_lane(levels_[0].bounds[slot / kWidth], slot % kWidth); }
  bool holds(int64_t slot) const { return levels_[0].present[slot / kWidth] >> slot % kWidth & 1; }

  // Calls visit(leaf, lanes) for the shapes, not yet removed, whose bounds meet `query`.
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

  struct Level {
    std::vector<Bounds<V>> bounds;
    std::vector<uint16_t> present;  // a bit per lane

    explicit Level(int64_t children)
        : bounds(ceil_div(children, kWidth), Bounds<V>::none()), present(bounds.size(), (1u << kWidth) - 1) {
      present.back() >>= bounds.size() * kWidth - children;
    }
  };

  void build(const std::vector<Figure<T>>& figures, const std::vector<Bounds<T>>& bounds,
             const std::vector<int32_t>& valid) {
    const int64_t count = valid.size();
    const auto order = count > 4 * kWidth ? spatial_order(bounds) : std::vector<Keyed>();
    items_.resize(count);
    leaves_.resize(ceil_div(count, kWidth));
    levels_.emplace_back(count);
    parallel_ranges(count, kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) {
        const int64_t at = order.empty() ? slot : order[slot].index;
        items_[slot] = valid[at];
        set_lane(leaves_[slot / kWidth], slot % kWidth, figures[valid[at]]);
        set_lane(levels_[0].bounds[slot / kWidth], slot % kWidth, bounds[at]);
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

  std::vector<int32_t> items_;
  std::vector<Figure<V>> leaves_;
  std::vector<Level> levels_;  // from the shapes' own bounds up to the root
};

}  // namespace mmrot
