#include "common/launch.cuh"
#include "ops/box_coders/rows.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_box_coders<mmrot::Cuda>(m); }
