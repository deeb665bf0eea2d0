#include "common/parallel.h"
#include "common/simd.h"
#include "ops/sigmoid_focal_loss/sigmoid_focal_loss.h"

namespace mmrot::focal {
namespace {

// Rows are rarely a whole number of vectors, so the matrix is taken as one run of elements, in strips.
constexpr int64_t kStrip = 1024, kStripsPerTask = 16;

template <class S, bool kBackward>
void run_strip(const Problem<S, kBackward>& p, int64_t begin, int64_t size) {
  using T = Sum<S>;
  T miss[kStrip], scale[kStrip];
  std::fill(std::copy_n(p.logits + begin, size, miss), miss + kStrip, T{});
  std::fill_n(scale, kStrip, p.balance(false));
  for (int64_t row = begin / p.classes, start; (start = row * p.classes - begin) < size; ++row) {
    const int64_t label = p.target[row];
    if (label < 0 || label >= p.classes) continue;
    const T weight = p.row_weight(label);
    for (int64_t i = greater<int64_t>(start, 0); i < lesser(start + p.classes, size); ++i) scale[i] *= weight;
    if (const int64_t i = start + label; 0 <= i && i < size) {
      miss[i] = -miss[i];
      scale[i] = p.balance(true) * weight;
    }
  }
  for (int64_t i = 0; i < size; i += kLanes<T>) {
    store(scale + i, load(scale + i) * focal_term<kBackward>(load(miss + i), p.gamma));
  }
  if constexpr (kBackward) {
    for (int64_t i = 0; i < size; ++i) scale[i] *= p.grad[p.grad_step ? begin + i : 0];
  }
  std::copy_n(scale, size, p.out + begin);
}

}  // namespace

template <class S, bool kBackward>
void solve(Cpu, const Tensor&, const Problem<S, kBackward>& p) {
  int64_t largest = 0;
  for (int64_t row = 0; row < p.rows; ++row) largest = greater(largest, p.target[row]);
  STD_TORCH_CHECK(largest <= p.classes, "target must be at most the number of classes, ", p.classes,
                  ", which marks background; got ", largest);
  parallel_ranges(p.rows * p.classes, kStrip * kStripsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kStrip) run_strip(p, i, lesser(kStrip, end - i));
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_sigmoid_focal_loss<Cpu>(m); }

}  // namespace mmrot::focal
