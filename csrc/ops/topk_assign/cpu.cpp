#include "common/team_cpu.h"
#include "ops/topk_assign/topk_assign.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::topk_assign::register_topk_assign<mmrot::Cpu>(m); }
