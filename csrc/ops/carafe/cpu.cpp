// A task packs a band of source rows, with a padded plane for each channel and phase. A tap is then one shift
// along a plane, and the result and both gradients are sums of products of shifted planes.
#include "common/parallel.h"
#include "common/simd.h"
#include "ops/carafe/carafe.h"

namespace mmrot::carafe {
namespace {

constexpr int kChunk = 16;  // channels that are packed at once
constexpr int kAtOnce = 4;  // planes that are multiplied by one load of another

int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

// Where a band's pixels lie in a plane. The zeros after one row also stand before the next.
struct Layout {
  int rows;
  int64_t pitch, origin, length;
  std::vector<int64_t> shifts;  // of each tap

  Layout(const Problem& p, int lanes) : pitch(p.features.width + p.radius()) {
    rows = std::min<int64_t>(p.features.height, std::max<int64_t>(4 * p.radius(), ceil_div(1024, pitch)));
    origin = round_up(p.radius() * (pitch + 1), lanes);
    // An odd number of vectors, or all planes would compete for the same sets of the cache.
    length = ((2 * origin / lanes + ceil_div(rows * pitch, lanes)) | 1) * lanes;
    for (int tap = 0; tap < p.taps(); ++tap)
      shifts.push_back((tap / p.kernel - p.radius()) * pitch + tap % p.kernel - p.radius());
  }

  int64_t bands(const Problem& p) const { return ceil_div(p.features.height, rows); }
  int64_t tasks(const Problem& p) const { return bands(p) * p.groups * p.features.images; }
};

struct Band {
  int image, group, top, rows;

  Band(const Problem& p, const Layout& layout, int64_t task)
      : image(task / layout.bands(p) / p.groups),
        group(task / layout.bands(p) % p.groups),
        top(task % layout.bands(p) * layout.rows),
        rows(std::min(layout.rows, p.features.height - top)) {}
};

// The packed planes of some channels of a tensor that is `scale` times as large as the source.
template <class S>
class Stack {
 public:
  using T = Sum<S>;

  Stack(const Layout& layout, int channels, int scale, int planes_per_channel)
      : layout_(layout), scale_(scale), step_(planes_per_channel * layout.length), data_(channels * step_) {
    zero();
  }

  int64_t channel_step() const { return step_; }
  T* at(int channel, int phase = 0) {
    return &data_[channel * step_ + phase * layout_.length + layout_.origin];
  }
  void zero() { std::fill(data_.begin(), data_.end(), T(0)); }

  // Takes in `halo` more rows above and below the band.
  void read(const Planes& from, const Band& band, int first, int count, int halo) {
    for (int row = -halo; row < band.rows + halo; ++row) {
      if (band.top + row >= 0 && band.top + row < from.height / scale_) {
        pair_row(from, band, row, first, count, [](T& packed, const S& stored) { packed = T(stored); });
        continue;
      }
      for (int64_t plane = 0; plane < count * step_; plane += layout_.length)
        std::fill_n(at(0) + plane + row * layout_.pitch, layout_.pitch, T(0));
    }
  }

  void write(const Planes& to, const Band& band, int first, int count) {
    for (int row = 0; row < band.rows; ++row)
      pair_row(to, band, row, first, count, [](const T& packed, S& stored) { stored = S(packed); });
  }

 private:
  template <class Move>
  void pair_row(const Planes& tensor, const Band& band, int row, int first, int count, const Move& move) {
    const int64_t width = tensor.width / scale_, length = layout_.length, step = step_;
    for (int down = 0; down < scale_; ++down) {
      const int64_t pixel = int64_t((band.top + row) * scale_ + down) * tensor.width;
      S* stored = tensor.at<S>(band.image, first) + pixel * tensor.pixel_stride();
      T* packed = at(0, down * scale_) + row * layout_.pitch;
      // With a constant scale the compiler vectorises this.
      const auto planar = [&](int scale) INLINE_LAMBDA {
        for (int c = 0; c < count; ++c) {
          T* __restrict plane = packed + c * step;
          S* __restrict line = stored + c * tensor.channel_stride();
          for (int64_t x = 0; x < width; ++x)
            for (int across = 0; across < scale; ++across)
              move(plane[across * length + x], line[x * scale + across]);
        }
      };
      if (!tensor.interleaved) {
        scale_ == 1 ? planar(1) : scale_ == 2 ? planar(2) : planar(scale_);
        continue;
      }
      for (int64_t x = 0; x < width; ++x) {
        for (int across = 0; across < scale_; ++across, stored += tensor.channels)
          for (int c = 0; c < count; ++c) move(packed[c * step + across * length + x], stored[c]);
      }
    }
  }

  const Layout& layout_;
  int scale_;
  int64_t step_;
  Buffer<T> data_;
};

// A vector from each of kAtOnce planes.
template <class T>
struct Sums {
  Vec<T> of[kAtOnce] = {};

  HOST_DEVICE void add_products(const T* one, const T* many, int64_t step) {
    const Vec<T> factor = load(one);
    UNROLL
    for (int i = 0; i < kAtOnce; ++i) of[i] += factor * load(many + i * step);
  }
  HOST_DEVICE void store_at(T* to, int64_t step) const {
    UNROLL
    for (int i = 0; i < kAtOnce; ++i) store(to + i * step, of[i]);
  }
  HOST_DEVICE void add_to(T* to, int64_t step) const {
    UNROLL
    for (int i = 0; i < kAtOnce; ++i) store(to + i * step, load(to + i * step) + of[i]);
  }
};

// One thread's memory, and what it does with a chunk of channels once that is packed.
template <class S>
struct Workspace {
  using T = Sum<S>;

  const Problem& p;
  const Layout& layout;
  const int phases = round_up(p.phases(), kAtOnce);
  Stack<S> features{layout, kChunk, 1, 1}, masks{layout, p.taps(), p.scale, phases};
  Stack<S> upsampled{layout, kChunk, p.scale, phases};  // the result, or its gradient

  // Calls body(first, count) for each chunk of the band's group, after packing its features.
  template <class Body>
  void for_each_chunk(const Band& band, const Body& body) {
    for (int done = 0; done < p.group_channels(); done += kChunk) {
      const int first = band.group * p.group_channels() + done;
      const int count = std::min(kChunk, p.group_channels() - done);
      features.read(p.features, band, first, count, p.radius());
      body(first, count);
    }
  }

  void reassemble(int64_t at, int channels) {
    for (int phase = 0; phase < phases; phase += kAtOnce) {
      for (int c = 0; c < channels; ++c) {
        Sums<T> sums;
        for (int tap = 0; tap < p.taps(); ++tap)
          sums.add_products(features.at(c) + at + layout.shifts[tap], masks.at(tap, phase) + at,
                            layout.length);
        sums.store_at(upsampled.at(c, phase) + at, layout.length);
      }
    }
  }

  void add_mask_gradients(int64_t at, int channels, Stack<S>& by_masks) {
    for (int phase = 0; phase < phases; phase += kAtOnce) {
      for (int tap = 0; tap < p.taps(); ++tap) {
        Sums<T> sums;
        for (int c = 0; c < channels; ++c)
          sums.add_products(features.at(c) + at + layout.shifts[tap], upsampled.at(c, phase) + at,
                            layout.length);
        sums.add_to(by_masks.at(tap, phase) + at, layout.length);
      }
    }
  }

  void feature_gradients(int64_t at, int channels, Stack<S>& by_features) {
    for (int c = 0; c < channels; c += kAtOnce) {
      Sums<T> sums;
      for (int phase = 0; phase < p.phases(); ++phase) {
        for (int tap = 0; tap < p.taps(); ++tap) {
          const int64_t reader = at - layout.shifts[tap];
          sums.add_products(masks.at(tap, phase) + reader, upsampled.at(c, phase) + reader,
                            upsampled.channel_step());
        }
      }
      sums.store_at(by_features.at(c) + at, layout.length);
    }
  }
};

}  // namespace

template <class S>
void reassemble(Cpu, S, const Problem& p, const Features& out) {
  constexpr int kStep = kLanes<Sum<S>>;
  const Layout layout(p, kStep);
  run_workers(layout.tasks(p), [&](TaskQueue& queue) {
    Workspace<S> work{p, layout};
    for (int64_t task; queue.take(task);) {
      const Band band(p, layout, task);
      work.masks.read(p.masks, band, band.group * p.taps(), p.taps(), 0);
      work.for_each_chunk(band, [&](int first, int count) {
        for (int64_t at = 0; at < band.rows * layout.pitch; at += kStep) work.reassemble(at, count);
        work.upsampled.write(out.planes(), band, first, count);
      });
    }
  });
}

template <class S>
void reassemble_backward(Cpu, S, const Problem& p, const Features& /*features*/, const Features& grad,
                         const Features& features_grad, const Features& masks_grad) {
  constexpr int kStep = kLanes<Sum<S>>;
  const Layout layout(p, kStep);
  run_workers(layout.tasks(p), [&](TaskQueue& queue) {
    Workspace<S> work{p, layout};
    Stack<S> by_features(layout, kChunk, 1, 1), by_masks(layout, p.taps(), p.scale, work.phases);
    for (int64_t task; queue.take(task);) {
      const Band band(p, layout, task);
      work.masks.read(p.masks, band, band.group * p.taps(), p.taps(), p.radius());
      by_masks.zero();
      work.for_each_chunk(band, [&](int first, int count) {
        work.upsampled.read(grad.planes(), band, first, count, p.radius());
        for (int64_t at = 0; at < band.rows * layout.pitch; at += kStep) {
          work.add_mask_gradients(at, count, by_masks);
          work.feature_gradients(at, count, by_features);
        }
        by_features.write(features_grad.planes(), band, first, count);
      });
      by_masks.write(masks_grad.planes(), band, band.group * p.taps(), p.taps());
    }
  });
}

}  // namespace mmrot::carafe

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::carafe::register_carafe<mmrot::Cpu>(m); }
