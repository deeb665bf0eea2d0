#include "common/launch.cuh"

namespace {
std::vector<int64_t> cuda_architectures() { return {__CUDA_ARCH_LIST__}; }
}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CompositeExplicitAutograd, m) {
  m.impl("cuda_architectures", TORCH_BOX(&cuda_architectures));
}
