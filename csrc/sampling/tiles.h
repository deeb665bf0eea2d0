// Moves features between tensors of any layout and dtype and the tiles that the CPU computes on.
// A tile holds a run of pixels, each with one block of channels side by side.
#pragma once

#include <utility>

#include "common/buffer.h"
#include "common/lanes.h"
#include "sampling/backend.h"

namespace mmrot {

// Channels in a block: two cache lines.
template <class T>
constexpr int kBlock = 128 / sizeof(T);

// Consecutive positions within one image. A kilobyte from each plane keeps the prefetcher on its stream.
struct Run {
  int first, count;
};
constexpr int kMaxRun = 256;

// A tile's pixels are padded to a multiple of this, for the transposes.
constexpr int kGranule = 16;
inline int padded(int pixels) { return (pixels + kGranule - 1) & -kGranule; }

struct ChannelRange {
  int first, count;
};

// Exchanges bit `kBit` of the lane number with the choice between the two vectors.
template <int kBit, class V, int... kLane>
HOST_DEVICE void swap_lanes(V& a, V& b, std::integer_sequence<int, kLane...>) {
  constexpr int n = sizeof...(kLane);
  const V low = shuffle<(kLane & kBit ? n + kLane - kBit : kLane)...>(a, b);
  b = shuffle<(kLane & kBit ? n + kLane : kLane + kBit)...>(a, b);
  a = low;
}

template <int kBit, class V, int N>
HOST_DEVICE void transpose_rows(V (&rows)[N]) {
  if constexpr (kBit < N) {
    UNROLL
    for (int i = 0; i < N; ++i) {
      if (!(i & kBit)) swap_lanes<kBit>(rows[i], rows[i | kBit], std::make_integer_sequence<int, N>{});
    }
    transpose_rows<2 * kBit>(rows);
  }
}

// One square of kLanes × kLanes, in registers.
template <class T>
HOST_DEVICE void transpose(const T* from, int from_stride, T* to, int to_stride) {
  Vec<T> rows[kLanes<T>];
  UNROLL
  for (int i = 0; i < kLanes<T>; ++i) rows[i] = load(from + i * from_stride);
  transpose_rows<1>(rows);
  UNROLL
  for (int i = 0; i < kLanes<T>; ++i) store(to + i * to_stride, rows[i]);
}

// In whole vectors, and then the rest: left to itself the compiler calls memcpy, slow for short rows.
template <Write kWrite = Write::kReplace, class From, class To>
HOST_DEVICE void convert(const From* __restrict from, To* __restrict to, int count) {
  constexpr int n = kLanes<Sum<To>>;
  const auto one = [&](int i) INLINE_LAMBDA {
    to[i] = To(kWrite == Write::kAdd ? Sum<To>(to[i]) + Sum<To>(from[i]) : Sum<To>(from[i]));
  };
  int i = 0;
  for (; i + n <= count; i += n) {
    if constexpr (std::is_same_v<From, To> && std::is_floating_point_v<To>) {
      store(to + i, kWrite == Write::kAdd ? load(to + i) + load(from + i) : load(from + i));
    } else {
      for (int j = 0; j < n; ++j) one(i + j);
    }
  }
  UNROLL
  for (int j = 0; j < n - 1; ++j) {
    if (i + j >= count) break;
    one(i + j);
  }
}

// Each thread has one.
template <class T>
class TileMover {
 public:
  TileMover() : stage_(kLanes<T> * kPitch, T(0)) {}

  // Channels beyond the range are zero in the tile.
  void read(const Planes& planes, Run run, ChannelRange channels, T* tile) {
    if (channels.count < kBlock<T>) std::fill_n(tile, padded(run.count) * kBlock<T>, T(0));
    with_storage_for<T>(planes.dtype, [&](auto stored) {
      const auto* from = planes.at_position<decltype(stored)>(run.first, channels.first);
      const int64_t pixel_stride = planes.pixel_stride(), channel_stride = planes.channel_stride();
      if (planes.interleaved) {
        for (int i = 0; i < run.count; ++i)
          convert(from + i * pixel_stride, tile + i * kBlock<T>, channels.count);
        return;
      }
      for (int c = 0; c < channels.count; c += kLanes<T>) {
        const int rows = lesser(kLanes<T>, channels.count - c);
        for (int r = 0; r < rows; ++r) {
          if (c + r + kAhead < channels.count) prefetch(from + (c + r + kAhead) * channel_stride, run.count);
          convert(from + (c + r) * channel_stride, row(r), run.count);
        }
        for (int r = rows; r < kLanes<T>; ++r) std::fill_n(row(r), run.count, T(0));
        for (int i = 0; i < run.count; i += kLanes<T>) {
          transpose(row(0) + i, kPitch, tile + i * kBlock<T> + c, kBlock<T>);
        }
      }
    });
  }

  void write(const T* tile, const Planes& planes, Run run, ChannelRange channels, Write write) {
    if (write == Write::kAdd) return write_as<T, Write::kAdd>(tile, planes, run, channels);
    with_storage_for<T>(planes.dtype, [&](auto stored) {
      write_as<decltype(stored), Write::kReplace>(tile, planes, run, channels);
    });
  }

 private:
  static constexpr int kPitch = kMaxRun + kGranule;  // not a power of two, so rows fall in different sets

  // The processor cannot foresee the jump from one plane to the next.
  static constexpr int kAhead = 4;
  template <class S>
  static HOST_DEVICE void prefetch(const S* from, int count) {
    for (int i = 0; i < count; i += kCacheLine / sizeof(S)) __builtin_prefetch(from + i);
  }

  template <class S, Write kWrite>
  void write_as(const T* tile, const Planes& planes, Run run, ChannelRange channels) {
    S* to = planes.at_position<S>(run.first, channels.first);
    const int64_t pixel_stride = planes.pixel_stride(), channel_stride = planes.channel_stride();
    if (planes.interleaved) {
      for (int i = 0; i < run.count; ++i)
        convert<kWrite>(tile + i * kBlock<T>, to + i * pixel_stride, channels.count);
      return;
    }
    for (int c = 0; c < channels.count; c += kLanes<T>) {
      for (int i = 0; i < run.count; i += kLanes<T>) {
        transpose(tile + i * kBlock<T> + c, kBlock<T>, row(0) + i, kPitch);
      }
      const int rows = lesser(kLanes<T>, channels.count - c);
      for (int r = 0; r < rows; ++r) {
        if (c + r + kAhead < channels.count) prefetch(to + (c + r + kAhead) * channel_stride, run.count);
        convert<kWrite>(row(r), to + (c + r) * channel_stride, run.count);
      }
    }
  }

  T* row(int r) { return stage_.data() + r * kPitch; }

  Buffer<T> stage_;
};

}  // namespace mmrot
