// Sorts a call's patches by the image that they lie on, in batches of bounded size.
#pragma once

#include "sampling/tap_matrix.h"

namespace mmrot {

class Batches {
 public:
  enum Coverage { kUsedImages, kAllImages };  // With the latter, an image with no patch gets an empty batch.

  // A batch passes `budget` samples only by one patch.
  template <class T>
  Batches(const Sampling<T>& sampling, const Pyramid& maps, int64_t budget, Coverage coverage)
      : order_(sampling.count) {
    const int images = maps.level[0].images;
    const auto key = [&](int patch) {
      return int64_t(sampling.patches[patch].level) * images + sampling.patches[patch].image;
    };
    std::iota(order_.begin(), order_.end(), 0);
    if (sampling.unordered) {
      // Down each image in turn, so that the rows that neighbours share are still cached.
      const auto place = [&](int i) {
        return std::make_tuple(key(i), greater(sampling.patches[i].centre.y, T(0)), i);
      };
      std::sort(order_.begin(), order_.end(), [&](int a, int b) { return place(a) < place(b); });
    }

    const int *next = order_.data(), *end = next + order_.size();
    for (int64_t map = 0; map < int64_t(maps.levels) * images; ++map) {
      if (coverage == kUsedImages) {
        if (next == end) break;
        map = key(*next);
      }
      const auto more = [&] { return next < end && key(*next) == map; };
      for (int part = 0; part == 0 || more(); ++part) {
        Batch batch{int(map / images), int(map % images), 0, next, 0, 0, part};
        for (; more() && batch.samples < budget; ++next, ++batch.count) {
          batch.samples += greater<int64_t>(sampling.samples(sampling.patches[*next]), 1) * sampling.cells();
        }
        for (; batch.group < sampling.groups; ++batch.group) batches_.push_back(batch);
      }
    }
    std::stable_sort(batches_.begin(), batches_.end(),
                     [](const Batch& a, const Batch& b) { return a.part < b.part; });
  }

  const std::vector<Batch>& all() const { return batches_; }
  bool has_parts() const { return !batches_.empty() && batches_.back().part > 0; }

  // Calls visit(first, count) on stretches of batches that fit in memory together and share no pixel.
  template <class Visit>
  void for_each_wave(int64_t budget, const Visit& visit) const {
    for (size_t first = 0, last = 0; first < batches_.size(); first = last) {
      for (int64_t samples = 0;
           last < batches_.size() && samples < budget && batches_[last].part == batches_[first].part;
           ++last) {
        samples += batches_[last].samples;
      }
      visit(&batches_[first], int64_t(last - first));
    }
  }

 private:
  std::vector<int> order_;
  std::vector<Batch> batches_;
};

}  // namespace mmrot
