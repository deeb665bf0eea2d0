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
  const bool* valid = nullptr;  // per prior. One that is not valid counts as ignored

  HOST_DEVICE bool is_valid(int64_t prior) const { return !valid || valid[prior]; }

  template <class Box>
  HOST_DEVICE auto hides(const Box& region, const Box& prior) const {
    if (ignore_wrt_candidates) return prior.overlap(region, true) > ignore_iof_thr;
    return region.overlap(prior, true) > ignore_iof_thr;
  }

  HOST_DEVICE bool may_tie(T overlap) const { return overlap > 0 && overlap >= min_pos_iou; }
  HOST_DEVICE bool is_tie(T overlap, T best) const { return overlap == best && may_tie(best); }
};

// The problems of several images, each with `all.prior_count` priors. Their rows lie end to end in `all`.
template <class T>
struct MatchBatch {
  MatchProblem<T> all;
  int columns;  // 4 for horizontal boxes, 5 for rotated ones
  int64_t images = 1;
  bool shares_priors = true;
  const int64_t *box_starts = nullptr, *ignored_starts = nullptr;  // as in segments.h; one image needs none

  HOST_DEVICE int64_t first_prior(int64_t index) const { return shares_priors ? 0 : index * all.prior_count; }
  HOST_DEVICE int64_t first_box(int64_t index) const { return box_starts ? box_starts[index] : 0; }
  HOST_DEVICE int64_t first_ignored(int64_t index) const { return box_starts ? ignored_starts[index] : 0; }

  HOST_DEVICE MatchProblem<T> image(int64_t index) const {
    MatchProblem<T> p = all;
    if (!box_starts) return p;
    const int64_t prior = index * p.prior_count, box = first_box(index), region = first_ignored(index);
    p.box_count = first_box(index + 1) - box, p.ignored_count = first_ignored(index + 1) - region;
    p.priors += first_prior(index) * columns, p.boxes += box * columns, p.ignored += region * columns;
    p.prior_best += prior, p.nearest_box += prior, p.last_tied_box += prior;
    p.box_best += box, p.first_tied_prior += box;
    if (p.valid) p.valid += prior;
    return p;
  }
};

// An uninitialised tensor, into which `data` then points.
template <class T>
Tensor new_output(T*& data, const Tensor& input, const Shape& shape) {
  const Tensor tensor = new_empty<T>(input, shape);
  data = data_of<T>(tensor);
  return tensor;
}

// Allocates the results of a problem whose counts are set, for `images` times its priors.
template <class T>
Matches new_matches(MatchProblem<T>& p, const Tensor& input, int64_t images = 1) {
  STD_TORCH_CHECK(p.box_count <= INT32_MAX && p.ignored_count <= INT32_MAX, "expected fewer than 2^31 boxes");
  const Shape priors{images * p.prior_count}, boxes{p.box_count};
  return {new_output(p.prior_best, input, priors), new_output(p.nearest_box, input, priors),
          new_output(p.last_tied_box, input, priors), new_output(p.box_best, input, boxes),
          new_output(p.first_tied_prior, input, boxes)};
}

// cpu.cpp and cuda.cu define these for float and double. The ties are found only with `match_low_quality`.
template <class T>
void match(Cpu, const Tensor& input, const MatchBatch<T>& batch, bool match_low_quality);
template <class T>
void match(Cuda, const Tensor& input, const MatchBatch<T>& batch, bool match_low_quality);

// `ignore_iof_thr` is against `ignored`.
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
    MatchProblem<T> problem{dense_priors.data(),  dense_boxes.data(), dense_ignored.data(), count,
                            boxes.size(0),        ignored.size(0),    T(ignore_iof_thr),    T(min_pos_iou),
                            ignore_wrt_candidates};
    const Matches matches = new_matches(problem, priors);
    match(Device{}, priors, MatchBatch<T>{problem, int(columns)}, match_low_quality);
    return matches;
  });
}

template <class Device, class Library>
void register_max_iou_assign(Library& m) {
  m.impl("max_iou_match", TORCH_BOX(&max_iou_match<Device>));
}

}  // namespace mmrot
