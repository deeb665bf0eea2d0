// Greedy non-maximum suppression of any kind of shape (see boxes/bounds.h): what both devices share.
#pragma once

#include "boxes/bounds.h"
#include "common/tensor.h"

namespace mmrot {

template <template <class> class Figure, class T>
struct NmsArguments {
  Dense<T> shapes;
  std::optional<Dense<int64_t>> labels;
  int64_t count;
  T threshold;

  NmsArguments(const Tensor& boxes, const Tensor& scores, const std::optional<Tensor>& given_labels,
               double iou_threshold)
      : shapes(boxes, "boxes", {kAny, Figure<T>::kColumns}, boxes),
        count(shapes.size(0)),
        threshold(iou_threshold) {
    check_shape(scores, "scores", {count});
    check_same_device(scores, "scores", boxes);
    STD_TORCH_CHECK(count <= INT32_MAX, "NMS takes fewer than 2^31 boxes");
    STD_TORCH_CHECK(iou_threshold >= 0, "iou_threshold must not be negative");
    if (given_labels) labels = Dense<int64_t>(*given_labels, "labels", {count}, boxes);
  }
};

}  // namespace mmrot
