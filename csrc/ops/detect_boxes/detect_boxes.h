// From a head's scores and deltas to its final boxes: what both devices share.
#pragma once

#include "common/sort_key.h"
#include "geometry/horizontal_box.h"
#include "geometry/rotated_box.h"
#include "ops/box_coders/box_coders.h"

namespace mmrot {

constexpr int kMaxLevels = 16;

// A candidate is one class of one prior. Its rank holds its score above its index in the image, both turned
// so that the better candidate, and of two equal ones the earlier, has the greater rank. No rank is 0.
using Rank = unsigned long long;

HOST_DEVICE Rank rank_of(float score, int64_t index) {
  return Rank(sort_key(score)) << 32 | ~uint32_t(index);
}
HOST_DEVICE int32_t index_of(Rank rank) { return ~uint32_t(rank); }

template <class T>
struct Detection {
  BoxCoder<T> coder;
  const T *scores, *deltas, *priors, *factors;
  const T* images;            // height, width and the two factors that rescale
  const int64_t* row_counts;  // null if every row is in use
  int64_t batch, rows, classes, prior_step, delta_sets;
  int levels;
  int64_t level_starts[kMaxLevels + 1];  // in rows
  int64_t top_k, capacity, max_count;    // candidates: of a level, of an image, and that come out
  T score_threshold, min_size, iou_threshold;
  bool rescale, class_agnostic, proposals;

  T *out_boxes, *out_scores;
  int64_t *out_labels, *out_counts;

  HOST_DEVICE const T* scores_of(int64_t image) const { return scores + image * rows * classes; }

  // The indices of a level's candidates.
  HOST_DEVICE int64_t level_begin(int level) const { return level_starts[level] * classes; }
  HOST_DEVICE int64_t level_end(int64_t image, int level) const {
    const int64_t end = level_starts[level + 1];
    return (row_counts ? clamp(row_counts[image], level_starts[level], end) : end) * classes;
  }

  // The factor counts only once the threshold and top-k have chosen.
  HOST_DEVICE T final_score(int64_t image, int32_t index) const {
    const T score = scores_of(image)[index];
    return factors ? score * factors[image * rows + index / int32_t(classes)] : score;
  }

  // Only candidates of one group suppress each other.
  HOST_DEVICE int64_t groups() const { return class_agnostic ? 1 : proposals ? levels : classes; }
  HOST_DEVICE int32_t group(int32_t index) const {
    if (class_agnostic) return 0;
    if (!proposals) return index % int32_t(classes);
    int level = 0;
    while (index >= level_begin(level + 1)) ++level;
    return level;
  }

  // Writes a candidate's box, and says whether it is large enough to stay.
  HOST_DEVICE bool decode(int64_t image, int32_t index, T* box) const {
    const int32_t row = index / int32_t(classes), set = delta_sets > 1 ? index % int32_t(classes) : 0;
    coder.decode(priors + image * prior_step + int64_t(row) * coder.prior_columns(),
                 deltas + ((image * rows + row) * delta_sets + set) * coder.delta_columns(), box);
    const T* frame = images + image * 4;
    coder.clip(box, frame[0], frame[1]);
    if (rescale) scale(box, frame[2], frame[3]);
    const T width = coder.rotated() ? box[2] : box[2] - box[0],
            height = coder.rotated() ? box[3] : box[3] - box[1];
    return min_size < 0 || (width > min_size && height > min_size);
  }

  // The row that NMS compares. Rotated proposals are compared by the horizontal boxes around them.
  template <int kColumns>
  HOST_DEVICE void outline(const T* box, T* row) const {
    if (kColumns == 4 && coder.rotated()) return CentredBox<T>::read(box).enclosing().write_corners(row);
    UNROLL
    for (int i = 0; i < kColumns; ++i) row[i] = box[i];
  }

  // Fills a row of the results: with zeros if there is no `box`.
  HOST_DEVICE void write(int64_t image, int64_t place, int32_t index, const T* box) const {
    const int64_t at = image * max_count + place;
    for (int i = 0; i < coder.box_columns(); ++i) out_boxes[at * coder.box_columns() + i] = box ? box[i] : 0;
    out_scores[at] = box ? final_score(image, index) : 0;
    out_labels[at] = box ? index % int32_t(classes) : 0;
  }

 private:
  // As the `rescale_` of mmdet's and mmrotate's box types.
  HOST_DEVICE void scale(T* box, T x, T y) const {
    box[0] *= x, box[1] *= y;
    if (coder.rotated()) {
      const T cos = std::cos(box[4]), sin = std::sin(box[4]);
      box[2] *= std::hypot(x * cos, y * sin), box[3] *= std::hypot(x * sin, y * cos);
      box[4] = std::atan2(x * sin, y * cos);
    } else {
      box[2] *= x, box[3] *= y;
    }
  }
};

// cpu.cpp and cuda.cu supply `detect`, which fills the results.
template <class Device>
std::tuple<Tensor, Tensor, Tensor, Tensor> detect_boxes(
    Tensor scores, Tensor deltas, Tensor priors, Tensor images, std::optional<Tensor> score_factors,
    std::optional<Tensor> counts, std::vector<double> coder, std::vector<int64_t> level_sizes,
    double iou_threshold, double score_threshold, int64_t top_k, double min_size, int64_t max_count,
    bool rescale, bool class_agnostic, bool proposals) {
  return dispatch_coordinates(scores, [&](auto zero) {
    using T = decltype(zero);
    Detection<T> d{};
    d.coder = BoxCoder<T>::from(coder);
    const Dense<T> score_rows(scores, "scores", {kAny, kAny, kAny}, scores);
    d.batch = scores.size(0), d.rows = scores.size(1), d.classes = scores.size(2);
    const Dense<T> delta_rows(deltas, "deltas", {d.batch, d.rows, kAny, d.coder.delta_columns()}, scores);
    const Dense<T> prior_rows(priors, "priors", {kAny, d.rows, d.coder.prior_columns()}, scores);
    const Dense<T> frames(images, "images", {d.batch, 4}, scores);
    std::optional<Dense<T>> factors;
    if (score_factors) factors = Dense<T>(*score_factors, "score_factors", {d.batch, d.rows}, scores);
    std::optional<Dense<int64_t>> row_counts;
    if (counts) row_counts = Dense<int64_t>(*counts, "counts", {d.batch}, scores);
    d.delta_sets = deltas.size(2);
    STD_TORCH_CHECK(d.delta_sets == 1 || d.delta_sets == d.classes, "deltas has the wrong shape");
    STD_TORCH_CHECK(priors.size(0) == 1 || priors.size(0) == d.batch, "priors has the wrong shape");
    STD_TORCH_CHECK(d.rows * d.classes <= INT32_MAX, "an image must have fewer than 2^31 scores");
    STD_TORCH_CHECK(level_sizes.size() <= kMaxLevels, "level_sizes has too many levels");
    STD_TORCH_CHECK(iou_threshold >= 0, "iou_threshold must not be negative");

    d.top_k = top_k > 0 ? lesser<int64_t>(top_k, INT32_MAX) : INT32_MAX;
    for (int64_t size : level_sizes) {
      STD_TORCH_CHECK(size >= 0 && size <= d.rows, "level_sizes must add up to the rows of scores");
      d.level_starts[d.levels + 1] = d.level_starts[d.levels] + size;
      d.capacity += lesser(d.top_k, size * d.classes);
      ++d.levels;
    }
    STD_TORCH_CHECK(d.level_starts[d.levels] == d.rows, "level_sizes must add up to the rows of scores");
    d.max_count = max_count > 0 ? lesser(max_count, d.capacity) : d.capacity;
    d.scores = score_rows.data(), d.deltas = delta_rows.data(), d.images = frames.data();
    d.priors = prior_rows.data(), d.prior_step = priors.size(0) > 1 ? d.rows * d.coder.prior_columns() : 0;
    d.factors = factors ? factors->data() : nullptr, d.row_counts = counts ? row_counts->data() : nullptr;
    d.score_threshold = score_threshold, d.min_size = min_size, d.iou_threshold = iou_threshold;
    d.rescale = rescale, d.class_agnostic = class_agnostic, d.proposals = proposals;

    Tensor boxes = new_empty<T>(scores, {d.batch, d.max_count, d.coder.box_columns()});
    Tensor best = new_empty<T>(scores, {d.batch, d.max_count});
    Tensor labels = new_empty<int64_t>(scores, {d.batch, d.max_count});
    Tensor found = new_empty<int64_t>(scores, {d.batch});
    d.out_boxes = data_of<T>(boxes), d.out_scores = data_of<T>(best);
    d.out_labels = data_of<int64_t>(labels), d.out_counts = data_of<int64_t>(found);
    if (d.coder.rotated() && !proposals) {
      detect(Device{}, BoxType<RotatedBox>{}, scores, d);
    } else {
      detect(Device{}, BoxType<HorizontalBox>{}, scores, d);
    }
    return std::tuple(boxes, best, labels, found);
  });
}

template <class Device, class Library>
void register_detect_boxes(Library& m) {
  m.impl("detect_boxes", TORCH_BOX(&detect_boxes<Device>));
}

}  // namespace mmrot
