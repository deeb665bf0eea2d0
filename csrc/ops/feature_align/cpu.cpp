#include "sampling/cpu.h"
#include "ops/feature_align/feature_align.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_feature_align<mmrot::Cpu>(m); }
