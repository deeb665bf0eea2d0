#include "common/launch.cuh"
#include "ops/orientations/orientations.h"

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

}  // namespace

template <class S>
void turn_rois(Cuda, const Tensor& input, const TurnJob<S>& job) {
  launch(turn_kernel<S>, input, job.rois, kThreads, job);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_orientations<Cuda>(m); }

}  // namespace mmrot
