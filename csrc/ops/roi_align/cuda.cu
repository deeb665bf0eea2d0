#include "ops/roi_align/roi_align.h"
#include "sampling/cuda.cuh"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_roi_align<mmrot::Cuda>(m); }
