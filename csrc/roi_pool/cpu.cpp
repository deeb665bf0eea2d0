#include "sampling/cpu.h"

#include "roi_pool/roi_pool.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_roi_pool<mmrot::Cpu>(m); }
