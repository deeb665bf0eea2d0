#include "ops/deform_conv/deform_conv.h"
#include "sampling/cuda.cuh"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_deform_conv<mmrot::Cuda>(m); }
