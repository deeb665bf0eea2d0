// A team on CUDA: the threads of a warp. See team.h.
#pragma once

#include "common/launch.cuh"
#include "common/team.h"

namespace mmrot {

template <class T>
struct Team<Cuda, T> {
  using Number = T;
  using V = T;
  static constexpr int kWidth = kWarp;
  static constexpr unsigned kAll = kAllLanes;

  static __device__ int lane() { return threadIdx.x % kWarp; }

  static __device__ unsigned bits(bool mask) { return __ballot_sync(kAll, mask); }
  static __device__ V load(const T* from) { return from[lane()]; }
  static __device__ void store(T* to, V value) { to[lane()] = value; }
  static __device__ T at(V value, int lane) { return __shfl_sync(kAll, value, lane); }
  static __device__ T own(V value, int) { return value; }

  template <class Group>
  static __device__ Group spread(const Group& item) {
    return item;
  }

  static __device__ T least(V value) {
    for (int step = kWarp / 2; step > 0; step /= 2) value = lesser(__shfl_xor_sync(kAll, value, step), value);
    return value;
  }

  template <class Body>
  static TEAM_CODE void in_turn(unsigned lanes, const Body& body) {
    for (; lanes; lanes &= lanes - 1) body(__ffs(lanes) - 1);
  }

  template <class Body>
  static TEAM_CODE void each(unsigned lanes, const Body& body) {
    if (lanes >> lane() & 1) body(lane());
  }

  template <class Body>
  static TEAM_CODE V map(unsigned lanes, T otherwise, const Body& body) {
    return lanes >> lane() & 1 ? T(body(lane())) : otherwise;
  }

  static __device__ int32_t exchange(int32_t* address, int32_t value) { return atomicExch(address, value); }

  class Shortlist {
   public:
    __device__ Shortlist(int size, T limit) : size_(size), own_{limit, -1} {}

    __device__ Ranked<T> operator[](int place) const {
      return {at(own_.key, place), __shfl_sync(kAll, own_.item, place)};
    }

    __device__ void offer(V key, unsigned lanes, int32_t first_item) {
      while ((lanes &= bits(key <= at(own_.key, size_ - 1)))) {
        const int from = __ffs(lanes) - 1;
        lanes &= lanes - 1;
        const Ranked<T> entry{at(key, from), first_item + from};
        const Ranked<T> ahead = (*this)[greater(lane() - 1, 0)];
        if (entry.is_ahead_of(own_)) own_ = lane() > 0 && entry.is_ahead_of(ahead) ? ahead : entry;
      }
    }

    template <class Body>
    TEAM_CODE void each(const Body& body) const {
      if (lane() < size_) body(lane(), own_);
    }

   private:
    const int size_;
    Ranked<T> own_;
  };
};

// Small blocks spread a few dozen tasks over as many multiprocessors.
constexpr int kTeamThreads = 2 * kWarp;

// Unless it is told that one block is enough, ptxas spills registers to fit more.
template <class Step>
__global__ void __launch_bounds__(kTeamThreads, 1) team_kernel(int64_t count, GRID_CONSTANT Step step) {
  for (int64_t thread : thread_tasks(count * kWarp)) step(thread / kWarp);
}

template <class Step>
void for_each_task(Cuda, const Tensor& input, int64_t count, const Step& step) {
  launch(team_kernel<Step>, input, ceil_div(count * kWarp, kTeamThreads), kTeamThreads, count, step);
}

}  // namespace mmrot
