#include "box_iou_rotated/box_iou_rotated.h"
#include "boxes/aligned_cuda.cuh"
#include "boxes/pairwise_cuda.cuh"

namespace mmrot {
namespace {

Tensor pairwise(Tensor boxes1, Tensor boxes2, bool iof) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    return pairwise_overlaps_cuda<RotatedBox, decltype(zero)>(boxes1, boxes2, iof);
  });
}

Tensor aligned(Tensor boxes1, Tensor boxes2, int64_t mode) {
  return aligned_cuda(RotatedMeasure::named(mode), boxes1, boxes2, {});
}

Gradients aligned_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int64_t mode, bool for_first,
                           bool for_second) {
  return aligned_backward_cuda(RotatedMeasure::named(mode), grad, boxes1, boxes2, {}, for_first, for_second);
}

Tensor loss(Tensor pred, Tensor target, std::optional<Tensor> weight, int64_t mode, double scale,
            int64_t reduction) {
  return aligned_cuda(RotatedMeasure::named(mode), pred, target, Objective::loss(weight, scale, reduction));
}

Gradients loss_backward(Tensor grad, Tensor pred, Tensor target, std::optional<Tensor> weight, int64_t mode,
                        double scale, int64_t reduction, bool for_pred, bool for_target) {
  return aligned_backward_cuda(RotatedMeasure::named(mode), grad, pred, target,
                               Objective::loss(weight, scale, reduction), for_pred, for_target);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) {
  m.impl("box_iou_rotated", TORCH_BOX(&pairwise));
  m.impl("box_iou_rotated_aligned", TORCH_BOX(&aligned));
  m.impl("box_iou_rotated_aligned_backward", TORCH_BOX(&aligned_backward));
  m.impl("rotated_iou_loss", TORCH_BOX(&loss));
  m.impl("rotated_iou_loss_backward", TORCH_BOX(&loss_backward));
}

}  // namespace mmrot
