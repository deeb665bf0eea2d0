// Soft NMS. Each choice depends on the one before, so it runs on one thread, with vectors across the boxes.
#include <algorithm>
#include <numeric>
#include <queue>

#include "common/elementary.h"
#include "common/simd.h"
#include "common/tensor.h"
#include "geometry/horizontal_box.h"

namespace mmrot {
namespace {

enum Method { kNaive, kLinear, kGaussian };

template <class T>
struct Rule {
  Method method;
  T threshold, sigma, min_score;

  Vec<T> decay(Vec<T> iou) const {
    if (method == kGaussian) return exp_bounded(-iou * iou / sigma);
    return iou >= threshold ? (method == kLinear ? 1 - iou : Vec<T>{}) : splat<T>(1);
  }
};

// The boxes still in play, in their first order. One that has left has the score kGone.
template <class T, int kOffset>
class Candidates {
 public:
  static constexpr T kGone = -INFINITY;

  // Starts anew with these rows.
  void assign(const T* boxes, const T* scores, const int64_t* rows, int64_t count) {
    size_ = count, selections_ = 0;
    index_.assign(rows, rows + count);
    for (std::vector<T>& field : fields_) field.assign(count + kLanes<T>, kGone);
    for (int64_t i = 0; i < count; ++i) {
      const T* row = boxes + 4 * rows[i];
      const CornerBox<T, kOffset> box{row[0], row[1], row[2], row[3]};
      const bool valid = box.bounds().meets(box.bounds());
      // A box that is empty or not finite overlaps nothing, and neither does one with all corners at kGone.
      for (int k = 0; k < 4 && valid; ++k) fields_[k][i] = row[k];
      fields_[kArea][i] = box.area();
      fields_[kScore][i] = greater(scores[rows[i]], kGone);
    }
  }

  // The place of the first highest score, or -1 if no box is left.
  int64_t best() const {
    const T* scores = fields_[kScore].data();
    Vec<T> highest = splat(kGone);
    decltype(highest < highest) where{};
    for (int64_t i = 0; i < size_; i += kLanes<T>) {
      where = load(scores + i) > highest ? decltype(where){} + int32_t(i) : where;
      highest = greater(load(scores + i), highest);
    }
    int64_t place = 0;
    for (int l = 0; l < kLanes<T>; ++l) {
      const int64_t at = where[l] + l;
      if (scores[at] > scores[place] || (scores[at] == scores[place] && at < place)) place = at;
    }
    return scores[place] > kGone ? place : -1;
  }

  T score(int64_t place) const { return fields_[kScore][place]; }
  int64_t index(int64_t place) const { return index_[place]; }

  // Takes a box out, and lowers the scores of the others by their overlap with it.
  void select(int64_t place, const Rule<T> rule) {
    const T *x1 = fields_[0].data(), *y1 = fields_[1].data(), *x2 = fields_[2].data(),
            *y2 = fields_[3].data();
    const T* areas = fields_[kArea].data();
    T* scores = fields_[kScore].data();
    const CornerBox<Vec<T>, kOffset> chosen{splat(x1[place]), splat(y1[place]), splat(x2[place]),
                                            splat(y2[place])};
    const T area = areas[place];
    scores[place] = kGone;
    for (int64_t i = 0, size = size_; i < size; i += kLanes<T>) {
      const Vec<T> shared = chosen.intersection({load(x1 + i), load(y1 + i), load(x2 + i), load(y2 + i)});
      const Vec<T> iou = greater(shared / (area + load(areas + i) - shared), Vec<T>{});  // NaN becomes 0
      const Vec<T> lowered = load(scores + i) * rule.decay(iou);
      store(scores + i, lowered >= rule.min_score ? lowered : splat(kGone));
    }
    if (++selections_ % kSelectionsPerSweep == 0) sweep();
  }

 private:
  static constexpr int kArea = 4, kScore = 5, kSelectionsPerSweep = 64;

  void sweep() {
    int64_t kept = 0;
    for (int64_t i = 0; i < size_; ++i) {
      if (score(i) == kGone) continue;
      for (std::vector<T>& field : fields_) field[kept] = field[i];
      index_[kept++] = index_[i];
    }
    size_ = kept;
    std::fill_n(&fields_[kScore][size_], kLanes<T>, kGone);
  }

  int64_t size_ = 0, selections_ = 0;
  std::vector<T> fields_[6];
  std::vector<int64_t> index_;
};

template <class T>
struct Selection {
  T score;
  int64_t row;
  bool last;  // of its label
};

// Each label's selections in their order, label after label.
template <int kOffset, class T>
std::vector<Selection<T>> select_all(const T* boxes, const T* scores, const int64_t* labels, int64_t count,
                                     Rule<T> rule) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (labels)
    std::stable_sort(rows.begin(), rows.end(), [&](int64_t a, int64_t b) { return labels[a] < labels[b]; });
  std::vector<Selection<T>> selections;
  Candidates<T, kOffset> candidates;
  for (int64_t begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && (!labels || labels[rows[end]] == labels[rows[begin]])) ++end;
    candidates.assign(boxes, scores, &rows[begin], end - begin);
    for (int64_t place; (place = candidates.best()) >= 0; candidates.select(place, rule)) {
      selections.push_back({candidates.score(place), candidates.index(place), false});
    }
    if (!selections.empty()) selections.back().last = true;
  }
  return selections;
}

// The lowered scores and the rows, always taking the best of the labels' next selections.
template <class T>
std::tuple<Tensor, Tensor> merge(const std::vector<Selection<T>>& selections, const Tensor& input) {
  using Next = const Selection<T>*;
  const auto worse = [](Next a, Next b) {
    return a->score != b->score ? a->score < b->score : a->row > b->row;
  };
  std::priority_queue<Next, std::vector<Next>, decltype(worse)> heads(worse);
  for (size_t i = 0; i < selections.size(); ++i) {
    if (i == 0 || selections[i - 1].last) heads.push(&selections[i]);
  }
  const Shape shape{int64_t(selections.size())};
  const Tensor scores = new_empty<T>(input, shape), rows = new_empty<int64_t>(input, shape);
  T* score = data_of<T>(scores);
  for (int64_t* row = data_of<int64_t>(rows); !heads.empty();) {
    const Next best = heads.top();
    heads.pop();
    *score++ = best->score, *row++ = best->row;
    if (!best->last) heads.push(best + 1);
  }
  return {scores, rows};
}

std::tuple<Tensor, Tensor> soft_nms(Tensor boxes, Tensor scores, double iou_threshold, double sigma,
                                    double min_score, int64_t method, int64_t offset,
                                    std::optional<Tensor> labels) {
  STD_TORCH_CHECK(kNaive <= method && method <= kGaussian, "method must be 0, 1 or 2");
  STD_TORCH_CHECK(method != kGaussian || sigma > 0, "sigma must be positive");
  STD_TORCH_CHECK(offset == 0 || offset == 1, "offset must be 0 or 1");
  return dispatch_coordinates(boxes, [&](auto zero) {
    using T = decltype(zero);
    const Dense<T> corners(boxes, "boxes", {kAny, 4}, boxes),
        initial(scores, "scores", {corners.size(0)}, boxes);
    STD_TORCH_CHECK(corners.size(0) <= INT32_MAX, "there are more boxes than an int32 can index");
    const Rule<T> rule{Method(method), T(iou_threshold), T(sigma), T(min_score)};
    std::optional<Dense<int64_t>> classes;
    if (labels) classes = Dense<int64_t>(*labels, "labels", {corners.size(0)}, boxes);
    const auto select = offset ? select_all<1, T> : select_all<0, T>;
    return merge(
        select(corners.data(), initial.data(), classes ? classes->data() : nullptr, corners.size(0), rule),
        boxes);
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { m.impl("soft_nms", TORCH_BOX(&soft_nms)); }

}  // namespace mmrot
