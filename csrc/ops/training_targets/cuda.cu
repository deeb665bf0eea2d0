#include "common/launch.cuh"
#include "ops/training_targets/training_targets.h"

namespace mmrot {
namespace {

constexpr int kThreads = MarkedRows::kStretches;

// A block holds an image.
template <class T>
__global__ void __launch_bounds__(kThreads) claim(GRID_CONSTANT TargetProblem<T> p) {
  for (int64_t image : block_tasks(p.matches.images)) {
    for (int64_t box = threadIdx.x; box < p.matches.image(image).box_count; box += kThreads) {
      p.claim(image, box, [](int64_t* place, int64_t number) {
        atomicMax(reinterpret_cast<long long*>(place), static_cast<long long>(number));
      });
    }
  }
}

// A thread holds a prior, so a warp's vote is a word of marks.
template <class T>
__global__ void __launch_bounds__(kThreads, 2) mark(GRID_CONSTANT TargetProblem<T> p) {
  const int64_t tiles = ceil_div(p.prior_count(), kThreads);
  for (int64_t task : block_tasks(p.matches.images * tiles)) {
    const int64_t image = task / tiles, i = task % tiles * kThreads + threadIdx.x;
    const int64_t assigned = i < p.prior_count() ? p.decide(image, i) : kNeither;
    const unsigned positives = __ballot_sync(kAllLanes, assigned > 0);
    const unsigned negatives = __ballot_sync(kAllLanes, assigned == kNegative);
    if (i % kWarp == 0 && i < p.prior_count()) {
      p.marks_of(image, false)[i / kWarp] = positives;
      p.marks_of(image, true)[i / kWarp] = negatives;
    }
  }
}

// A thread holds a stretch.
__device__ void add_up(const MarkedRows& rows) {
  __shared__ int warp_totals[kThreads / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int sum = rows.marks_in(threadIdx.x);
  for (int step = 1; step < kWarp; step *= 2) {
    const int ahead = __shfl_up_sync(kAllLanes, sum, step);
    if (lane >= step) sum += ahead;
  }
  if (lane == kWarp - 1) warp_totals[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) sum += warp_totals[earlier];
  rows.before[threadIdx.x + 1] = sum;
  if (threadIdx.x == 0) rows.before[0] = 0;
  __syncthreads();
}

// A thread holds a slot. Each of an image's `tiles` blocks adds up the marks for itself.
template <class T>
__global__ void __launch_bounds__(kThreads, 1) sample(GRID_CONSTANT TargetProblem<T> p, int64_t tiles) {
  __shared__ int before[2][MarkedRows::kStretches + 1];
  for (int64_t task : block_tasks(p.matches.images * tiles)) {
    const int64_t image = task / tiles;
    const MarkedRows positives{p.marks_of(image, false), p.words(), before[0]};
    const MarkedRows negatives{p.marks_of(image, true), p.words(), before[1]};
    add_up(positives);
    add_up(negatives);
    p.draw(image, task % tiles * kThreads + threadIdx.x, positives, negatives);
  }
}

}  // namespace

template <class T>
void find_targets(Cuda, const Tensor& input, const TargetProblem<T>& p) {
  const int64_t images = p.matches.images, tiles = ceil_div(std::max<int64_t>(p.slots, 1), kThreads);
  if (p.rule.needs_claims()) launch(claim<T>, input, images, kThreads, p);
  launch(mark<T>, input, images * ceil_div(p.prior_count(), kThreads), kThreads, p);
  launch(sample<T>, input, images * tiles, kThreads, p, tiles);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_training_targets<Cuda>(m); }

}  // namespace mmrot
