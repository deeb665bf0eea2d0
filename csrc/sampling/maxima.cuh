// Max pooling on CUDA: a thread for each cell and a few of its channels.
#pragma once

#include "common/launch.cuh"
#include "sampling/backend.h"
#include "sampling/direct.h"

namespace mmrot {

template <class S, int N>
struct AddTap {
  using T = Sum<S>;
  const Planes& map;
  int image;
  StridedChannels<N> channels;
  T (&sums)[N];

  HOST_DEVICE void operator()(int y, int x, T weight) const {
    const S* pixel = map.at<S>(image, channels.first) + (y * map.width + x) * map.pixel_stride();
    channels.for_each(map,
                      [&](int i, int64_t offset) INLINE_LAMBDA { sums[i] += weight * T(pixel[offset]); });
  }
};

// One bin's largest sample, and where it lies, for a few channels.
template <class S>
struct MaxOfBin {
  using T = Sum<S>;
  static constexpr int kChannels = 8;
  Sampling<T> sampling;
  Pyramid maps;
  Planes cells;
  T* argmax;  // (RoIs, channels, bins, 2)

  int64_t tasks() const { return cells.positions() * ceil_div(cells.channels, kChannels); }

  HOST_DEVICE void operator()(int64_t task) const {
    const int bins = sampling.cells(), slices = int(ceil_div(cells.channels, kChannels));
    const int bin = int(task % bins), roi = int(task / bins / slices);
    const StridedChannels<kChannels> channels{int(task / bins % slices) * kChannels, cells.channels};
    const Cell<T> cell(sampling, roi, 0, bin);
    const Planes map = maps.level[cell.patch().level];
    T best[kChannels] = {};
    Point<T> where[kChannels];
    UNROLL
    for (int i = 0; i < kChannels; ++i) where[i] = {-1, -1};
    bool first = true;
    const auto consider = [&](Point<T> point) INLINE_LAMBDA {
      T values[kChannels] = {};
      cell.for_each_tap_of(point, map.height, map.width, Quantity::kValue,
                           AddTap<S, kChannels>{map, cell.patch().image, channels, values});
      channels.for_each(map, [&](int i, int64_t) INLINE_LAMBDA {
        if (first || values[i] > best[i]) best[i] = values[i], where[i] = point;
      });
      first = false;
    };
    if (!cell.misses(map.height, map.width)) {
      cell.for_each_sample(map.height, map.width, consider);
    } else if (sampling.samples(cell.patch()) > 0) {
      consider({-2, -2});  // Every sample is off the map, so any such point stands for them.
    }
    write_cell<S>(cells, roi * bins + bin, channels, best);
    channels.for_each(map, [&](int i, int64_t) INLINE_LAMBDA {
      T* place = argmax + ((int64_t(roi) * cells.channels + channels.first + i) * bins + bin) * 2;
      place[0] = where[i].x, place[1] = where[i].y;
    });
  }
};

template <class T>
void gather_maxima(Cuda, const Sampling<T>& sampling, const Levels& maps, const Features& cells, T* argmax) {
  dispatch_storage<T>(cells, [&](auto stored) {
    const MaxOfBin<decltype(stored)> body{sampling, pyramid_of(maps), cells.planes(), argmax};
    for_each_index(Cuda{}, cells.tensor(), body.tasks(), body);
  });
}

}  // namespace mmrot
