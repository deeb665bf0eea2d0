#include "nms/nms_cpu.h"
#include "nms_quadri/nms_quadri.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) {
  m.impl("nms_quadri", TORCH_BOX(&mmrot::nms_cpu<mmrot::polygons::Quadrilateral>));
}
