#include "sampling/cpu.h"
#include "ops/roi_align/roi_align.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_roi_align<mmrot::Cpu>(m); }
