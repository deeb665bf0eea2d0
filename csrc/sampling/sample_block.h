// The CPU's way with too few channels to fill a vector, or too few samples to repay a matrix: vectors run
// along a list of samples instead, and the maps are read and written where they lie, a channel at a time.
//
// Lanes never mix cells, so a cell's result has the same bits whichever block it falls in.
#pragma once

#include "common/buffer.h"
#include "common/lanes.h"
#include "sampling/sampling.h"

namespace mmrot {

// Lerp, for a position in each lane, on the pixels `first` and `first + 1`. At the map's edge the pair stays
// inside and the weights move over, so that the taps are always the same distance apart.
template <class T>
struct LerpLanes {
  using V = Vec<T>;
  using Pixels = Vec<int, kLanes<T>>;
  Pixels first;
  V weight[2], derivative[2];

  HOST_DEVICE LerpLanes(V position, int size, Border border) {
    const bool clamped = border == Border::kClamp;
    const V one = splat<T>(1), last = splat(T(size - 1));
    const V inside = clamped ? (position >= -1 ? (position <= T(size) ? one : V{}) : V{})
                             : (position > -1 ? (position < T(size) ? one : V{}) : V{});
    const V at = inside != 0 ? (clamped ? clamp(position, V{}, last) : position) : V{};
    const Pixels low = __builtin_convertvector(at < 0 ? -one : at, Pixels);
    first = clamp(low, Pixels{}, Pixels{} + greater(size - 2, 0));
    const V whole = __builtin_convertvector(low, V), shift = whole - __builtin_convertvector(first, V);
    const V second = size > 1 ? inside : V{};
    const auto share_out = [&](V of_low, V of_high, V(&to)[2]) INLINE_LAMBDA {
      to[0] = inside * (shift == 0 ? of_low : (shift < 0 ? of_high : V{}));
      to[1] = second * (shift == 0 ? of_high : (shift > 0 ? of_low : V{}));
    };
    share_out(1 - (at - whole), at - whole, weight);
    const V rise = clamped ? (position >= 0 ? (whole < last ? one : V{}) : V{}) : one;
    share_out(-rise, rise, derivative);
  }
};

// A tap of no weight adds nothing, even if it reads NaN.
template <class V>
HOST_DEVICE V weighted(V weight, V value) {
  return weight * (weight != 0 ? value : V{});
}

// Samples on one level of the pyramid: those of several whole cells, or a part of one long sum.
template <class T>
struct SampleBlock {
  using V = Vec<T>;
  static constexpr int kSize = kShortSum;
  template <class Element>
  struct alignas(kCacheLine) List {
    Element at[kSize + kLanes<int>] = {};  // so that a whole vector may start at any entry
    HOST_DEVICE Element& operator[](int i) { return at[i]; }
    HOST_DEVICE const Element& operator[](int i) const { return at[i]; }
  };

  Planes map;
  Border border;
  int samples = 0, cells = 0;
  bool opens = true, closes = true;  // whether it has its cells' first samples, and their last

  // For each sample. `origin` is where its image and group start in the map.
  List<T> x, y, scale;
  List<int64_t> origin;
  // For each cell. `first` is its first sample, and `address` is where its group starts in the cells' planes.
  List<int> first, patch;
  List<int64_t> field, address;

  // Works out the taps, once the lists above are filled.
  void resolve() {
    first[cells] = samples;
    const int64_t stride = map.pixel_stride();
    const int width = map.width;
    for_each_lerp([&](int i, const LerpLanes<T>& rows, const LerpLanes<T>& columns) INLINE_LAMBDA {
      const V factor = load(&scale[i]);
      UNROLL
      for (int k = 0; k < 4; ++k)
        store(&weights_[k][i], weighted(rows.weight[k / 2] * columns.weight[k % 2], factor));
      const auto pixels = rows.first * width + columns.first;
      for (int l = 0; l < kLanes<T>; l += kLanes<int64_t>) {
        Vec<int, kLanes<int64_t>> some;
        std::memcpy(&some, reinterpret_cast<const char*>(&pixels) + l * sizeof(int), sizeof some);
        store(&corner_[i + l], load(&origin[i + l]) + __builtin_convertvector(some, Vec<int64_t>) * stride);
      }
    });
  }

  // Calls visit(i, along y, along x) with the interpolation of the samples from `i`.
  template <class Visit>
  HOST_DEVICE void for_each_lerp(const Visit& visit) const {
    const auto with = [&, count = samples, height = map.height,
                       width = map.width](Border known) INLINE_LAMBDA {
      for (int i = 0; i < count; i += kLanes<T>)
        visit(i, LerpLanes<T>(load(&y[i]), height, known), LerpLanes<T>(load(&x[i]), width, known));
    };
    border == Border::kClamp ? with(Border::kClamp) : with(Border::kZero);
  }

  // Calls visit(i, taps) with the four pixels of the samples from `i`, at one channel of their group.
  template <class Visit>
  HOST_DEVICE void for_each_vector(int channel, const Visit& visit) {
    read_taps(channel);
    for (int i = 0, count = samples; i < count; i += kLanes<T>) {
      V taps[4];
      UNROLL
      for (int row = 0; row < 2; ++row) {
        const V low = load(pairs_[row][i]), high = load(pairs_[row][i + kLanes<T> / 2]);
        taps[2 * row] = every_other_lane<0>(low, high), taps[2 * row + 1] = every_other_lane<1>(low, high);
      }
      visit(i, taps);
    }
  }

  // Each sample's scaled value.
  void interpolate(int channel, List<T>& values) {
    for_each_vector(channel, [&](int i, const V(&taps)[4]) INLINE_LAMBDA {
      V value{};
      UNROLL
      for (int k = 0; k < 4; ++k) value += weighted(load(&weights_[k][i]), taps[k]);
      store(&values[i], value);
    });
  }

  // Its transpose, onto a map of type T.
  void spread(const List<T>& values, int channel) {
    if (map.pixels() == 0) return;
    T shares[4][kSize];
    for (int i = 0; i < samples; i += kLanes<T>) {
      UNROLL
      for (int k = 0; k < 4; ++k) store(&shares[k][i], weighted(load(&weights_[k][i]), load(&values[i])));
    }
    const int64_t right = this->right();
    for_each_row<T>(channel, [&](int i, int row, T* left) INLINE_LAMBDA {
      left[0] += shares[2 * row][i];
      left[right] += shares[2 * row + 1][i];
    });
  }

  // Gives each sample its cell's value in `planes`.
  void read_cells(const Planes& planes, int channel, List<T>& values) const {
    with_storage_for<T>(planes.dtype, [&](auto stored) {
      const auto* from = planes.at<decltype(stored)>(0, channel);
      if (cells == samples) {
        for (int i = 0; i < cells; ++i) values[i] = T(from[address[i]]);
        return;
      }
      for (int cell = 0; cell < cells; ++cell) {
        const V value = splat(T(from[address[cell]]));
        for (int i = first[cell], stop = first[cell + 1]; i < stop; i += kLanes<T>) store(&values[i], value);
      }
    });
  }

  // Calls visit(cell, sum of its values) for each cell that closes here. A long sum goes on in `carry`.
  template <class Visit>
  HOST_DEVICE void for_each_sum(const List<T>& values, CompensatedSum<V>& carry, const Visit& visit) const {
    const auto add_to = [&](auto& sum, int cell) INLINE_LAMBDA {
      int i = first[cell];
      for (; i + kLanes<T> < first[cell + 1]; i += kLanes<T>) sum += load(&values[i]);
      sum += lane_numbers<T>() < T(first[cell + 1] - i) ? load(&values[i]) : V{};
    };
    if (!(opens && closes)) {
      if (opens) carry = {};
      add_to(carry, 0);
      if (closes) visit(0, sum_of_lanes(V(carry)));
    } else if (cells == samples) {
      for (int cell = 0; cell < cells; ++cell) visit(cell, values[cell]);
    } else {
      for (int cell = 0; cell < cells; ++cell) {
        V sum{};
        add_to(sum, cell);
        visit(cell, sum_of_lanes(sum));
      }
    }
  }

  // The first of a cell's greatest values, or -1 if none is above `floor`.
  HOST_DEVICE int first_above(const List<T>& values, int cell, T floor) const {
    const int stop = first[cell + 1];
    V most = splat(floor);
    for (int i = first[cell]; i < stop; i += kLanes<T>)
      most = lane_numbers<T>() < T(stop - i) ? greater(load(&values[i]), most) : most;
    const T best = greatest_lane(most);
    int i = first[cell];
    while (i + kLanes<T> < stop && !any_lane(load(&values[i]) == best)) i += kLanes<T>;
    const int place = i + __builtin_ctz(lane_bits(load(&values[i]) == best) | 1u << kLanes<T>);
    return best > floor ? place : -1;
  }

 private:
  int64_t right() const { return map.width > 1 ? map.pixel_stride() : 0; }

  // Calls visit(i, row, its left pixel) for both rows of each sample's taps.
  template <class S, class Visit>
  HOST_DEVICE void for_each_row(int channel, const Visit& visit) const {
    S* plane = map.at<S>(0, channel);
    const int64_t down = map.height > 1 ? map.width * map.pixel_stride() : 0;
    for (int i = 0, count = samples; i < count; ++i) {
      S* corner = plane + corner_[i];
      visit(i, 0, corner), visit(i, 1, corner + down);
    }
  }

  void read_taps(int channel) {
    const int64_t right = this->right();
    if (map.pixels() == 0) {
      for (auto& row : pairs_) row = {};
    } else if (right == 1 && map.dtype == dtype_of<T>) {
      for_each_row<T>(channel, [&](int i, int row, const T* left)
                                   INLINE_LAMBDA { std::memcpy(pairs_[row][i], left, 2 * sizeof(T)); });
    } else {
      with_storage_for<T>(map.dtype, [&](auto stored) {
        for_each_row<decltype(stored)>(channel, [&](int i, int row, const auto* left) INLINE_LAMBDA {
          pairs_[row][i][0] = T(left[0]), pairs_[row][i][1] = T(left[right]);
        });
      });
    }
  }

  List<int64_t> corner_;  // of each sample's first tap
  List<T> weights_[4];
  List<T[2]> pairs_[2];  // the pixels of each row of taps
};

}  // namespace mmrot
