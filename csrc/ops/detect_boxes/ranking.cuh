// Choosing and sorting ranks on the device, where only the device knows how many there are.
#pragma once

#include "common/launch.cuh"
#include "ops/detect_boxes/detect_boxes.h"

namespace mmrot {

constexpr int kRankThreads = 512, kRun = 2048;

// The least of the `wanted` greatest among rank_at(0 … count - 1), or a bound just below it. A rank of 0 is
// an empty place. The whole block calls this, and it settles eight bits a pass until no choice is left.
template <class RankAt>
__device__ Rank cutoff_rank(const RankAt& rank_at, int64_t count, int64_t wanted) {
  constexpr int kBins = 256, kBinsPerLane = kBins / kWarp;
  __shared__ unsigned bins[kBins], chosen_bin, above_chosen, in_chosen;
  Rank prefix = 0;
  for (int shift = 56; shift >= 0 && count > wanted; shift -= 8) {
    if (threadIdx.x < kBins) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Rank rank = rank_at(i);
      if (rank && (rank ^ prefix) >> shift < kBins) atomicAdd(bins + (rank >> shift) % kBins, 1u);
    }
    __syncthreads();
    if (threadIdx.x < kWarp) {
      const int lane = threadIdx.x, top = kBins - 1 - lane * kBinsPerLane;
      unsigned own = 0;
      for (int k = 0; k < kBinsPerLane; ++k) own += bins[top - k];
      unsigned through = own;
      for (int step = 1; step < kWarp; step *= 2) {
        const unsigned earlier = __shfl_up_sync(kAllLanes, through, step);
        if (lane >= step) through += earlier;
      }
      // With too few ranks, the last lane ends in bin 0.
      unsigned above = through - own;
      if (above < wanted && (through >= wanted || lane == kWarp - 1)) {
        int bin = top;
        while (bin > 0 && above + bins[bin] < wanted) above += bins[bin--];
        chosen_bin = bin, above_chosen = above, in_chosen = bins[bin];
      }
    }
    __syncthreads();
    prefix |= Rank(chosen_bin) << shift;
    wanted -= above_chosen;
    if (in_chosen <= wanted) break;
  }
  return greater<Rank>(prefix, 1);
}

// Appends the `wanted` greatest ranks to a list, in no order, each as `stored` makes it.
template <class RankAt, class Stored>
__device__ void append_best(const RankAt& rank_at, int64_t count, int64_t wanted, Rank* list,
                            unsigned* length, const Stored& stored) {
  const Rank cutoff = cutoff_rank(rank_at, count, wanted);
  const int lane = threadIdx.x % kWarp;
  for (int64_t first = 0; first < count; first += blockDim.x) {
    const Rank rank = first + threadIdx.x < count ? rank_at(first + threadIdx.x) : 0;
    const unsigned chosen = __ballot_sync(kAllLanes, rank >= cutoff);
    if (!chosen) continue;
    const unsigned start =
        __shfl_sync(kAllLanes, lane == 0 ? atomicAdd(length, unsigned(__popc(chosen))) : 0u, 0);
    if (rank >= cutoff) list[start + __popc(chosen & ((1u << lane) - 1))] = stored(rank);
  }
}

// Sorts each run of kRun ranks in every list, greatest first, by a bitonic network.
static __global__ void __launch_bounds__(kRankThreads)
    sort_runs(Rank* lists, const unsigned* lengths, int64_t list_count, int64_t capacity) {
  __shared__ Rank run[kRun];
  for (int64_t task : block_tasks(list_count * ceil_div(capacity, kRun))) {
    const int64_t list = task % list_count, start = task / list_count * kRun;
    const int size = clamp<int64_t>(lengths[list] - start, 0, kRun);
    Rank* ranks = lists + list * capacity + start;
    int padded = 1;
    while (padded < size) padded *= 2;
    for (int i = threadIdx.x; i < padded; i += kRankThreads) run[i] = i < size ? ranks[i] : 0;
    __syncthreads();
    for (int width = 2; width <= padded; width *= 2) {
      for (int step = width / 2; step > 0; step /= 2) {
        for (int pair = threadIdx.x; pair < padded / 2; pair += kRankThreads) {
          const int i = 2 * pair - (pair & (step - 1));
          const Rank a = run[i], b = run[i + step];
          if ((a < b) == !(i & width)) run[i] = b, run[i + step] = a;
        }
        __syncthreads();
      }
    }
    for (int i = threadIdx.x; i < size; i += kRankThreads) ranks[i] = run[i];
    __syncthreads();
  }
}

// How many of a list's ranks are greater than `rank`, once its runs are sorted.
__device__ inline int64_t place_among_runs(const Rank* list, int64_t length, Rank rank) {
  int64_t place = 0;
  for (int64_t start = 0; start < length; start += kRun) {
    const int size = lesser<int64_t>(kRun, length - start);
    int better = 0;
    for (int step = kRun; step > 0; step /= 2) {
      if (better + step <= size && list[start + better + step - 1] > rank) better += step;
    }
    place += better;
  }
  return place;
}

}  // namespace mmrot
