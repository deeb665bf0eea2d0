// In each kernel a thread sums a small outer product in registers, so that a load serves four products or
// more. All three gather: there is no atomic, no zero fill and no scratch memory for planar tensors.
#include "common/launch.cuh"
#include "ops/carafe/carafe.h"

namespace mmrot::carafe {
namespace {

constexpr int kSide = 2, kPhases = kSide * kSide;  // a thread's square of phases
constexpr int kChannels = 8, kRows = 4, kTaps = 5;

// Shares out a grid of places, each with `parts` of work in each group. `run` successive threads take
// neighbouring places, and the next ones the same places' other parts, which find their operands in the
// cache.
struct Grid {
  int images, height, width, groups, parts, run;

  HOST_DEVICE int places() const { return images * height * width; }
  int64_t threads() const { return ceil_div(places(), run) * run * groups * parts; }
};

struct Share {
  int image, y, x, group, part;

  // False for a thread past the last place.
  __device__ bool take(const Grid& grid, int64_t thread) {
    const int64_t per_run = int64_t(grid.run) * grid.groups * grid.parts, run = thread / per_run;
    const int64_t within = thread - run * per_run, place = run * grid.run + (within & (grid.run - 1));
    if (place >= grid.places()) return false;
    const int job = int(grid.run == 1 ? within : within / kWarp), line = int(place) / grid.width;
    group = job / grid.parts, part = job % grid.parts;
    image = line / grid.height, y = line % grid.height, x = int(place) % grid.width;
    return true;
  }
};

// A warp lies along whichever axis is contiguous in `tensor`.
Grid grid_for(const Problem& p, const Planes& tensor, int height, int64_t parts) {
  STD_TORCH_CHECK(parts * p.groups <= INT_MAX, "features has too many channels for this scale_factor");
  return {p.features.images, height, p.features.width, p.groups, int(parts), tensor.interleaved ? 1 : kWarp};
}

HOST_DEVICE int channel_parts(const Problem& p) { return int(ceil_div(p.group_channels(), kChannels)); }
HOST_DEVICE int squares_across(const Problem& p) { return (p.scale + kSide - 1) / kSide; }

// The offsets of a thread's channels from its group's first. They are `parts` apart, so that neighbouring
// threads have neighbouring channels. Those past the group's end repeat its last, and are not stored.
__device__ void channel_offsets(const Problem& p, const Planes& tensor, int part,
                                int64_t (&offsets)[kChannels]) {
  UNROLL
  for (int c = 0; c < kChannels; ++c)
    offsets[c] = lesser(part + c * channel_parts(p), p.group_channels() - 1) * tensor.channel_stride();
}

// The output pixels of one square of a source pixel's phases. With an odd scale, the last squares repeat
// theirs.
__device__ void phase_pixels(const Problem& p, const Share& own, int square, int (&pixels)[kPhases]) {
  const int top = square / squares_across(p) * kSide, left = square % squares_across(p) * kSide;
  UNROLL
  for (int i = 0; i < kPhases; ++i) {
    const int down = lesser(top + i / kSide, p.scale - 1), across = lesser(left + i % kSide, p.scale - 1);
    pixels[i] = (own.y * p.scale + down) * p.masks.width + own.x * p.scale + across;
  }
}

__device__ bool inside(int index, int size) { return unsigned(index) < unsigned(size); }

// Phases times channels, summed over the taps.
template <class S>
struct Reassemble {
  Problem p;
  Planes out;
  Grid grid;

  __device__ void operator()(int64_t thread) const {
    using T = Sum<S>;
    Share own;
    if (!own.take(grid, thread)) return;
    const int part = own.part % channel_parts(p), first = own.group * p.group_channels();
    int pixels[kPhases];
    int64_t channels[kChannels];
    phase_pixels(p, own, own.part / channel_parts(p), pixels);
    channel_offsets(p, p.features, part, channels);
    const S* features = p.features.at<S>(own.image, first);
    const S* masks = p.masks.at<S>(own.image, own.group * p.taps());
    T sums[kPhases][kChannels] = {};
    for (int y = own.y - p.radius(); y <= own.y + p.radius(); ++y) {
      KEEP_LOOP
      for (int x = own.x - p.radius(); x <= own.x + p.radius(); ++x, masks += p.masks.channel_stride()) {
        if (!inside(y, p.features.height) || !inside(x, p.features.width)) continue;
        const S* source = features + (y * p.features.width + x) * p.features.pixel_stride();
        T weights[kPhases];
        UNROLL
        for (int i = 0; i < kPhases; ++i) weights[i] = T(masks[pixels[i] * p.masks.pixel_stride()]);
        UNROLL
        for (int c = 0; c < kChannels; ++c) {
          const T value = T(source[channels[c]]);
          UNROLL
          for (int i = 0; i < kPhases; ++i) sums[i][c] += weights[i] * value;
        }
      }
    }
    UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const int channel = part + c * channel_parts(p);
      if (channel >= p.group_channels()) continue;
      S* to = out.at<S>(own.image, first + channel);
      UNROLL
      for (int i = 0; i < kPhases; ++i) to[pixels[i] * out.pixel_stride()] = S(sums[i][c]);
    }
  }
};

// A column of source pixels times channels, summed over the output pixels whose windows reach them.
template <class S>
struct FeatureGradients {
  Problem p;
  Planes grad, out;
  Grid grid;

  __device__ void operator()(int64_t thread) const {
    using T = Sum<S>;
    Share own;
    if (!own.take(grid, thread)) return;
    const int top = own.y * kRows, first = own.group * p.group_channels(), radius = p.radius();
    int64_t channels[kChannels];
    channel_offsets(p, grad, own.part, channels);
    const S* incoming = grad.at<S>(own.image, first);
    const S* masks = p.masks.at<S>(own.image, own.group * p.taps());
    const int64_t tap_row = p.kernel * p.masks.channel_stride();
    T sums[kRows][kChannels] = {};
    for (int y = greater(top - radius, 0); y < lesser(top + kRows + radius, out.height); ++y) {
      const int first_row = top - y + radius;  // of the window at y
      for (int x = own.x - radius; x <= own.x + radius; ++x) {
        if (!inside(x, out.width)) continue;
        const int64_t tap = first_row * tap_row + (own.x - x + radius) * p.masks.channel_stride();
        for (int down = 0; down < p.scale; ++down) {
          const int start = (y * p.scale + down) * grad.width + x * p.scale;
          KEEP_LOOP
          for (int pixel = start; pixel < start + p.scale; ++pixel) {
            T values[kChannels];
            UNROLL
            for (int c = 0; c < kChannels; ++c)
              values[c] = T(incoming[pixel * grad.pixel_stride() + channels[c]]);
            UNROLL
            for (int i = 0; i < kRows; ++i) {
              if (!inside(first_row + i, p.kernel)) continue;
              const T weight = T(masks[tap + i * tap_row + pixel * p.masks.pixel_stride()]);
              UNROLL
              for (int c = 0; c < kChannels; ++c) sums[i][c] += weight * values[c];
            }
          }
        }
      }
    }
    UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const int channel = own.part + c * channel_parts(p);
      UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (channel >= p.group_channels() || top + i >= out.height) continue;
        out.at<S>(own.image, first + channel)[((top + i) * out.width + own.x) * out.pixel_stride()] =
            S(sums[i][c]);
      }
    }
  }
};

// Phases times taps, summed over the channels. All three tensors are planar.
template <class S>
struct MaskGradients {
  Problem p;
  Planes features, grad, out;
  Grid grid;

  __device__ void operator()(int64_t thread) const {
    using T = Sum<S>;
    Share own;
    if (!own.take(grid, thread)) return;
    const int squares = squares_across(p) * squares_across(p), first_tap = own.part / squares * kTaps;
    int pixels[kPhases], sources[kTaps];
    phase_pixels(p, own, own.part % squares, pixels);
    UNROLL
    for (int t = 0; t < kTaps; ++t) {
      const int tap = first_tap + t, y = own.y + tap / p.kernel - p.radius(),
                x = own.x + tap % p.kernel - p.radius();
      sources[t] = inside(y, features.height) && inside(x, features.width) ? y * features.width + x : -1;
    }
    const S* values = features.at<S>(own.image, own.group * p.group_channels());
    const S* incoming = grad.at<S>(own.image, own.group * p.group_channels());
    T sums[kTaps][kPhases] = {};
    for (int c = 0; c < p.group_channels(); ++c, values += features.pixels(), incoming += grad.pixels()) {
      T gradients[kPhases];
      UNROLL
      for (int i = 0; i < kPhases; ++i) gradients[i] = T(incoming[pixels[i]]);
      UNROLL
      for (int t = 0; t < kTaps; ++t) {
        const T value = sources[t] < 0 ? T(0) : T(values[sources[t]]);
        UNROLL
        for (int i = 0; i < kPhases; ++i) sums[t][i] += value * gradients[i];
      }
    }
    UNROLL
    for (int t = 0; t < kTaps; ++t) {
      if (first_tap + t >= p.taps()) continue;
      S* to = out.at<S>(own.image, own.group * p.taps() + first_tap + t);
      UNROLL
      for (int i = 0; i < kPhases; ++i) to[pixels[i]] = S(sums[t][i]);
    }
  }
};

}  // namespace

template <class S>
void reassemble(Cuda, S, const Problem& p, const Features& out) {
  const int64_t squares = squares_across(p) * squares_across(p);
  const Grid grid = grid_for(p, p.features, p.features.height, squares * channel_parts(p));
  for_each_index(Cuda{}, out.tensor(), grid.threads(), Reassemble<S>{p, out.planes(), grid});
}

template <class S>
void reassemble_backward(Cuda, S, const Problem& p, const Features& features, const Features& grad,
                         const Features& by_features, const Features& by_masks) {
  const Grid columns = grid_for(p, grad.planes(), ceil_div(p.features.height, kRows), channel_parts(p));
  for_each_index(Cuda{}, grad.tensor(), columns.threads(),
                 FeatureGradients<S>{p, grad.planes(), by_features.planes(), columns});

  const Features source(torch::stable::contiguous(features.tensor()));
  const Features incoming(torch::stable::contiguous(grad.tensor()));
  const int64_t squares = squares_across(p) * squares_across(p);
  const Grid pixels = grid_for(p, source.planes(), p.features.height, squares * ceil_div(p.taps(), kTaps));
  for_each_index(Cuda{}, grad.tensor(), pixels.threads(),
                 MaskGradients<S>{p, source.planes(), incoming.planes(), by_masks.planes(), pixels});
}

}  // namespace mmrot::carafe

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::carafe::register_carafe<mmrot::Cuda>(m); }
