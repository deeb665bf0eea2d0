#include <functional>

#include "ops/detect_boxes/detect_boxes.h"
#include "ops/nms/suppressor.h"

namespace mmrot {
namespace {

// The best candidates of a level, in no order. The bar rises as they are found, so most vectors of scores
// are dismissed by one comparison.
template <class T>
std::vector<Rank> best_of_level(const Detection<T>& d, int64_t image, int level) {
  const T* scores = d.scores_of(image);
  std::vector<Rank> best;
  T bar = d.score_threshold;
  const auto trim = [&] {
    std::nth_element(best.begin(), best.begin() + d.top_k - 1, best.end(), std::greater<>());
    best.resize(d.top_k);
    bar = scores[index_of(best.back())];
  };
  const int64_t end = d.level_end(image, level);
  int64_t i = d.level_begin(level);
  for (; i + kLanes<T> <= end; i += kLanes<T>) {
    for (unsigned above = lane_bits(load(scores + i) > bar); above; above &= above - 1) {
      const int64_t index = i + __builtin_ctz(above);
      best.push_back(rank_of(scores[index], index));
    }
    if (int64_t(best.size()) >= 2 * d.top_k) trim();
  }
  for (; i < end; ++i) {
    if (scores[i] > bar) best.push_back(rank_of(scores[i], i));
  }
  if (int64_t(best.size()) > d.top_k) trim();
  if (d.factors) {
    for (Rank& rank : best) rank = rank_of(d.final_score(image, index_of(rank)), index_of(rank));
  }
  return best;
}

// The indices of an image's candidates, best first.
Buffer<Keyed> by_falling_rank(const std::vector<Rank>* levels, int count) {
  Buffer<Keyed> items;
  for (int level = 0; level < count; ++level) {
    for (Rank rank : levels[level]) items.push_back({uint32_t(index_of(rank)), ~uint32_t(rank >> 32)});
  }
  radix_sort(items);  // by index, which then breaks the ties
  for (Keyed& item : items) std::swap(item.key, item.index);
  radix_sort(items);
  return items;
}

// A box's fate depends only on better ones, so NMS takes a growing share of the list until enough survive.
template <template <class> class Box, class T>
void finish_image(const Detection<T>& d, int64_t image, const Buffer<Keyed>& candidates) {
  constexpr int kColumns = Box<T>::kColumns;
  const int64_t total = candidates.size();
  Buffer<T> boxes(total * kMaxBoxColumns), outlines(total * kColumns);
  std::vector<int64_t> groups(total);
  Buffer<int32_t> order;
  int64_t decoded = 0, kept = 0;
  while (decoded < total && kept < d.max_count) {
    const int64_t wanted = decoded ? 4 * decoded : 2 * d.max_count,
                  stop = 2 * wanted > total ? total : wanted;
    order.resize(kept);
    for (; decoded < stop; ++decoded) {
      T* box = &boxes[decoded * kMaxBoxColumns];
      if (!d.decode(image, candidates[decoded].index, box)) continue;
      d.template outline<kColumns>(box, &outlines[decoded * kColumns]);
      groups[decoded] = d.group(candidates[decoded].index);
      order.push_back(decoded);
    }
    kept = suppress_by_label<Box>(outlines.data(), groups.data(), order, d.iou_threshold);
  }
  kept = d.out_counts[image] = std::min(kept, d.max_count);
  for (int64_t place = 0; place < kept; ++place) {
    d.write(image, place, candidates[order[place]].index, &boxes[int64_t(order[place]) * kMaxBoxColumns]);
  }
  for (int64_t place = kept; place < d.max_count; ++place) d.write(image, place, 0, nullptr);
}

}  // namespace

template <template <class> class Box, class T>
void detect(Cpu, BoxType<Box>, const Tensor&, const Detection<T>& d) {
  std::vector<std::vector<Rank>> best(d.batch * d.levels);
  parallel_ranges(best.size(), 1, [&](int64_t task, int64_t) {
    best[task] = best_of_level(d, task / d.levels, task % d.levels);
  });
  parallel_ranges(d.batch, 1, [&](int64_t image, int64_t) {
    finish_image<Box>(d, image, by_falling_rank(best.data() + image * d.levels, d.levels));
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_detect_boxes<Cpu>(m); }

}  // namespace mmrot
