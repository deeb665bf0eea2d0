// A task is one head of one image, so no two threads add to one gradient. It first packs the head's keys:
// where they lie, a power of two apart, they would share a few of the cache's sets.
#include "common/parallel.h"
#include "common/simd.h"
#include "ops/ms_deform_attn/ms_deform_attn.h"

namespace mmrot::attention {
namespace {

// Rows of channels as T, each padded with zeros to whole vectors.
template <class T>
class Packed {
 public:
  Packed(int64_t rows, int channels)
      : rows_(rows),
        channels_(channels),
        pitch_(ceil_div(channels, kLanes<T>) * kLanes<T>),
        data_(rows * pitch_) {
    if (pitch_ != channels) zero();
  }

  int64_t pitch() const { return pitch_; }
  T* operator[](int64_t row) { return data_.data() + row * pitch_; }
  void zero() { std::fill(data_.begin(), data_.end(), T(0)); }

  template <class S>
  void read(const S* from, int64_t stride = 0) {
    for (int64_t row = 0; row < rows_; ++row) convert(from + row * stride, (*this)[row]);
  }
  template <class S>
  void write(S* to, int64_t stride = 0) {
    for (int64_t row = 0; row < rows_; ++row) convert((*this)[row], to + row * stride);
  }

 private:
  template <class From, class To>
  void convert(const From* __restrict from, To* __restrict to) const {
    for (int c = 0; c < channels_; ++c) to[c] = To(from[c]);
  }

  int64_t rows_;
  int channels_;
  int64_t pitch_;
  Buffer<T> data_;
};

template <class T, int N = kLanes<T>>
HOST_DEVICE T sum_of_lanes(Vec<T, N> vector) {
  if constexpr (N == 2) {
    return vector[0] + vector[1];
  } else {
    Vec<T, N / 2> halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return sum_of_lanes<T, N / 2>(halves[0] + halves[1]);
  }
}

template <class S>
std::vector<Level> checked_levels(const Problem<S>& p) {
  std::vector<Level> levels;
  for (int level = 0; level < p.levels; ++level) {
    STD_TORCH_CHECK(p.fits(level), "spatial_shapes and level_start_index put level ", level, " outside the ",
                    p.keys, " keys of value");
    levels.emplace_back(p, level);
  }
  return levels;
}

template <class S, class Visit>
HOST_DEVICE void for_each_sample(const Problem<S>& p, const std::vector<Level>& levels, int64_t row,
                                 const Visit& visit) {
  int64_t index = row * p.samples();
  for (const Level level : levels) {
    for (int point = 0; point < p.points; ++point) visit(Sample<S>(p, level, index++));
  }
}

}  // namespace

template <class S>
void attend(Cpu, const Tensor&, const Problem<S>& p, S* out) {
  using T = Sum<S>;
  const std::vector<Level> levels = checked_levels(p);
  if (p.rows() == 0) return;
  // Threads beyond one for each head share its queries.
  const int64_t parts = ceil_div(torch::stable::get_num_threads(), p.batch * p.heads);
  const int64_t part_size = ceil_div(p.queries, parts);
  run_workers(p.batch * p.heads * parts, [&](TaskQueue& queue) {
    Packed<T> value(p.keys, p.channels), sum(1, p.channels);
    const int64_t pitch = value.pitch();
    T *const keys = value[0], *const sums = sum[0];
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / parts / p.heads, first = task % parts * part_size;
      const int head = task / parts % p.heads;
      value.read(p.value + p.head_offset(image, head), p.key_stride());
      for (int64_t query = first; query < std::min(first + part_size, p.queries); ++query) {
        const int64_t row = p.row(image, query, head);
        sum.zero();
        for_each_sample(p, levels, row, [=](const Sample<S>& sample) INLINE_LAMBDA {
          const Taps<T> taps = sample.taps();
          if (!taps.on_map()) return;
          for (int64_t c = 0; c < pitch; c += kLanes<T>) {
            Vec<T> blend = {};
            UNROLL
            for (int tap = 0; tap < 4; ++tap)
              blend += taps.weight[tap] * load(keys + taps.key[tap] * pitch + c);
            store(sums + c, load(sums + c) + blend);
          }
        });
        sum.write(out + row * p.channels);
      }
    }
  });
}

template <class S>
void attend_backward(Cpu, const Tensor&, const Problem<S>& p, const Gradients<S>& grad,
                     bool /*deterministic*/) {
  using T = Sum<S>;
  const std::vector<Level> levels = checked_levels(p);
  run_workers(p.batch * p.heads, [&](TaskQueue& queue) {
    Packed<T> value(p.keys, p.channels), by_value(p.keys, p.channels), by_output(1, p.channels);
    const int64_t pitch = value.pitch();
    T *const keys = value[0], *const sums = by_value[0], *const incoming = by_output[0];
    for (int64_t task; queue.take(task);) {
      const int64_t image = task / p.heads;
      const int head = task % p.heads;
      value.read(p.value + p.head_offset(image, head), p.key_stride());
      by_value.zero();
      for (int64_t query = 0; query < p.queries; ++query) {
        const int64_t row = p.row(image, query, head);
        by_output.read(grad.output + row * p.channels);
        for_each_sample(p, levels, row, [=](const Sample<S>& sample) INLINE_LAMBDA {
          const Taps<T> taps = sample.taps();
          Vec<T> products[4] = {};
          for (int64_t c = 0; c < pitch && taps.on_map(); c += kLanes<T>) {
            const Vec<T> g = load(incoming + c);
            UNROLL
            for (int tap = 0; tap < 4; ++tap) {
              const int64_t at = taps.key[tap] * pitch + c;
              products[tap] += g * load(keys + at);
              store(sums + at, load(sums + at) + g * taps.weight[tap]);
            }
          }
          T dots[4];
          UNROLL
          for (int tap = 0; tap < 4; ++tap) dots[tap] = sum_of_lanes<T>(products[tap]);
          sample.write_gradients(dots, grad);
        });
      }
      by_value.write(grad.value + p.head_offset(image, head), p.key_stride());
    }
  });
}

}  // namespace mmrot::attention

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::attention::register_ms_deform_attn<mmrot::Cpu>(m); }
