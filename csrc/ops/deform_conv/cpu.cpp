#include "sampling/cpu.h"
#include "ops/deform_conv/deform_conv.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_deform_conv<mmrot::Cpu>(m); }
