// Multi-scale deformable attention: each head of each query sums a few weighted bilinear samples of each
// level.
#pragma once

#include "sampling/sampling.h"

namespace mmrot::attention {

// The four keys around a sample, and their weights with the attention's.
template <class T>
struct alignas(16) Taps {
  int key[4] = {-1, -1, -1, -1};
  T weight[4] = {};

  HOST_DEVICE bool on_map() const { return key[0] >= 0; }
};

// A row is one head of one query. It has `points` samples on each level.
template <class S>
struct Problem {
  using T = Sum<S>;

  const S* value;                  // (batch, keys, heads, channels)
  const int64_t *shapes, *starts;  // (levels, 2), height first, and (levels)
  const T *locations, *weights;    // (rows, samples, 2), x first, and (rows, samples)
  int64_t batch, queries;
  int keys, heads, channels, levels, points;

  HOST_DEVICE int samples() const { return levels * points; }
  HOST_DEVICE int key_stride() const { return heads * channels; }
  HOST_DEVICE int64_t rows() const { return batch * queries * heads; }
  HOST_DEVICE int64_t row(int64_t image, int64_t query, int head) const {
    return (image * queries + query) * heads + head;
  }
  // The offset in `value` of a head's first key.
  HOST_DEVICE int64_t head_offset(int64_t image, int head) const {
    return image * keys * key_stride() + head * channels;
  }
  // Whether the level lies among the keys.
  HOST_DEVICE bool fits(int level) const {
    const uint64_t height = shapes[2 * level], width = shapes[2 * level + 1], start = starts[level];
    return (height | width | start) <= INT_MAX && start + height * width <= uint64_t(keys);
  }
};

struct Level {
  int height = 0, width = 0, start = 0;

  Level() = default;
  // One that does not fit has no pixels.
  template <class S>
  HOST_DEVICE Level(const Problem<S>& p, int level) {
    if (!p.fits(level) || p.shapes[2 * level] == 0 || p.shapes[2 * level + 1] == 0) return;
    height = int(p.shapes[2 * level]), width = int(p.shapes[2 * level + 1]), start = int(p.starts[level]);
  }
};

template <class S>
struct Gradients {
  const S* output;
  S* value;
  Sum<S>*locations, *weights;
};

template <class S>
class Sample {
 public:
  using T = Sum<S>;

  Sample() = default;
  // `index` counts samples through all the rows.
  HOST_DEVICE Sample(const Problem<S>& p, Level level, int64_t index)
      : level_(level), index_(index), attention_(p.weights[index]) {
    const T x = p.locations[2 * index] * level.width - T(0.5);
    const T y = p.locations[2 * index + 1] * level.height - T(0.5);
    on_map_ =
        level.height && y_.place(y, level.height, Border::kZero) && x_.place(x, level.width, Border::kZero);
  }

  HOST_DEVICE Taps<T> taps() const {
    Taps<T> taps;
    if (!on_map_) return taps;
    UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      taps.key[tap] = level_.start + y_.pixel[tap / 2] * level_.width + x_.pixel[tap % 2];
      taps.weight[tap] = attention_ * y_.weight[tap / 2] * x_.weight[tap % 2];
    }
    return taps;
  }

  // `dots` are the products of each tap's channels with the row's gradient.
  HOST_DEVICE void write_gradients(const T (&dots)[4], const Gradients<S>& grad) const {
    T by_x = 0, by_y = 0, by_weight = 0;
    if (on_map_) {
      UNROLL
      for (int i = 0; i < 2; ++i) {
        const T along = dots[2 * i] * x_.weight[0] + dots[2 * i + 1] * x_.weight[1];
        by_weight += y_.weight[i] * along;
        by_y += y_.derivative[i] * along;
        by_x += y_.weight[i] * (dots[2 * i] * x_.derivative[0] + dots[2 * i + 1] * x_.derivative[1]);
      }
      by_x *= attention_ * level_.width;
      by_y *= attention_ * level_.height;
    }
    grad.locations[2 * index_] = by_x;
    grad.locations[2 * index_ + 1] = by_y;
    grad.weights[index_] = by_weight;
  }

 private:
  Level level_;
  int64_t index_ = 0;
  T attention_ = 0;
  Lerp<T> y_{}, x_{};
  bool on_map_ = false;
};

// Calls body(problem) while the dense copies that it points to are alive.
template <class Body>
auto with_problem(const Tensor& value, const Tensor& shapes, const Tensor& starts, const Tensor& locations,
                  const Tensor& weights, const Body& body) {
  return dispatch_features(value, [&](auto stored) {
    using S = decltype(stored);
    const Dense<S> v(value, "value", {kAny, kAny, kAny, kAny}, value);
    const Dense<int64_t> sizes(shapes, "spatial_shapes", {kAny, 2}, value);
    const int64_t batch = v.size(0), keys = v.size(1), heads = v.size(2), levels = sizes.size(0);
    const Dense<int64_t> firsts(starts, "level_start_index", {levels}, value);
    const Dense<Sum<S>> at(locations, "sampling_locations", {batch, kAny, heads, levels, kAny, 2}, value);
    const int64_t queries = at.size(1), points = at.size(4), channels = v.size(3);
    const Dense<Sum<S>> by(weights, "attention_weights", {batch, queries, heads, levels, points}, value);
    STD_TORCH_CHECK(std::max({keys, heads, channels, levels, points}) < (1 << 30) &&
                        std::max(heads * channels, levels * points) < (1 << 30),
                    "value must have fewer than 2^30 keys and channels, and a head as few samples");
    return body(Problem<S>{v.data(), sizes.data(), firsts.data(), at.data(), by.data(), batch, queries,
                           int(keys), int(heads), int(channels), int(levels), int(points)});
  });
}

template <class Device>
Tensor forward(Tensor value, Tensor shapes, Tensor starts, Tensor locations, Tensor weights) {
  return with_problem(value, shapes, starts, locations, weights, [&](const auto& p) {
    using S = std::decay_t<decltype(*p.value)>;
    const Tensor out = new_empty<S>(value, {p.batch, p.queries, p.key_stride()});
    attend(Device{}, value, p, data_of<S>(out));
    return out;
  });
}

template <class Device>
std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, Tensor value, Tensor shapes, Tensor starts,
                                            Tensor locations, Tensor weights, bool deterministic) {
  return with_problem(value, shapes, starts, locations, weights, [&](const auto& p) {
    using S = std::decay_t<decltype(*p.value)>;
    using T = Sum<S>;
    const Dense<S> output(grad, "grad", {p.batch, p.queries, p.key_stride()}, value);
    const Tensor by_value = new_empty<S>(value, {p.batch, p.keys, p.heads, p.channels});
    const Tensor by_location = new_empty<T>(value, {p.batch, p.queries, p.heads, p.levels, p.points, 2});
    const Tensor by_weight = new_empty<T>(value, {p.batch, p.queries, p.heads, p.levels, p.points});
    const Gradients<S> gradients{output.data(), data_of<S>(by_value), data_of<T>(by_location),
                                 data_of<T>(by_weight)};
    attend_backward(Device{}, by_value, p, gradients, deterministic);
    return std::tuple(by_value, by_location, by_weight);
  });
}

template <class Device, class Library>
void register_ms_deform_attn(Library& m) {
  m.impl("ms_deform_attn", TORCH_BOX(&forward<Device>));
  m.impl("ms_deform_attn_backward", TORCH_BOX(&backward<Device>));
}

}  // namespace mmrot::attention
