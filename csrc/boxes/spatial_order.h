// An order of shapes in which neighbours in the list are neighbours in the plane.
#pragma once

#include "boxes/bounds.h"
#include "boxes/radix_sort.h"

namespace mmrot {

constexpr int kCurveBits = 15;  // per axis

// The distance along a Hilbert curve.
HOST_DEVICE uint32_t curve_position(uint32_t x, uint32_t y) {
  uint32_t position = 0;
#pragma GCC unroll 15
  for (int bit = kCurveBits - 1; bit >= 0; --bit) {
    const uint32_t right = x >> bit & 1, down = y >> bit & 1;
    position = position << 2 | right << 1 | (right ^ down);
    const uint32_t mirror = -(right & ~down), exchange = (x ^ y) & (down - 1);
    x ^= mirror ^ exchange;
    y ^= mirror ^ exchange;
  }
  return position;
}

// Each item's rank by `coordinate`, scaled to the curve's side. Ranks, unlike coordinates, spread evenly
// whatever the outliers and the class offsets of batched NMS.
template <class Coordinate>
std::vector<uint16_t> scaled_ranks(std::vector<Keyed>& items, const Coordinate& coordinate) {
  const uint32_t count = items.size();
  for (uint32_t i = 0; i < count; ++i) items[i] = {sort_key(coordinate(i)), i};
  radix_sort(items);
  std::vector<uint16_t> ranks(count);
  const uint64_t scale = (uint64_t(1) << (32 + kCurveBits)) / count;
  for (uint32_t rank = 0, first_equal = 0; rank < count; ++rank) {
    if (items[rank].key != items[first_equal].key) first_equal = rank;
    ranks[items[rank].index] = first_equal * scale >> 32;
  }
  return ranks;
}

// Sorts by size class and then along the curve, so a huge shape widens only groups of other huge ones.
template <class T>
std::vector<Keyed> spatial_order(const std::vector<Bounds<T>>& bounds) {
  const uint32_t count = bounds.size();
  std::vector<Keyed> items(count);
  const auto xs = scaled_ranks(items, [&](uint32_t i) { return bounds[i].x1 + bounds[i].x2; });
  const auto ys = scaled_ranks(items, [&](uint32_t i) { return bounds[i].y1 + bounds[i].y2; });
  const auto octave = [&](uint32_t i) {
    return int(sort_key(greater(bounds[i].x2 - bounds[i].x1, bounds[i].y2 - bounds[i].y1)) >> 23);
  };
  int64_t octaves = 0;
  for (uint32_t i = 0; i < count; ++i) octaves += octave(i);
  const int usual = octaves / count;
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t size_class = clamp((octave(i) - usual - 1) / 2, 0, 3);
    items[i] = {size_class << 2 * kCurveBits | curve_position(xs[i], ys[i]), i};
  }
  radix_sort(items);
  return items;
}

}  // namespace mmrot
