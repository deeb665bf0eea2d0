#include "boxes/horizontal_box.h"
#include "boxes/rotated_box.h"
#include "nms/nms_cuda.cuh"

namespace mmrot {
namespace {

Tensor nms(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold, bool inclusive) {
  return (inclusive ? nms_cuda<PixelBox> : nms_cuda<HorizontalBox>)(boxes, scores, labels, iou_threshold);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) {
  m.impl("nms", TORCH_BOX(&nms));
  m.impl("nms_rotated", TORCH_BOX(&nms_cuda<RotatedBox>));
}

}  // namespace mmrot
