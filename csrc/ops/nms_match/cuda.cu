// A warp takes a box and tests it against kWarp survivors at a time, up to the first that matches.
// A thread for each box would leave most of the device idle at the few thousand that a sampler has.
#include "common/launch.cuh"
#include "ops/nms_match/nms_match.h"

namespace mmrot {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads)
    match_boxes(const T* boxes, int64_t count, const T* survivors, int64_t kept, T threshold, int64_t* out) {
  const int lane = threadIdx.x % kWarp;
  for (int64_t task : thread_tasks(count * kWarp)) {
    const auto box = HorizontalBox<T>::read(boxes + task / kWarp * 4);
    const Bounds<T> bounds = box.bounds();
    int64_t first = -1;
    for (int64_t start = 0; start < kept && first < 0; start += kWarp) {
      const auto survivor = HorizontalBox<T>::read(survivors + lesser(start + lane, kept - 1) * 4);
      const bool matches = survivor.bounds().meets(bounds) && survivor.exceeds(box, threshold);
      if (const unsigned lanes = __ballot_sync(kAllLanes, matches)) first = start + __ffs(lanes) - 1;
    }
    if (lane == 0) out[task / kWarp] = first;
  }
}

}  // namespace

template <class T>
void find_first_matches(Cuda, const MatchArguments<T>& in, const Tensor& result) {
  const int64_t count = in.boxes.size(0);
  launch(match_boxes<T>, result, ceil_div(count * kWarp, kThreads), kThreads, in.boxes.data(), count,
         in.survivors.data(), in.survivors.size(0), in.threshold, data_of<int64_t>(result));
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_nms_match<Cuda>(m); }

}  // namespace mmrot
