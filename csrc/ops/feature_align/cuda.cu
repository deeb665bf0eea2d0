#include "ops/feature_align/feature_align.h"
#include "sampling/cuda.cuh"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_feature_align<mmrot::Cuda>(m); }
