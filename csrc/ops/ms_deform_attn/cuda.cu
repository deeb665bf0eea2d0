// A team of lanes takes one row, 32 channels at a time, with a packet of N of them in each lane. Each lane
// places one sample and passes its taps to the team, so a location and its weight are read once.
#include "ops/ms_deform_attn/ms_deform_attn.h"
#include "sampling/fixed_point.cuh"

namespace mmrot::attention {
namespace {

constexpr int kThreads = 256, kSlice = 32;

// A block's teams take successive queries of one head. In an encoder those sample the same few keys.
template <int N>
struct Team {
  static constexpr int kSize = kSlice / N, kPerBlock = kThreads / kSize;

  int lane, first_thread;
  bool active;
  int64_t row, head_offset;

  template <class S>
  HOST_DEVICE static int64_t blocks(const Problem<S>& p) {
    return p.batch * p.heads * ceil_div(p.queries, kPerBlock);
  }

  template <class S>
  __device__ Team(const Problem<S>& p, int64_t block)
      : lane(threadIdx.x % kSize), first_thread(threadIdx.x - lane) {
    const int64_t tiles = ceil_div(p.queries, kPerBlock), tile = block / p.heads, image = tile / tiles;
    const int64_t query = (tile - image * tiles) * kPerBlock + threadIdx.x / kSize;
    const int head = int(block - tile * p.heads);
    active = query < p.queries;
    row = p.row(image, query, head);
    head_offset = p.head_offset(image, head);
  }

  template <class S>
  __device__ bool owns(const Problem<S>& p, int first) const {
    return active && first + lane < p.samples();
  }

  // Puts the taps of the samples from `first` on in `staged`, and returns this lane's sample.
  template <class S>
  __device__ Sample<S> place(const Problem<S>& p, int first, Taps<Sum<S>>* staged) const {
    Sample<S> own;
    if (owns(p, first))
      own = Sample<S>(p, Level(p, (first + lane) / p.points), row * p.samples() + first + lane);
    __syncwarp();
    staged[threadIdx.x] = own.taps();
    __syncwarp();
    return own;
  }
};

// Shared memory takes no type that has initialisers.
template <class T>
__device__ Taps<T>* staged_taps() {
  __shared__ Packet<char> memory[kThreads * sizeof(Taps<T>) / sizeof(Packet<char>)];
  return reinterpret_cast<Taps<T>*>(memory);
}

template <int N, class S>
__device__ Packet<S, N> packet_at(const S* from) {
  return *reinterpret_cast<const Packet<S, N>*>(from);
}

template <class S, int N>
__global__ void __launch_bounds__(kThreads) forward_kernel(GRID_CONSTANT Problem<S> p, S* out) {
  using T = Sum<S>;
  Taps<T>* staged = staged_taps<T>();
  // To raise an error, the host would have to wait.
  T initial = 0;
  for (int level = 0; level < p.levels; ++level) initial = p.fits(level) ? initial : T(NAN);
  for (int64_t block : block_tasks(Team<N>::blocks(p))) {
    const Team<N> team(p, block);
    for (int slice = 0; slice < p.channels; slice += kSlice) {
      const int channel = slice + team.lane * N;
      const bool has_channels = team.active && channel < p.channels;
      const S* keys = p.value + team.head_offset + (has_channels ? channel : 0);
      T sums[N];
      UNROLL
      for (int i = 0; i < N; ++i) sums[i] = initial;
      for (int first = 0; first < p.samples(); first += team.kSize) {
        team.place(p, first, staged);
        if (!has_channels) continue;
        for (int member = 0; member < team.kSize; ++member) {
          const Taps<T> taps = staged[team.first_thread + member];
          if (!taps.on_map()) continue;
          UNROLL
          for (int tap = 0; tap < 4; ++tap) {
            const Packet<S, N> key = packet_at<N>(keys + int64_t(taps.key[tap]) * p.key_stride());
            UNROLL
            for (int i = 0; i < N; ++i) sums[i] += taps.weight[tap] * T(key.at[i]);
          }
        }
      }
      if (!has_channels) continue;
      Packet<S, N> result;
      UNROLL
      for (int i = 0; i < N; ++i) result.at[i] = S(sums[i]);
      *reinterpret_cast<Packet<S, N>*>(out + team.row * p.channels + channel) = result;
    }
  }
}

// A is the type in which the value's gradient is summed. For the atomics a lane takes channels a team's size
// apart, and not its packet: each instruction then fills whole sectors.
template <class S, int N, class A>
__global__ void __launch_bounds__(kThreads, 2)
    backward_kernel(GRID_CONSTANT Problem<S> p, Gradients<S> grad, A* sums, FixedPoint fixed) {
  using T = Sum<S>;
  constexpr int kTeam = Team<N>::kSize;
  Taps<T>* staged = staged_taps<T>();
  double scale = 0;
  if constexpr (std::is_same_v<A, Fixed>) scale = 1 / fixed.unit();
  for (int64_t block : block_tasks(Team<N>::blocks(p))) {
    const Team<N> team(p, block);
    for (int first = 0; first < p.samples(); first += kTeam) {
      const Sample<S> own = team.place(p, first, staged);
      T own_dots[4] = {};
      for (int slice = 0; slice < p.channels; slice += kSlice) {
        const int left = team.active ? p.channels - slice : 0;
        const int64_t incoming = team.row * p.channels + slice;
        T packed[N] = {}, spread[N] = {};
        UNROLL
        for (int i = 0; i < N; ++i) {
          if (team.lane * N < left) packed[i] = T(grad.output[incoming + team.lane * N + i]);
          if (team.lane + i * kTeam < left) spread[i] = T(grad.output[incoming + team.lane + i * kTeam]);
        }
        KEEP_LOOP
        for (int member = 0; member < lesser(kTeam, p.samples() - first); ++member) {
          const Taps<T> taps = staged[team.first_thread + member];
          const auto offset = [&](int tap) {
            return team.head_offset + slice + int64_t(taps.key[tap]) * p.key_stride();
          };
          T dots[4] = {};
          if (taps.on_map() && team.lane * N < left) {
            UNROLL
            for (int tap = 0; tap < 4; ++tap) {
              const Packet<S, N> key = packet_at<N>(p.value + offset(tap) + team.lane * N);
              UNROLL
              for (int i = 0; i < N; ++i) dots[tap] += packed[i] * T(key.at[i]);
            }
          }
          UNROLL
          for (int tap = 0; tap < 4; ++tap) {
            if (taps.weight[tap] == 0) continue;
            A* to = sums + offset(tap) + team.lane;
            UNROLL
            for (int i = 0; i < N; ++i) {
              if (team.lane + i * kTeam >= left) continue;
              const T term = taps.weight[tap] * spread[i];
              if constexpr (std::is_same_v<A, Fixed>) {
                if (is_finite(scale)) atomicAdd(to + i * kTeam, Fixed(std::llrint(term * scale)));
              } else {
                atomicAdd(to + i * kTeam, term);
              }
            }
          }
          UNROLL
          for (int tap = 0; tap < 4; ++tap) {
            const T dot = warp_sum<kTeam>(dots[tap]);
            if (member == team.lane) own_dots[tap] += dot;
          }
        }
      }
      if (team.owns(p, first)) own.write_gradients(own_dots, grad);
    }
  }
}

template <class S, class A>
struct StoreSums {
  const A* sums;
  S* to;
  FixedPoint fixed;

  __device__ void operator()(int64_t i) const {
    if constexpr (std::is_same_v<A, Fixed>) {
      to[i] = S(Sum<S>(int64_t(sums[i]) * fixed.unit()));
    } else {
      to[i] = S(sums[i]);
    }
  }
};

template <int N, class S>
bool has_packets(const Problem<S>& p) {
  return p.channels % N == 0 && reinterpret_cast<uintptr_t>(p.value) % sizeof(Packet<S, N>) == 0;
}

template <class S, class A>
void add_gradients(const Tensor& by_value, const Problem<S>& p, const Gradients<S>& grad, Tensor scratch,
                   FixedPoint fixed) {
  // With more channels to a lane, a team's atomics would fill only part of a sector.
  constexpr int N = std::min(4, Packet<S>::kSize);
  A* sums = data_of<A>(torch::stable::zero_(scratch));
  if (has_packets<N>(p)) {
    launch(backward_kernel<S, N, A>, by_value, Team<N>::blocks(p), kThreads, p, grad, sums, fixed);
  } else {
    launch(backward_kernel<S, 1, A>, by_value, Team<1>::blocks(p), kThreads, p, grad, sums, fixed);
  }
  if constexpr (!std::is_same_v<A, S>)
    for_each_index(Cuda{}, by_value, by_value.numel(), StoreSums<S, A>{sums, grad.value, fixed});
}

}  // namespace

template <class S>
void attend(Cuda, const Tensor& value, const Problem<S>& p, S* out) {
  constexpr int N = Packet<S>::kSize;
  if (has_packets<N>(p)) return launch(forward_kernel<S, N>, value, Team<N>::blocks(p), kThreads, p, out);
  launch(forward_kernel<S, 1>, value, Team<1>::blocks(p), kThreads, p, out);
}

template <class S>
void attend_backward(Cuda, const Tensor& by_value, const Problem<S>& p, const Gradients<S>& grad,
                     bool deterministic) {
  using T = Sum<S>;
  const Shape shape{by_value.numel()};
  if (!deterministic)
    return add_gradients<S, T>(by_value, p, grad,
                               std::is_same_v<S, T> ? by_value : new_empty<T>(by_value, shape), {});
  const Tensor largest = new_zeros<double>(by_value, {2});
  double* bounds = data_of<double>(largest);
  find_largest(by_value, grad.output, p.rows() * p.channels, bounds);
  find_largest(by_value, p.weights, p.rows() * p.samples(), bounds + 1);
  add_gradients<S, Fixed>(by_value, p, grad, new_empty<int64_t>(by_value, shape),
                          {bounds, double(p.queries) * p.samples()});
}

}  // namespace mmrot::attention

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::attention::register_ms_deform_attn<mmrot::Cuda>(m); }
