#include "boxes/horizontal_box.h"
#include "boxes/rotated_box.h"
#include "nms/nms_cpu.h"

namespace mmrot {
namespace {

Tensor nms(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold, bool inclusive) {
  return (inclusive ? nms_cpu<PixelBox> : nms_cpu<HorizontalBox>)(boxes, scores, labels, iou_threshold);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) {
  m.impl("nms", TORCH_BOX(&nms));
  m.impl("nms_rotated", TORCH_BOX(&nms_cpu<RotatedBox>));
}

}  // namespace mmrot
