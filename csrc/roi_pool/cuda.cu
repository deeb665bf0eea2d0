#include "roi_pool/roi_pool.h"
#include "sampling/cuda.cuh"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_roi_pool<mmrot::Cuda>(m); }
