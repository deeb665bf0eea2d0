#include "geometry/aligned_cpu.h"
#include "geometry/pairwise_cpu.h"
#include "ops/box_iou_rotated/box_iou_rotated.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { mmrot::register_box_iou_rotated<mmrot::Cpu>(m); }
