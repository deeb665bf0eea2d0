// Greedy non-maximum suppression of any kind of box (see geometry/bounds.h): what both devices share.
#pragma once

#include "common/tensor.h"
#include "geometry/horizontal_box.h"
#include "geometry/quadrilateral.h"
#include "geometry/rotated_box.h"

namespace mmrot {

template <template <class> class Box, class T>
struct NmsArguments {
  Dense<T> rows;
  std::optional<Dense<int64_t>> labels;
  int64_t count;
  T threshold;

  NmsArguments(const Tensor& boxes, const Tensor& scores, const std::optional<Tensor>& given_labels,
               double iou_threshold)
      : rows(boxes, "boxes", {kAny, Box<T>::kColumns}, boxes), count(rows.size(0)), threshold(iou_threshold) {
    check_shape(scores, "scores", {count});
    check_same_device(scores, "scores", boxes);
    STD_TORCH_CHECK(count <= INT32_MAX, "NMS takes fewer than 2^31 boxes");
    STD_TORCH_CHECK(iou_threshold >= 0, "iou_threshold must not be negative");
    if (given_labels) labels = Dense<int64_t>(*given_labels, "labels", {count}, boxes);
  }
};

// The indices of the survivors, by falling score. cpu.cpp and cuda.cu supply `suppress`.
template <class Device, template <class> class Box>
Tensor nms_of(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold) {
  return dispatch_coordinates(boxes, [&](auto zero) {
    return suppress(Device{}, NmsArguments<Box, decltype(zero)>(boxes, scores, labels, iou_threshold),
                    scores);
  });
}

template <class Device>
Tensor nms(Tensor boxes, Tensor scores, std::optional<Tensor> labels, double iou_threshold, bool inclusive) {
  if (inclusive) return nms_of<Device, PixelBox>(boxes, scores, labels, iou_threshold);
  return nms_of<Device, HorizontalBox>(boxes, scores, labels, iou_threshold);
}

template <class Device, class Library>
void register_nms(Library& m) {
  m.impl("nms", TORCH_BOX(&nms<Device>));
  m.impl("nms_rotated", TORCH_BOX((&nms_of<Device, RotatedBox>)));
  m.impl("nms_quadri", TORCH_BOX((&nms_of<Device, polygons::Quadrilateral>)));
}

}  // namespace mmrot
