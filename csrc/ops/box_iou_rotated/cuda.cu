#include "geometry/aligned_cuda.cuh"
#include "geometry/pairwise_cuda.cuh"
#include "ops/box_iou_rotated/box_iou_rotated.h"

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { mmrot::register_box_iou_rotated<mmrot::Cuda>(m); }
