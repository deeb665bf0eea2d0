#include "common/launch.cuh"
#include "ops/sigmoid_focal_loss/sigmoid_focal_loss.h"

namespace mmrot::focal {
namespace {

constexpr int kThreads = 256;

template <class S, bool kBackward>
__global__ void focal_kernel(Problem<S, kBackward> p) {
  using T = Sum<S>;
  for (int64_t i : thread_tasks(p.rows * p.classes)) {
    const int64_t row = i / p.classes, label = p.target[row];
    const bool is_target = label == i - row * p.classes;
    const T logit = T(p.logits[i]), scale = p.balance(is_target) * p.row_weight(label);
    T value = scale * focal_term<kBackward>(is_target ? -logit : logit, p.gamma);
    if constexpr (kBackward) value *= p.grad[i * p.grad_step];
    p.out[i] = value;
  }
}

}  // namespace

template <class S, bool kBackward>
void solve(Cuda, const Tensor& input, const Problem<S, kBackward>& p) {
  launch(focal_kernel<S, kBackward>, input, ceil_div(p.rows * p.classes, kThreads), kThreads, p);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_sigmoid_focal_loss<Cuda>(m); }

}  // namespace mmrot::focal
