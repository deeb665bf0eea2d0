// After NMS, finds the survivor that suppressed each box: the first whose IoU with it exceeds the threshold.
#pragma once

#include "common/tensor.h"
#include "geometry/horizontal_box.h"

namespace mmrot {

template <class T>
struct MatchArguments {
  Dense<T> boxes, survivors;
  T threshold;
};

// Positions in `survivors`, or -1 where there is none. cpu.cpp and cuda.cu supply `find_first_matches`.
template <class Device>
Tensor nms_match(Tensor boxes, Tensor survivors, double iou_threshold) {
  return dispatch_coordinates(boxes, [&](auto zero) {
    using T = decltype(zero);
    const MatchArguments<T> in{
        {boxes, "boxes", {kAny, 4}, boxes}, {survivors, "survivors", {kAny, 4}, boxes}, T(iou_threshold)};
    STD_TORCH_CHECK(in.survivors.size(0) <= INT32_MAX, "NMS takes fewer than 2^31 boxes");
    STD_TORCH_CHECK(iou_threshold >= 0, "iou_threshold must not be negative");
    Tensor first = new_empty<int64_t>(boxes, {in.boxes.size(0)});
    find_first_matches(Device{}, in, first);
    return first;
  });
}

template <class Device, class Library>
void register_nms_match(Library& m) {
  m.impl("nms_match", TORCH_BOX(&nms_match<Device>));
}

}  // namespace mmrot
