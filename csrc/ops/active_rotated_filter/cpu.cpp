#include "common/parallel.h"
#include "ops/active_rotated_filter/active_rotated_filter.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_active_rotated_filter<mmrot::Cpu>(m); }
