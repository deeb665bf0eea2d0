// Assigns, samples and encodes a batch, as mmdet's MaxIoUAssigner, samplers and box coders do in turn.
//
// After the matching of max_iou_assign.h, each box claims its low-quality matches, each prior is marked
// as positive, negative or neither, and each slot of the sample draws its prior from the marks.
#pragma once

#include "common/segments.h"
#include "ops/box_coders/box_coders.h"
#include "ops/max_iou_assign/max_iou_assign.h"
#include "ops/training_targets/random_choice.h"

namespace mmrot {

// An assignment is the number of a box, from 1, or one of these.
constexpr int kNegative = 0, kNeither = -1;

// From `IoURule.numbers` in Python.
template <class T>
struct IoURule {
  T pos_iou_thr, neg_iou_low, neg_iou_high, min_pos_iou, ignore_iof_thr;
  bool gt_max_assign_all, ignore_wrt_candidates, match_low_quality;

  static IoURule from(const std::vector<double>& n) {
    STD_TORCH_CHECK(n.size() == 8, "rule is not the numbers of an IoURule");
    return {T(n[0]), T(n[1]), T(n[2]), T(n[3]), T(n[4]), n[5] != 0, n[6] != 0, n[7] != 0};
  }

  // Whether the ties that the matching found are not yet all of the low-quality matches.
  bool needs_claims() const { return match_low_quality && (!gt_max_assign_all || min_pos_iou <= 0); }
};

// How many rows an image's sample may have. Without a sampler, every prior keeps its own row.
struct Quota {
  int64_t rows, positives;
  double neg_pos_ub;

  HOST_DEVICE int64_t negatives(int64_t drawn_positives) const {
    const int64_t left = rows - drawn_positives;
    const double bound = neg_pos_ub * greater<int64_t>(drawn_positives, 1);
    return bound >= 0 && bound < left ? int64_t(bound) : left;
  }
};

template <class T>
struct TargetProblem {
  MatchBatch<T> matches;
  IoURule<T> rule;
  int64_t* lonely_box;  // per image: the number of the last box that overlaps no prior, or 0
  int64_t* claims;      // per prior, unless gt_max_assign_all: the number of the last box to claim it, or 0
  uint32_t* marks;      // per image: a bit for each positive prior, and then for each negative one

  const T *priors, *boxes, *boxes_as_priors;
  const int64_t *box_labels, *seeds;
  int prior_columns, box_columns, target_columns;
  bool encodes;
  BoxCoder<T> coder;
  Quota quota;
  int64_t background;
  T pos_weight;

  int64_t slots;  // per image: the rows of the sample, or 0 without a sampler
  int64_t *labels, *index, *counts;
  T *weights, *targets, *sampled_priors;
  bool* positive;

  HOST_DEVICE int64_t prior_count() const { return matches.all.prior_count; }
  HOST_DEVICE int words() const { return ceil_div(prior_count(), MarkedRows::kWordBits); }
  HOST_DEVICE uint32_t* marks_of(int64_t image, bool negative) const {
    return marks + (2 * image + negative) * words();
  }

  // `raise(place, number)` keeps the greater of the two.
  template <class Raise>
  HOST_DEVICE void claim(int64_t image, int64_t box, const Raise& raise) const {
    const MatchProblem<T> m = matches.image(image);
    if (m.box_best[box] == 0 && rule.min_pos_iou <= 0) raise(lonely_box + image, box + 1);
    const int64_t first = m.first_tied_prior[box];
    if (claims && first < m.prior_count) raise(claims + image * m.prior_count + first, box + 1);
  }

  HOST_DEVICE int64_t assignment(int64_t image, int64_t i) const {
    const MatchProblem<T> m = matches.image(image);
    if (!m.is_valid(i)) return kNeither;
    if (m.box_count == 0) return kNegative;
    const T best = m.prior_best[i];
    if (rule.match_low_quality) {
      int64_t number = claims ? claims[image * m.prior_count + i] : m.last_tied_box[i] + 1;
      // A box that overlaps nothing ties with every prior that is not ignored.
      if (lonely_box[image] > number && best >= 0 && (!claims || is_first_in_sight(m, i)))
        number = lonely_box[image];
      if (number > 0) return number;
    }
    if (best >= rule.pos_iou_thr) return m.nearest_box[i] + 1;
    return best >= rule.neg_iou_low && best < rule.neg_iou_high ? kNegative : kNeither;
  }

  // Returns a prior's assignment. Without a sampler that settles its row, which is written.
  HOST_DEVICE int64_t decide(int64_t image, int64_t i) const {
    const int64_t assigned = assignment(image, i);
    if (!seeds) write(image, image * prior_count() + i, assigned, prior(image, i));
    return assigned;
  }

  // The positives come first, then the negatives, then padding. Slot 0 also writes the image's counts.
  HOST_DEVICE void draw(int64_t image, int64_t slot, const MarkedRows& positives,
                        const MarkedRows& negatives) const {
    const int64_t own = boxes_as_priors ? matches.image(image).box_count : 0;
    const int64_t drawn_positives = lesser(own + positives.total(), quota.positives);
    const int64_t drawn_negatives = lesser<int64_t>(negatives.total(), quota.negatives(drawn_positives));
    if (slot == 0) counts[2 * image] = drawn_positives, counts[2 * image + 1] = drawn_negatives;
    if (slot >= slots) return;

    const bool negative = slot >= drawn_positives;
    const int64_t drawn = negative ? drawn_negatives : drawn_positives;
    const int64_t choices = negative ? negatives.total() : own + positives.total();
    int64_t rank = negative ? slot - drawn_positives : slot, i = -1, assigned = kNeither;
    const T* source = nullptr;
    if (rank < drawn) {
      if (drawn < choices) rank = shuffled(rank, choices, seeds[2 * image + negative]);
      if (!negative && rank < own) {
        assigned = rank + 1;
        source = boxes_as_priors + (matches.first_box(image) + rank) * prior_columns;
      } else {
        i = negative ? negatives.row(rank) : positives.row(rank - own);
        assigned = negative ? kNegative : assignment(image, i);
        source = prior(image, i);
      }
    }
    const int64_t row = image * slots + slot;
    index[row] = i;
    for (int k = 0; k < prior_columns; ++k) sampled_priors[row * prior_columns + k] = source ? source[k] : 0;
    write(image, row, assigned, source);
  }

 private:
  HOST_DEVICE const T* prior(int64_t image, int64_t i) const {
    return priors + (matches.first_prior(image) + i) * prior_columns;
  }

  static HOST_DEVICE bool is_first_in_sight(const MatchProblem<T>& m, int64_t i) {
    while (i > 0 && m.prior_best[i - 1] < 0) --i;
    return i == 0;
  }

  HOST_DEVICE void write(int64_t image, int64_t row, int64_t assigned, const T* source) const {
    const bool is_positive = assigned > 0;
    const int64_t box = matches.first_box(image) + assigned - 1;
    positive[row] = is_positive;
    labels[row] = is_positive ? box_labels[box] : background;
    weights[row] = is_positive ? pos_weight : T(assigned == kNegative);
    T* target = targets + row * target_columns;
    if (is_positive && encodes) return coder.encode(source, boxes + box * box_columns, target);
    UNROLL
    for (int k = 0; k < kMaxDeltas; ++k) {
      if (k < target_columns) target[k] = is_positive ? boxes[box * box_columns + k] : 0;
    }
  }
};

// Labels, weights, targets, whether each row is positive, counts, and for a sample its indices and priors.
using Targets = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

// cpu.cpp and cuda.cu supply `find_targets`. `sampling` is the three numbers of a Quota, if there are seeds.
template <class Device>
Targets training_targets(Tensor priors, Tensor boxes, Tensor labels, std::vector<int64_t> counts,
                         Tensor compared_priors, Tensor compared_boxes, std::optional<Tensor> valid,
                         Tensor ignored, std::vector<int64_t> ignored_counts,
                         std::optional<Tensor> boxes_as_priors, std::optional<Tensor> seeds,
                         std::vector<double> rule, std::vector<double> sampling, std::vector<double> coder,
                         int64_t background, double pos_weight) {
  check_shape(priors, "priors", {kAny, kAny, kAny});
  check_shape(boxes, "boxes", {kAny, kAny});
  check_shape(compared_boxes, "compared_boxes", {kAny, kAny});
  const int64_t images = counts.size(), lists = priors.size(0), count = priors.size(1),
                box_count = boxes.size(0);
  const int64_t compared_columns = compared_boxes.size(1) == 5 ? 5 : 4;
  STD_TORCH_CHECK(lists == 1 || lists == images, "priors has the wrong shape");
  STD_TORCH_CHECK(count + box_count <= INT32_MAX - 64, "expected fewer than 2^31 priors and boxes");
  STD_TORCH_CHECK(ignored_counts.size() == counts.size(), "ignored_counts must be as long as counts");
  STD_TORCH_CHECK(seeds || !boxes_as_priors, "boxes_as_priors needs a sampler");

  return dispatch_coordinates(priors, [&](auto zero) {
    using T = decltype(zero);
    TargetProblem<T> p{};
    p.rule = IoURule<T>::from(rule);
    p.encodes = !coder.empty();
    if (p.encodes) p.coder = BoxCoder<T>::from(coder);
    p.prior_columns = p.encodes ? p.coder.prior_columns() : priors.size(2) == 5 ? 5 : 4;
    p.box_columns = p.encodes ? p.coder.object_columns() : boxes.size(1) == 5 ? 5 : 4;
    p.target_columns = p.encodes ? p.coder.delta_columns() : p.box_columns;
    p.background = background, p.pos_weight = pos_weight;

    const Dense<T> dense_priors(priors, "priors", {lists, count, p.prior_columns}, priors);
    const Dense<T> dense_boxes(boxes, "boxes", {box_count, p.box_columns}, priors);
    const Dense<int64_t> dense_labels(labels, "labels", {box_count}, priors);
    const Dense<T> seen_priors(compared_priors, "compared_priors", {lists, count, compared_columns}, priors);
    const Dense<T> seen_boxes(compared_boxes, "compared_boxes", {box_count, compared_columns}, priors);
    const Dense<T> regions(ignored, "ignored", {kAny, compared_columns}, priors);
    std::optional<Dense<bool>> mask;
    std::optional<Dense<T>> own;
    std::optional<Dense<int64_t>> dense_seeds;
    if (valid) mask = Dense<bool>(*valid, "valid", {images, count}, priors);
    if (boxes_as_priors)
      own = Dense<T>(*boxes_as_priors, "boxes_as_priors", {box_count, p.prior_columns}, priors);
    if (seeds) dense_seeds = Dense<int64_t>(*seeds, "seeds", {images, 2}, priors);
    p.priors = dense_priors.data(), p.boxes = dense_boxes.data(), p.box_labels = dense_labels.data();
    p.boxes_as_priors = own ? own->data() : nullptr;
    p.seeds = seeds ? dense_seeds->data() : nullptr;

    std::vector<int64_t> numbers(images);  // each image's lonely box, and then the starts
    append_starts(numbers, counts, box_count);
    append_starts(numbers, ignored_counts, regions.size(0));
    const Tensor per_image = to_device(Device{}, priors, numbers);
    p.lonely_box = data_of<int64_t>(per_image);

    p.quota = {count, count, -1};
    if (seeds) {
      STD_TORCH_CHECK(
          sampling.size() == 3 && 0 <= sampling[1] && sampling[1] <= sampling[0] && sampling[0] <= INT32_MAX,
          "sampling is not the numbers of a Sampling");
      p.quota = {int64_t(sampling[0]), int64_t(sampling[1]), sampling[2]};
      const int64_t most_own = own && images ? *std::max_element(counts.begin(), counts.end()) : 0;
      p.slots = std::min(p.quota.rows, count + most_own);
    }

    p.matches = {{seen_priors.data(), seen_boxes.data(), regions.data(), count, box_count, regions.size(0),
                  p.rule.ignore_iof_thr, p.rule.min_pos_iou, p.rule.ignore_wrt_candidates},
                 int(compared_columns),
                 images,
                 lists == 1,
                 p.lonely_box + images,
                 p.lonely_box + 2 * images + 1};
    const Matches matches = new_matches(p.matches.all, priors, images);
    p.matches.all.valid = mask ? mask->data() : nullptr;
    const bool claims_one = p.rule.match_low_quality && !p.rule.gt_max_assign_all;
    const Tensor claims = claims_one ? new_zeros<int64_t>(priors, {images, count}) : per_image;
    const Tensor marks = new_empty<int32_t>(priors, {images, 2, p.words()});
    p.claims = claims_one ? data_of<int64_t>(claims) : nullptr;
    p.marks = data_of<uint32_t>(marks);

    const int64_t rows = seeds ? p.slots : count;
    const Targets out{new_output(p.labels, priors, {images, rows}),
                      new_output(p.weights, priors, {images, rows}),
                      new_output(p.targets, priors, {images, rows, p.target_columns}),
                      new_output(p.positive, priors, {images, rows}),
                      new_output(p.counts, priors, {images, 2}),
                      new_output(p.index, priors, {images, p.slots}),
                      new_output(p.sampled_priors, priors, {images, p.slots, p.prior_columns})};
    match(Device{}, priors, p.matches, p.rule.match_low_quality);
    find_targets(Device{}, priors, p);
    return out;
  });
}

template <class Device, class Library>
void register_training_targets(Library& m) {
  m.impl("training_targets", TORCH_BOX(&training_targets<Device>));
}

}  // namespace mmrot
