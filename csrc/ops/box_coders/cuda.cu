#include "common/launch.cuh"
#include "ops/box_coders/rows.h"

namespace mmrot {

template <CoderStep kStep, class T>
struct CodeRow {
  CoderRows<kStep, T> rows;

  __device__ void operator()(int64_t row) const {
    rows.apply(
        rows.priors + row % rows.prior_count * rows.coder.prior_columns(), rows.in + row * rows.in_columns,
        rows.grad ? rows.grad + row * rows.coder.box_columns() : nullptr, rows.out + row * rows.out_columns);
  }
};

template <CoderStep kStep, class T>
void for_each_row(Cuda, const Tensor& input, int64_t count, const CoderRows<kStep, T>& rows) {
  for_each_index(Cuda{}, input, count, CodeRow<kStep, T>{rows});
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_box_coders<Cuda>(m); }

}  // namespace mmrot
