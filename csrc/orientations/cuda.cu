#include "common/launch.cuh"
#include "orientations/orientations.h"

namespace mmrot {
namespace {

constexpr int kThreads = 256;

// A block for each RoI.
template <class S>
__global__ void __launch_bounds__(kThreads) turn_kernel(TurnJob<S> job) {
  for (int64_t roi : block_tasks(job.rois)) {
    const Turn<Sum<S>> turn = job.turn(roi);
    const S* from = job.from + roi * job.size;
    for (int i = threadIdx.x; i < job.size; i += kThreads) {
      const int within = i % turn.period;
      job.to[roi * job.size + i] = turn.blend(from + (i - within), within);
    }
  }
}

template <class S>
void launch_turn(const Tensor& like, const TurnJob<S>& job) {
  launch(turn_kernel<S>, like, job.rois, kThreads, job);
}

Tensor turn_on_cuda(Tensor pooled, Tensor angles, int64_t orientations, bool transpose, bool channels_last) {
  return turn_orientations(pooled, angles, orientations, transpose, channels_last,
                           [&](const auto& job) { launch_turn(pooled, job); });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { m.impl("turn_orientations", TORCH_BOX(&turn_on_cuda)); }

}  // namespace mmrot
