// A measure on aligned pairs (see aligned.h) on the CPU, with one pair to a lane.
#pragma once

#include <numeric>

#include "common/parallel.h"
#include "geometry/aligned.h"

namespace mmrot {

// A vector's worth of boxes, field by field. Unused lanes hold zeros.
template <class Measure, class T>
struct BoxPack {
  using Number = typename Measure::template Number<T>;
  using V = Vec<Number>;
  static constexpr int kWidth = kLanes<Number>, kColumns = Measure::kColumns;

  V fields[Measure::kFields];

  HOST_DEVICE BoxPack(const T* rows, int count) {
    Number spread[Measure::kFields * kWidth];
    // The constant count lets the compiler transpose with shuffles.
    if (count == kWidth) {
      for (int i = 0; i < kWidth; ++i) Measure::read(rows + i * kColumns, spread + i, kWidth);
    } else {
      std::fill(std::begin(spread), std::end(spread), Number(0));
      for (int i = 0; i < count; ++i) Measure::read(rows + i * kColumns, spread + i, kWidth);
    }
    std::memcpy(fields, spread, sizeof fields);
  }

  static HOST_DEVICE void write(const V* columns, int count, T* rows) {
    Number spread[kColumns * kWidth];
    std::memcpy(spread, columns, sizeof spread);
    const auto write_row = [&](int i) {
      for (int c = 0; c < kColumns; ++c) rows[i * kColumns + c] = spread[c * kWidth + i];
    };
    if (count == kWidth) {
      for (int i = 0; i < kWidth; ++i) write_row(i);
    } else {
      for (int i = 0; i < count; ++i) write_row(i);
    }
  }

  static HOST_DEVICE V gather(const T* values, int count) {
    Number lanes[kWidth] = {};
    if (count == kWidth) {
      std::copy_n(values, kWidth, lanes);
    } else {
      std::copy_n(values, count, lanes);
    }
    return load(lanes);
  }

  static HOST_DEVICE V factors(const AlignedPairs<T>& pairs, int64_t at, int count) {
    if (pairs.weights && pairs.weight_columns == 1) {
      return gather(pairs.weights + at, count) * Number(pairs.scale);
    }
    if (count == kWidth && !pairs.weights) return splat<Number>(pairs.scale);
    Number lanes[kWidth] = {};
    if (count == kWidth) {
      const T* weights = pairs.weights + at * kColumns;
      for (int i = 0; i < kWidth; ++i) {
        T sum = 0;
        for (int c = 0; c < kColumns; ++c) sum += weights[i * kColumns + c];
        lanes[i] = sum * pairs.scale;
      }
    } else {
      for (int i = 0; i < count; ++i) lanes[i] = pairs.factor(at + i);
    }
    return load(lanes);
  }
};

template <class Measure, class T>
void fill_values(Cpu, const Measure& measure, const AlignedPairs<T>& all, const Tensor& result) {
  using Pack = BoxPack<Measure, T>;
  using V = typename Pack::V;
  T* out = data_of<T>(result);
  std::vector<double> sums(ceil_div(all.count, Measure::kPairsPerTask));
  parallel_ranges(all.count, Measure::kPairsPerTask, [&](int64_t begin, int64_t end) {
    const AlignedPairs<T> pairs = all;
    V sum{};
    for (int64_t at = begin; at < end; at += Pack::kWidth) {
      const int count = std::min<int64_t>(Pack::kWidth, end - at);
      V values = Pack::factors(pairs, at, count);
      // Dense heads pass every anchor, and nearly all with a weight of zero.
      if (any_lane(values != 0)) {
        const Pack a(pairs.first + at * Pack::kColumns, count), b(pairs.second + at * Pack::kColumns, count);
        values *= measure.value(a.fields, b.fields) - constant<V>(pairs.origin);
      }
      sum += values;
      for (int i = 0; !pairs.summed && i < count; ++i) out[at + i] = values[i] + 0;  // no negative zero
    }
    for (int i = 0; i < Pack::kWidth; ++i) sums[begin / Measure::kPairsPerTask] += sum[i];
  });
  if (all.summed) *out = std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class Measure, class T>
void fill_gradients(Cpu, const Measure& measure, const AlignedPairs<T>& all, const T* grads,
                    const Tensor& first, const Tensor& second) {
  using Pack = BoxPack<Measure, T>;
  using V = typename Pack::V;
  const bool for_first = first.size(0) > 0, for_second = second.size(0) > 0;
  T* const outs[] = {data_of<T>(first), data_of<T>(second)};
  parallel_ranges(all.count, Measure::kPairsPerTask, [&](int64_t begin, int64_t end) {
    const AlignedPairs<T> pairs = all;
    for (int64_t at = begin; at < end; at += Pack::kWidth) {
      const int count = std::min<int64_t>(Pack::kWidth, end - at);
      const int64_t start = at * Pack::kColumns;
      const V factors = Pack::factors(pairs, at, count) *
                        (pairs.summed ? constant<V>(*grads) : Pack::gather(grads + at, count));
      for (int side = !for_first; side < 1 + for_second; ++side) {
        V gradients[Pack::kColumns] = {};
        if (any_lane(factors != 0)) {
          const Pack own((side ? pairs.second : pairs.first) + start, count);
          const Pack other((side ? pairs.first : pairs.second) + start, count);
          measure.gradient(own.fields, other.fields, side == 0, gradients);
          for (V& gradient : gradients) gradient = finite_or(gradient, V{}) * factors;
        }
        Pack::write(gradients, count, outs[side] + start);
      }
    }
  });
}

}  // namespace mmrot
