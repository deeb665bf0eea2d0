// The greedy choice among the boxes of one warp.
#pragma once

#include "common/launch.cuh"

namespace mmrot {

// Which of a warp's boxes survive each other. After k rounds the first k lanes are final, and it
// usually takes two or three.
__device__ inline unsigned settle_warp(bool alive, unsigned clashes) {
  unsigned kept = __ballot_sync(kAllLanes, alive), before;
  do {
    before = kept;
    kept = __ballot_sync(kAllLanes, alive && !(clashes & before));
  } while (kept != before);
  return kept;
}

}  // namespace mmrot
