#include "geometry/box_tiles.cuh"
#include "ops/max_iou_assign/max_iou_assign.h"

namespace mmrot {
namespace {

constexpr int kThreads = 128;

// Overlaps are not negative, so their bits are ordered as they are.
__device__ void raise_to(float* best, float overlap) {
  atomicMax(reinterpret_cast<int*>(best), __float_as_int(overlap));
}
__device__ void raise_to(double* best, double overlap) {
  atomicMax(reinterpret_cast<long long*>(best), __double_as_longlong(overlap));
}

// Passes a list through `tile`, and calls visit(index, box) in order for those whose bounds meet `bounds`.
template <template <class> class Box, class T, class Visit>
__device__ void for_each_neighbour(const BoundedBox<Box, T>* list, int64_t count, BoundedBox<Box, T>* tile,
                                   const Bounds<T>& bounds, const Visit& visit) {
  for (int64_t first = 0; first < count; first += kThreads) {
    const int size = lesser<int64_t>(kThreads, count - first);
    if (int(threadIdx.x) < size) tile[threadIdx.x] = list[first + threadIdx.x];
    __syncthreads();
    for (int word = 0; word < size; word += kWarp) {
      for (unsigned near = neighbours(tile + word, lesser(kWarp, size - word), bounds); near;) {
        const int k = word + take_bit(near);
        visit(first + k, tile[k].box);
      }
    }
    __syncthreads();
  }
}

template <class T>
__global__ void clear_boxes(MatchProblem<T> p) {
  for (int64_t box : thread_tasks(p.box_count)) {
    p.box_best[box] = 0;
    p.first_tied_prior[box] = p.prior_count;
  }
}

// A thread holds a prior. Both passes are one kernel, so the same instructions give the same overlaps.
// Unless it is told how many blocks to fit, ptxas spills registers to fit one more.
template <template <class> class Box, class T>
__global__ void __launch_bounds__(kThreads, 4)
    match_priors(MatchBatch<T> batch, const BoundedBox<Box, T>* all_boxes,
                 const BoundedBox<Box, T>* all_ignored, bool finding_ties) {
  __shared__ BoundedBox<Box, T> tile[kThreads];
  const int64_t tiles = ceil_div(batch.all.prior_count, kThreads);
  for (int64_t task : block_tasks(batch.images * tiles)) {
    const int64_t image = task / tiles, i = task % tiles * kThreads + threadIdx.x;
    const MatchProblem<T> p = batch.image(image);
    const BoundedBox<Box, T>* boxes = all_boxes + batch.first_box(image);
    const BoundedBox<Box, T>* ignored = all_ignored + batch.first_ignored(image);
    const bool active = i < p.prior_count && (!finding_ties || p.may_tie(p.prior_best[i]));
    if (!__syncthreads_or(active)) continue;
    BoundedBox<Box, T> own{Bounds<T>::none(), {}};
    if (active) own = BoundedBox<Box, T>::read(p.priors + i * Box<T>::kColumns);

    bool hidden = active && !p.is_valid(i);
    for_each_neighbour(ignored, finding_ties ? 0 : p.ignored_count, tile, own.bounds,
                       [&](int64_t, const Box<T>& region) { hidden = hidden || p.hides(region, own.box); });
    if (hidden) own.bounds = Bounds<T>::none();

    T best = hidden ? -1 : 0;
    int64_t nearest = 0, last_tied = -1;
    for_each_neighbour(boxes, p.box_count, tile, own.bounds, [&](int64_t box, const Box<T>& target) {
      const T overlap = target.overlap(own.box, false);
      // A stale value is too low, which only costs an atomic.
      const T box_best = static_cast<volatile T*>(p.box_best)[box];
      if (overlap > best) nearest = box;
      best = greater(best, overlap);
      if (!finding_ties && overlap > box_best) raise_to(p.box_best + box, overlap);
      if (finding_ties && p.is_tie(overlap, box_best)) {
        last_tied = box;
        atomicMin(reinterpret_cast<long long*>(p.first_tied_prior + box), static_cast<long long>(i));
      }
    });
    if (!active) continue;
    p.prior_best[i] = best;
    p.nearest_box[i] = nearest;
    p.last_tied_box[i] = last_tied;
  }
}

template <template <class> class Box, class T>
void solve(const Tensor& input, const MatchBatch<T>& batch, bool match_low_quality) {
  const MatchProblem<T>& p = batch.all;
  const BoundedBoxLists<Box, T> bounded(input, {p.boxes, p.box_count}, {p.ignored, p.ignored_count});
  const int64_t blocks = batch.images * ceil_div(p.prior_count, kThreads);
  launch(clear_boxes<T>, input, ceil_div(p.box_count, kThreads), kThreads, p);
  launch(match_priors<Box, T>, input, blocks, kThreads, batch, bounded.first, bounded.second, false);
  if (match_low_quality)
    launch(match_priors<Box, T>, input, blocks, kThreads, batch, bounded.first, bounded.second, true);
}

}  // namespace

template <class T>
void match(Cuda, const Tensor& input, const MatchBatch<T>& batch, bool match_low_quality) {
  (batch.columns == 5 ? solve<RotatedBox, T> : solve<HorizontalBox, T>)(input, batch, match_low_quality);
}

template void match(Cuda, const Tensor&, const MatchBatch<float>&, bool);
template void match(Cuda, const Tensor&, const MatchBatch<double>&, bool);

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_max_iou_assign<Cuda>(m); }

}  // namespace mmrot
