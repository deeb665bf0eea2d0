#include "nms/nms_cuda.cuh"
#include "nms_quadri/nms_quadri.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) {
  m.impl("nms_quadri", TORCH_BOX(&mmrot::nms_cuda<mmrot::polygons::Quadrilateral>));
}
