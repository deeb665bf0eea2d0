#include "common/launch.cuh"
#include "ops/active_rotated_filter/active_rotated_filter.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_active_rotated_filter<mmrot::Cuda>(m); }
