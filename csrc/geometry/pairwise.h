// Every box of one list against every box of another: what both devices share.
#pragma once

#include "common/tensor.h"
#include "geometry/bounds.h"

namespace mmrot {

// Checks the two lists and keeps their memory alive.
template <class T>
struct AllPairs {
  Dense<T> first, second;
  int64_t rows, columns;

  AllPairs(const Tensor& boxes1, const Tensor& boxes2, int numbers_per_box)
      : first(boxes1, "boxes1", {kAny, numbers_per_box}, boxes1),
        second(boxes2, "boxes2", {kAny, numbers_per_box}, boxes1),
        rows(first.size(0)),
        columns(second.size(0)) {}
};

// The matrix of IoU or IoF. pairwise_cpu.h and pairwise_cuda.cuh supply `fill_overlaps`.
template <class Device, template <class> class Box>
Tensor pairwise_overlaps(Tensor boxes1, Tensor boxes2, bool iof) {
  return dispatch_coordinates(boxes1, [&](auto zero) {
    using T = decltype(zero);
    const AllPairs<T> pairs(boxes1, boxes2, Box<T>::kColumns);
    const Tensor result = new_empty<T>(boxes1, {pairs.rows, pairs.columns});
    if (result.numel() > 0) fill_overlaps(Device{}, BoxType<Box>{}, pairs, iof, result);
    return result;
  });
}

}  // namespace mmrot
