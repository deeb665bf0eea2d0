#include "common/parallel.h"
#include "ops/box_coders/rows.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_box_coders<mmrot::Cpu>(m); }
