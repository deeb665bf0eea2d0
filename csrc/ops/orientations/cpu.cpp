#include "common/parallel.h"
#include "ops/orientations/orientations.h"

namespace mmrot {
namespace {

template <class S>
void turn_roi(const TurnJob<S>& job, int64_t roi) {
  using T = Sum<S>;
  const Turn<T> turn = job.turn(roi);
  // Between these places neither tap wraps round, so each piece is a plain vector loop.
  const int cuts[] = {0, lesser(turn.back[0], turn.back[1]), greater(turn.back[0], turn.back[1]),
                      turn.period};
  for (int64_t start = roi * job.size; start < (roi + 1) * job.size; start += turn.period) {
    const S* __restrict from = job.from + start;
    S* __restrict to = job.to + start;
    for (int piece = 0; piece < 3; ++piece) {
      const int a = (cuts[piece] < turn.back[0] ? turn.period : 0) - turn.back[0];
      const int b = (cuts[piece] < turn.back[1] ? turn.period : 0) - turn.back[1];
      for (int64_t i = cuts[piece]; i < cuts[piece + 1]; ++i) {
        to[i] = S(turn.weight[0] * T(from[i + a]) + turn.weight[1] * T(from[i + b]));
      }
    }
  }
}

}  // namespace

template <class S>
void turn_rois(Cpu, const Tensor&, const TurnJob<S>& job) {
  parallel_ranges(job.rois, 32, [&](int64_t begin, int64_t end) {
    for (int64_t roi = begin; roi < end; ++roi) turn_roi(job, roi);
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_orientations<Cpu>(m); }

}  // namespace mmrot
