// An order of boxes in which neighbours in the list are neighbours in the plane.
#pragma once

#include <limits>

#include "common/parallel.h"
#include "common/radix_sort.h"
#include "geometry/bounds.h"

namespace mmrot {

constexpr int kCurveBits = 15;  // per axis

// The distance along a Hilbert curve.
HOST_DEVICE uint32_t curve_position(uint32_t x, uint32_t y) {
  uint32_t position = 0;
  UNROLL
  for (int bit = kCurveBits - 1; bit >= 0; --bit) {
    const uint32_t right = x >> bit & 1, down = y >> bit & 1;
    position = position << 2 | right << 1 | (right ^ down);
    const uint32_t mirror = -(right & ~down), exchange = (x ^ y) & (down - 1);
    x ^= mirror ^ exchange;
    y ^= mirror ^ exchange;
  }
  return position;
}

// Maps a coordinate to its rank among a sample, scaled to the curve's side. Ranks, unlike coordinates,
// spread evenly whatever the outliers and the class offsets of batched NMS.
template <class T>
class RankScale {
 public:
  static constexpr int kKnotBits = 8, kKnots = 1 << kKnotBits;

  explicit RankScale(std::vector<T> sample) {
    std::sort(sample.begin(), sample.end());
    for (int k = 0; k <= kKnots; ++k) knots_[k] = sample[k * (sample.size() - 1) / kKnots];
  }

  // All the binary searches advance together: one alone would wait for each of its loads.
  void apply(const T* coordinates, int count, uint32_t* ranks) const {
    constexpr int kSteps = 1 << (kCurveBits - kKnotBits);
    std::fill_n(ranks, count, 0);
    for (uint32_t step = kKnots / 2; step > 0; step /= 2) {
      for (int i = 0; i < count; ++i) ranks[i] += step & -uint32_t(knots_[ranks[i] + step] <= coordinates[i]);
    }
    for (int i = 0; i < count; ++i) {
      const T low = knots_[ranks[i]], steps = (coordinates[i] - low) / (knots_[ranks[i] + 1] - low) * kSteps;
      ranks[i] = ranks[i] * kSteps + int(clamp<T>(steps, 0, kSteps - 1));
    }
  }

 private:
  T knots_[kKnots + 1];
};

// What the order needs to know of a box. The size is NaN for one that overlaps nothing.
template <class T>
struct CentreAndSize {
  T x, y, size;

  static CentreAndSize of(const Bounds<T>& b) {
    const auto middle = [](T low, T high) { return finite_or(low / 2 + high / 2, T(0)); };
    const T size = finite_or(greater(b.x2 - b.x1, b.y2 - b.y1), std::numeric_limits<T>::max());
    return {middle(b.x1, b.x2), middle(b.y1, b.y2), b.meets(b) ? size : T(NAN)};
  }
};

// The indices of the boxes that can overlap, by size class and then along the curve. A huge box so
// widens only groups of other huge ones.
template <class T>
Buffer<int32_t> spatial_order(const Buffer<CentreAndSize<T>>& summaries) {
  Buffer<int32_t> order(summaries.size());
  int64_t count = 0;
  for (size_t i = 0; i < summaries.size(); ++i) {
    order[count] = i;
    count += !std::isnan(summaries[i].size);
  }
  order.resize(count);
  // A few leaves are searched faster than they are sorted.
  if (count <= 4 * kLanes<T>) return order;

  std::vector<T> xs, ys, sizes;
  for (uint32_t k = 0; k < lesser<int64_t>(16 + count / 32, 2 * RankScale<T>::kKnots); ++k) {
    // Steps of the golden ratio do not fall in with the period of a grid.
    const CentreAndSize<T>& summary = summaries[order[uint64_t(k * 0x9e3779b9u) * count >> 32]];
    xs.push_back(summary.x);
    ys.push_back(summary.y);
    sizes.push_back(summary.size);
  }
  std::nth_element(sizes.begin(), sizes.begin() + sizes.size() / 2, sizes.end());
  const T usual = sizes[sizes.size() / 2];
  const RankScale<T> rank_x(std::move(xs)), rank_y(std::move(ys));

  constexpr int kPiece = 2048;
  Buffer<Keyed> items(count);
  parallel_ranges(count, kPiece, [&](int64_t begin, int64_t end) {
    const int size = end - begin;
    const auto summary = [&](int i) { return summaries[order[begin + i]]; };
    T coordinates[kPiece];
    uint32_t x[kPiece], y[kPiece];
    for (int i = 0; i < size; ++i) coordinates[i] = summary(i).x;
    rank_x.apply(coordinates, size, x);
    for (int i = 0; i < size; ++i) coordinates[i] = summary(i).y;
    rank_y.apply(coordinates, size, y);
    for (int i = 0; i < size; ++i) x[i] = curve_position(x[i], y[i]);
    for (int i = 0; i < size; ++i) {
      const T extent = summary(i).size;
      const uint32_t size_class = (extent > 4 * usual) + (extent > 16 * usual) + (extent > 64 * usual);
      items[begin + i] = {size_class << 2 * kCurveBits | x[i], uint32_t(order[begin + i])};
    }
  });
  radix_sort(items);
  for (int64_t i = 0; i < count; ++i) order[i] = items[i].index;
  return order;
}

}  // namespace mmrot
