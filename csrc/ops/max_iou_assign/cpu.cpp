#include <mutex>

#include "geometry/box_tree.h"
#include "ops/max_iou_assign/max_iou_assign.h"

namespace mmrot {
namespace {

constexpr int64_t kPriorsPerTask = 1024;

template <template <class> class Box, class T>
class Matcher {
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<T>, kColumns = Box<T>::kColumns;

 public:
  explicit Matcher(const MatchProblem<T>& problem)
      : p_(problem),
        boxes_(p_.box_count, [&](int64_t i) { return p_.boxes + i * kColumns; }),
        ignored_(p_.ignored_count, [&](int64_t i) { return p_.ignored + i * kColumns; }),
        contends_(p_.prior_count) {
    std::fill_n(p_.box_best, p_.box_count, T(0));
    std::fill_n(p_.first_tied_prior, p_.box_count, p_.prior_count);
  }

  void find_bests() {
    run_workers(ceil_div(p_.prior_count, kPriorsPerTask), [&](TaskQueue& queue) {
      std::vector<T> slot_best(boxes_.leaves() * kWidth);
      for_each_prior(queue, [&](int64_t i) { find_best(i, slot_best.data()); });
      const std::lock_guard<std::mutex> lock(merging_);
      for (int64_t slot = 0; slot < boxes_.slots(); ++slot) {
        T& best = p_.box_best[boxes_.item(slot)];
        best = greater(best, slot_best[slot]);
      }
    });
  }

  void find_ties() {
    run_workers(ceil_div(p_.prior_count, kPriorsPerTask), [&](TaskQueue& queue) {
      std::vector<int64_t> first(p_.box_count, p_.prior_count);
      for_each_prior(queue, [&](int64_t i) {
        if (!contends_[i]) return;
        for_each_overlap(prior(i), [&](int64_t leaf, unsigned lanes, V overlaps) {
          for_each_lane(lanes, [&](int lane) {
            const int64_t box = boxes_.item(leaf * kWidth + lane);
            if (!p_.is_tie(overlaps[lane], p_.box_best[box])) return;
            p_.last_tied_box[i] = greater(p_.last_tied_box[i], box);
            first[box] = lesser(first[box], i);
          });
        });
      });
      const std::lock_guard<std::mutex> lock(merging_);
      for (int64_t box = 0; box < p_.box_count; ++box) {
        p_.first_tied_prior[box] = lesser(p_.first_tied_prior[box], first[box]);
      }
    });
  }

 private:
  Box<T> prior(int64_t i) const { return Box<T>::read(p_.priors + i * kColumns); }

  template <class Body>
  void for_each_prior(TaskQueue& queue, const Body& body) const {
    for (int64_t task; queue.take(task);) {
      const int64_t end = std::min(p_.prior_count, (task + 1) * kPriorsPerTask);
      for (int64_t i = task * kPriorsPerTask; i < end; ++i) body(i);
    }
  }

  // Calls visit(leaf, lanes, overlaps) with the lanes whose boxes overlap the prior.
  template <class Visit>
  void for_each_overlap(const Box<T>& prior, const Visit& visit) const {
    boxes_.search(prior.bounds(), [&](int64_t leaf, unsigned lanes) {
      const V overlaps = boxes_.leaf(leaf).overlap(in_every_lane(prior), false);
      visit(leaf, lanes & lane_bits(overlaps > 0), overlaps);
    });
  }

  bool is_hidden(const Box<T>& prior) const {
    bool hidden = false;
    ignored_.search(prior.bounds(), [&](int64_t leaf, unsigned lanes) {
      hidden = hidden || (lanes & lane_bits(p_.hides(ignored_.leaf(leaf), in_every_lane(prior))));
    });
    return hidden;
  }

  void find_best(int64_t i, T* slot_best) {
    const bool valid = p_.is_valid(i);
    const Box<T> own = valid ? prior(i) : Box<T>{};
    T best = !valid || (p_.ignored_count && is_hidden(own)) ? -1 : 0;
    int32_t nearest = 0;
    if (best == 0) {
      for_each_overlap(own, [&](int64_t leaf, unsigned lanes, V overlaps) {
        T* so_far = slot_best + leaf * kWidth;
        for_each_lane(lanes & lane_bits(overlaps >= load(so_far)), [&](int lane) {
          so_far[lane] = overlaps[lane];
          contends_[i] = true;
        });
        for_each_lane(lanes & lane_bits(overlaps >= best), [&](int lane) {
          const int32_t box = boxes_.item(leaf * kWidth + lane);
          const T overlap = overlaps[lane];
          nearest = (overlap > best) | ((overlap == best) & (box < nearest)) ? box : nearest;
          best = greater(best, overlap);
        });
      });
    }
    p_.prior_best[i] = best;
    p_.nearest_box[i] = nearest;
    p_.last_tied_box[i] = -1;
  }

  const MatchProblem<T> p_;
  const BoxTree<Box, T> boxes_, ignored_;
  std::vector<uint8_t> contends_;  // per prior: it reached a box's best so far, as every final tie must
  std::mutex merging_;
};

template <template <class> class Box, class T>
void solve(const MatchBatch<T>& batch, bool match_low_quality) {
  for (int64_t image = 0; image < batch.images; ++image) {
    Matcher<Box, T> matcher(batch.image(image));
    matcher.find_bests();
    if (match_low_quality) matcher.find_ties();
  }
}

}  // namespace

template <class T>
void match(Cpu, const Tensor&, const MatchBatch<T>& batch, bool match_low_quality) {
  (batch.columns == 5 ? solve<RotatedBox, T> : solve<HorizontalBox, T>)(batch, match_low_quality);
}

template void match(Cpu, const Tensor&, const MatchBatch<float>&, bool);
template void match(Cpu, const Tensor&, const MatchBatch<double>&, bool);

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_max_iou_assign<Cpu>(m); }

}  // namespace mmrot
