// The taps of one image as a sparse matrix from its pixels to cells. The forward pass multiplies by it and
// the backward pass by its transpose, so either writes each output once, with no atomics, and with the same
// bits at any thread count.
#pragma once

#include <numeric>

#include "sampling/tiles.h"

namespace mmrot {

// Patches that lie on one image, for one group of channels.
struct Batch {
  int level, image, group;
  const int* patches;
  int64_t count;
  int64_t samples;
  int part;  // an image with very many samples is cut into parts, to bound the matrices' memory
};

template <class T>
struct Tap {
  int source;
  T weight;
};

template <class T>
class TapMatrix {
 public:
  struct Rows {
    Run run;    // the positions that they fill
    int first;  // the first one's number in the matrix
  };

  TapMatrix() = default;

  // Sources are pixels of the image.
  TapMatrix(const Sampling<T>& sampling, const Batch& batch, const Planes& map, const Planes& cells,
            Quantity quantity)
      : taps_(4 * batch.samples), starts_(batch.count * sampling.cells() + 1) {
    // Neighbouring samples share pixels. This finds a pixel's earlier tap by the low bits of its place.
    int recent[8][64] = {};
    const int height = map.height, width = map.width;
    Tap<T>* taps = taps_.data();
    int row = 0, used = 0;
    for (int64_t i = 0; i < batch.count; ++i) {
      const int patch = batch.patches[i];
      const bool overlapping = samples_share_pixels(sampling.patches[patch]);
      append_rows({patch * sampling.cells(), sampling.cells()}, row, cells.pixels());
      for (int index = 0; index < sampling.cells(); ++index) {
        const int start = starts_[row++] = used;
        const Cell<T> cell(sampling, patch, batch.group, index);
        cell.for_each_tap(height, width, quantity, [&](int y, int x, T weight) INLINE_LAMBDA {
          const int pixel = y * width + x;
          if (overlapping) {
            int& earlier = recent[y & 7][x & 63];
            if (earlier >= start && earlier < used && taps[earlier].source == pixel) {
              taps[earlier].weight += weight;
              return;
            }
            earlier = used;
          }
          taps[used++] = {pixel, weight};
        });
      }
    }
    starts_[row] = size_ = used;
  }

  // Rows become the pixels of the image that starts at position `base`; with kAdd, only the span that has
  // taps. Sources become the cells' positions or, if `packed`, their places in the pack.
  TapMatrix transposed(int base, int pixels, bool packed, Write write) const {
    const Run span = write == Write::kAdd ? source_span() : Run{0, pixels};
    TapMatrix result;
    result.taps_ = Buffer<Tap<T>>(result.size_ = size_);
    result.starts_ = Buffer<int>(int64_t(span.count) + 2);
    result.append_rows({base + span.first, span.count}, 0, pixels);
    // A counting sort, with its cursors one place up so that they end as the rows' starts.
    int* cursor = result.starts_.data() + 1;
    std::fill_n(result.starts_.data(), int64_t(span.count) + 2, 0);
    for (int t = 0; t < size_; ++t) ++cursor[taps_[t].source - span.first + 1];
    std::partial_sum(cursor, cursor + span.count + 1, cursor);
    for (const Rows& rows : rows_) {
      const int first = packed ? result.pack_size_ : rows.run.first;
      for (int i = 0; i < rows.run.count; ++i) {
        for (int t = starts_[rows.first + i], end = starts_[rows.first + i + 1]; t < end; ++t) {
          result.taps_[cursor[taps_[t].source - span.first]++] = {first + i, taps_[t].weight};
        }
      }
      if (packed) result.append_source(rows.run);
    }
    return result;
  }

  // Renumbers the sources as places in a pack that holds only the parts of the image that have taps.
  void pack_pixels(int base, int pixels) {
    std::vector<int> place(ceil_div(pixels, kGranule), -1);
    for (int t = 0; t < size_; ++t) place[taps_[t].source / kGranule] = 0;
    for (int granule = 0, granules = place.size(); granule < granules;) {
      const int first = granule;
      for (; granule < granules && place[granule] == 0 && granule - first < kMaxRun / kGranule; ++granule) {
        place[granule] = pack_size_ + (granule - first) * kGranule;
      }
      if (granule == first) {
        ++granule;
      } else {
        append_source(
            {base + first * kGranule, lesser((granule - first) * kGranule, pixels - first * kGranule)});
      }
    }
    for (int t = 0; t < size_; ++t) {
      const unsigned pixel = taps_[t].source;
      taps_[t].source = place[pixel / kGranule] + pixel % kGranule;
    }
  }

  void fill_pack(TileMover<T>& mover, const Planes& planes, ChannelRange channels, T* pack) const {
    for (Run run : sources_) {
      mover.read(planes, run, channels, pack);
      pack += padded(run.count) * kBlock<T>;
    }
  }

  // One row's product over N channels. Source s starts at from[s * stride].
  template <int N, Write kWrite = Write::kReplace>
  HOST_DEVICE void multiply_row(int row, const T* from, int64_t stride, T* to) const {
    constexpr int kVectors = N / kLanes<T>;
    const Tap<T>*first = taps_.data() + starts_[row], *end = taps_.data() + starts_[row + 1];
    if (end - first > kShortSum) return multiply_long_row<kVectors, kWrite>(first, end, from, stride, to);
    multiply_taps<Vec<T>, kVectors, kWrite>(first, end, from, stride, to);
  }

  const std::vector<Rows>& rows() const { return rows_; }
  bool has_taps(int first_row, int count) const { return starts_[first_row] != starts_[first_row + count]; }
  int pack_size() const { return pack_size_; }

 private:
  template <class Total, int kVectors, Write kWrite>
  static HOST_DEVICE void multiply_taps(const Tap<T>* tap, const Tap<T>* end, const T* from, int64_t stride,
                                        T* to) {
    Total sums[kVectors] = {};
    for (; tap < end; ++tap) {
      const T* source = from + tap->source * stride;
      UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] += tap->weight * load(source + v * kLanes<T>);
    }
    UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec<T> sum = sums[v];
      store(to + v * kLanes<T>, kWrite == Write::kAdd ? sum + load(to + v * kLanes<T>) : sum);
    }
  }

  template <int kVectors, Write kWrite>
  static __attribute__((noinline)) void multiply_long_row(const Tap<T>* first, const Tap<T>* end,
                                                          const T* from, int64_t stride, T* to) {
    multiply_taps<CompensatedSum<Vec<T>>, kVectors, kWrite>(first, end, from, stride, to);
  }

  static bool samples_share_pixels(const Patch<T>& patch) {
    const T across = magnitude(patch.across.x) + magnitude(patch.across.y);
    const T down = magnitude(patch.down.x) + magnitude(patch.down.y);
    return patch.rows * patch.columns > 4 || (patch.rows > 1 && across < patch.columns && down < patch.rows);
  }

  // Cuts at every multiple of `period`, where one image ends and the next begins.
  void append_rows(Run run, int row, int period) {
    while (run.count > 0) {
      const int within = run.first % period;
      const bool joins = within > 0 && !rows_.empty() && rows_.back().run.count < kMaxRun &&
                         rows_.back().run.first + rows_.back().run.count == run.first;
      if (!joins) rows_.push_back({{run.first, 0}, row});
      const int taken = std::min({run.count, period - within, kMaxRun - rows_.back().run.count});
      rows_.back().run.count += taken;
      run = {run.first + taken, run.count - taken};
      row += taken;
    }
  }

  void append_source(Run run) {
    sources_.push_back(run);
    pack_size_ += padded(run.count);
  }

  Run source_span() const {
    int low = INT_MAX, high = -1;
    for (int t = 0; t < size_; ++t) {
      low = lesser(low, taps_[t].source);
      high = greater(high, taps_[t].source);
    }
    return size_ ? Run{low, high - low + 1} : Run{0, 0};
  }

  Buffer<Tap<T>> taps_;
  Buffer<int> starts_;
  int size_ = 0;
  std::vector<Rows> rows_;
  std::vector<Run> sources_;  // what the pack holds, in order
  int pack_size_ = 0;
};

}  // namespace mmrot
