#include "common/team_cuda.cuh"
#include "ops/topk_assign/topk_assign.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::topk_assign::register_topk_assign<mmrot::Cuda>(m); }
