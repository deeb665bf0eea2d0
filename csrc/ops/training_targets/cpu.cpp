#include "common/parallel.h"
#include "ops/training_targets/training_targets.h"

namespace mmrot {
namespace {

constexpr int64_t kWordsPerTask = 128;

template <class T>
void mark(const TargetProblem<T>& p, int64_t image, int64_t word) {
  const int64_t first = word * MarkedRows::kWordBits;
  const int size = std::min<int64_t>(MarkedRows::kWordBits, p.prior_count() - first);
  uint32_t positives = 0, negatives = 0;
  for (int bit = 0; bit < size; ++bit) {
    const int64_t assigned = p.decide(image, first + bit);
    positives |= uint32_t(assigned > 0) << bit;
    negatives |= uint32_t(assigned == kNegative) << bit;
  }
  p.marks_of(image, false)[word] = positives;
  p.marks_of(image, true)[word] = negatives;
}

template <class T>
void sample(const TargetProblem<T>& p, int64_t image) {
  int before[2][MarkedRows::kStretches + 1]{};
  const MarkedRows marked[] = {{p.marks_of(image, false), p.words(), before[0]},
                               {p.marks_of(image, true), p.words(), before[1]}};
  for (const MarkedRows& rows : marked) {
    for (int at = 0; at < MarkedRows::kStretches; ++at)
      rows.before[at + 1] = rows.before[at] + rows.marks_in(at);
  }
  for (int64_t slot = 0; slot < std::max<int64_t>(p.slots, 1); ++slot)
    p.draw(image, slot, marked[0], marked[1]);
}

}  // namespace

template <class T>
void find_targets(Cpu, const Tensor&, const TargetProblem<T>& problem) {
  const int64_t images = problem.matches.images;
  for (int64_t image = 0; image < images && problem.rule.needs_claims(); ++image) {
    for (int64_t box = 0; box < problem.matches.image(image).box_count; ++box)
      problem.claim(image, box, [](int64_t* place, int64_t number) { *place = greater(*place, number); });
  }
  parallel_ranges(images * problem.words(), kWordsPerTask, [&](int64_t begin, int64_t end) {
    const TargetProblem<T> p = problem;  // a copy that no store can alias stays in registers
    for (int64_t task = begin; task < end; ++task) mark(p, task / p.words(), task % p.words());
  });
  parallel_ranges(images, 1, [&](int64_t image, int64_t) { sample(problem, image); });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_training_targets<Cpu>(m); }

}  // namespace mmrot
