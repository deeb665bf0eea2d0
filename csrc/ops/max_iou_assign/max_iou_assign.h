// Matches priors to boxes as mmdet's MaxIoUAssigner does, without the matrix of their overlaps.
//
// A first pass finds each prior's best box and each box's best overlap. A second pass recomputes the
// overlaps of the priors that may tie with a box's best, to find the low-quality matches.
#pragma once

#include "common/tensor.h"
#include "geometry/horizontal_box.h"
#include "geometry/rotated_box.h"

namespace mmrot {

// Per prior: its best overlap (-1 if it is ignored), the first box with that overlap, and the last box
// whose best overlap it has (or -1). Per box: its best overlap, and the first prior with it (or the number
// of priors). Ties count only if they are above 0 and reach min_pos_iou.
using Matches = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;

template <class T>
struct MatchProblem {
  const T *priors, *boxes, *ignored;
  int64_t prior_count, box_count, ignored_count;
  T ignore_iof_thr, min_pos_iou;
  bool ignore_wrt_candidates;
  T* prior_best;
  int64_t *nearest_box, *last_tied_box;
  T* box_best;
  int64_t* first_tied_prior;

  template <class Box>
  HOST_DEVICE auto hides(const Box& region, const Box& prior) const {
    if (ignore_wrt_candidates) return prior.overlap(region, true) > ignore_iof_thr;
    return region.overlap(prior, true) > ignore_iof_thr;
  }

  HOST_DEVICE bool may_tie(T overlap) const { return overlap > 0 && overlap >= min_pos_iou; }
  HOST_DEVICE bool is_tie(T overlap, T best) const { return overlap == best && may_tie(best); }
};

// cpu.cpp and cuda.cu supply `solve`. `ignore_iof_thr` is against `ignored`.
template <class Device>
Matches max_iou_match(Tensor priors, Tensor boxes, Tensor ignored, double ignore_iof_thr,
                      bool ignore_wrt_candidates, bool match_low_quality, double min_pos_iou) {
  check_shape(priors, "priors", {kAny, kAny});
  const int64_t count = priors.size(0), columns = priors.size(1) == 5 ? 5 : 4;
  return dispatch_coordinates(priors, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> dense_priors(priors, "priors", {count, columns}, priors);
    const Dense<T> dense_boxes(boxes, "boxes", {kAny, columns}, priors);
    const Dense<T> dense_ignored(ignored, "ignored", {kAny, columns}, priors);
    const int64_t box_count = boxes.size(0);
    STD_TORCH_CHECK(box_count <= INT32_MAX && ignored.size(0) <= INT32_MAX, "expected fewer than 2^31 boxes");
    Tensor prior_best = new_empty<T>(priors, {count}), nearest = new_empty<int64_t>(priors, {count});
    Tensor last_tied = new_empty<int64_t>(priors, {count});
    Tensor box_best = new_empty<T>(priors, {box_count}), first_tied = new_empty<int64_t>(priors, {box_count});
    const MatchProblem<T> problem{dense_priors.data(),
                                  dense_boxes.data(),
                                  dense_ignored.data(),
                                  count,
                                  box_count,
                                  ignored.size(0),
                                  T(ignore_iof_thr),
                                  T(min_pos_iou),
                                  ignore_wrt_candidates,
                                  data_of<T>(prior_best),
                                  data_of<int64_t>(nearest),
                                  data_of<int64_t>(last_tied),
                                  data_of<T>(box_best),
                                  data_of<int64_t>(first_tied)};
    if (columns == 5) {
      solve(Device{}, priors, BoxType<RotatedBox>{}, problem, match_low_quality);
    } else {
      solve(Device{}, priors, BoxType<HorizontalBox>{}, problem, match_low_quality);
    }
    return Matches{prior_best, nearest, last_tied, box_best, first_tied};
  });
}

template <class Device, class Library>
void register_max_iou_assign(Library& m) {
  m.impl("max_iou_match", TORCH_BOX(&max_iou_match<Device>));
}

}  // namespace mmrot
