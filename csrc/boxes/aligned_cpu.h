// A measure on aligned pairs (see aligned.h) on the CPU, with one pair to a lane.
#pragma once

#include <numeric>

#include "boxes/aligned.h"
#include "common/parallel.h"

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

template <class Measure>
Tensor aligned_cpu(const Measure& measure, const Tensor& boxes1, const Tensor& boxes2,
                   const Objective& objective) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    using Pack = BoxPack<Measure, T>;
    using V = typename Pack::V;
    const AlignedArguments<Measure, T> arguments(boxes1, boxes2, objective);
    Tensor result = arguments.new_result(boxes1);
    T* out = data_of<T>(result);
    std::vector<double> sums(ceil_div(arguments.pairs.count, Measure::kPairsPerTask));
    parallel_ranges(arguments.pairs.count, Measure::kPairsPerTask, [&](int64_t begin, int64_t end) {
      const AlignedPairs<T> pairs = arguments.pairs;
      V sum{};
      for (int64_t at = begin; at < end; at += Pack::kWidth) {
        const int count = std::min<int64_t>(Pack::kWidth, end - at);
        V values = Pack::factors(pairs, at, count);
        // Dense heads pass every anchor, and nearly all with a weight of zero.
        if (any_lane(values != 0)) {
          const Pack a(pairs.first + at * Pack::kColumns, count),
              b(pairs.second + at * Pack::kColumns, count);
          values *= measure.value(a.fields, b.fields) - constant<V>(pairs.origin);
        }
        sum += values;
        for (int i = 0; !pairs.summed && i < count; ++i) out[at + i] = values[i] + 0;  // no negative zero
      }
      for (int i = 0; i < Pack::kWidth; ++i) sums[begin / Measure::kPairsPerTask] += sum[i];
    });
    if (arguments.pairs.summed) *out = std::accumulate(sums.begin(), sums.end(), 0.0);
    return result;
  });
}

template <class Measure>
Gradients aligned_backward_cpu(const Measure& measure, const Tensor& grad, const Tensor& boxes1,
                               const Tensor& boxes2, const Objective& objective, bool for_first,
                               bool for_second) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    using Pack = BoxPack<Measure, T>;
    using V = typename Pack::V;
    const AlignedArguments<Measure, T> arguments(boxes1, boxes2, objective);
    const Dense<T> incoming = arguments.result_gradient(grad, boxes1);
    const T* grads = incoming.data();
    Gradients result = new_gradients<T>(boxes1, boxes2, for_first, for_second);
    T* const outs[] = {data_of<T>(std::get<0>(result)), data_of<T>(std::get<1>(result))};
    parallel_ranges(arguments.pairs.count, Measure::kPairsPerTask, [&](int64_t begin, int64_t end) {
      const AlignedPairs<T> pairs = arguments.pairs;
      for (int64_t at = begin; at < end; at += Pack::kWidth) {
        const int count = std::min<int64_t>(Pack::kWidth, end - at);
        const int64_t start = at * Pack::kColumns;
        const V factors = Pack::factors(pairs, at, count) *
                          (pairs.summed ? constant<V>(*grads) : Pack::gather(grads + at, count));
        for (int side = !for_first; side < 1 + for_second; ++side) {
          V slopes[Pack::kColumns] = {};
          if (any_lane(factors != 0)) {
            const Pack own((side ? pairs.second : pairs.first) + start, count);
            const Pack other((side ? pairs.first : pairs.second) + start, count);
            measure.slope(own.fields, other.fields, side == 0, slopes);
            for (V& slope : slopes) slope = finite_or(slope, V{}) * factors;
          }
          Pack::write(slopes, count, outs[side] + start);
        }
      }
    });
    return result;
  });
}

}  // namespace mmrot
