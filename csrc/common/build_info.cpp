#include "common/simd.h"
#include "common/tensor.h"

namespace {
int64_t vector_bytes() { return mmrot::kVectorBytes; }
}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CompositeExplicitAutograd, m) {
  m.impl("vector_bytes", TORCH_BOX(&vector_bytes));
}
