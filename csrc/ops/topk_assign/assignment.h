// What the assigners share in which each object claims its best few priors.
#pragma once

#include "common/segments.h"
#include "geometry/horizontal_box.h"
#include "geometry/rotated_box.h"
#include "geometry/site_index.h"

namespace mmrot::topk_assign {

// With the least size that mmrotate's `rbbox_overlaps` gives a box.
template <class T>
HOST_DEVICE void read_box(const T* row, RotatedBox<T>& box) {
  const T widened[] = {row[0], row[1], greater(T(1e-3), row[2]), greater(T(1e-3), row[3]), row[4]};
  box = RotatedBox<T>::read(widened);
}
template <class T>
HOST_DEVICE void read_box(const T* row, HorizontalBox<T>& box) {
  box = HorizontalBox<T>::read(row);
}

// Not finite, unless the whole box is.
template <class T>
HOST_DEVICE Point<T> centre_of(const RotatedBox<T>& box) {
  return {box.x, box.y};
}
template <class T>
HOST_DEVICE Point<T> centre_of(const HorizontalBox<T>& box) {
  return {(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2};
}

// The margin is that of mmrotate's `find_inside_points`.
template <class V>
HOST_DEVICE auto holds(const RotatedBox<V>& box, Point<V> point) {
  const V dx = point.x - box.x, dy = point.y - box.y, margin = constant<V>(0.01);
  return (magnitude(dx * box.cos + dy * box.sin) <= box.w - margin) &
         (magnitude(dy * box.cos - dx * box.sin) <= box.h - margin);
}
template <class V>
HOST_DEVICE auto holds(const HorizontalBox<V>& box, Point<V> point) {
  return (box.x1 < point.x) & (point.x < box.x2) & (box.y1 < point.y) & (point.y < box.y2);
}

// Runs of rows that lie end to end: the objects of each image, or the priors of each level.
struct Segments {
  const int64_t* starts;
  int64_t count;

  HOST_DEVICE int64_t begin(int64_t segment) const { return starts[segment]; }
  HOST_DEVICE int64_t end(int64_t segment) const { return starts[segment + 1]; }

  HOST_DEVICE int64_t owner(int64_t row) const {
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (end(middle) > row) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

// The priors of all images. In scratch memory each image starts a new pack, and a prior there has a `place`.
template <class Team>
struct Batch {
  int64_t images, priors;
  const bool* valid;  // (images, priors), or null for all
  Segments objects;

  HOST_DEVICE int64_t packs_per_image() const { return ceil_div(priors, Team::kWidth); }
  HOST_DEVICE int64_t packs() const { return images * packs_per_image(); }
  HOST_DEVICE int64_t places() const { return packs() * Team::kWidth; }
  HOST_DEVICE int64_t first_place(int64_t image) const { return image * packs_per_image() * Team::kWidth; }

  struct Pack {
    int64_t image, first_prior, first_row;  // a row counts through (images, priors)
    unsigned lanes;
  };

  TEAM_CODE Pack pack(int64_t index) const {
    const int64_t image = index / packs_per_image(), within = index - image * packs_per_image();
    const int64_t first = within * Team::kWidth;
    return {image, first, image * priors + first, PackRange<Team>{0, priors}.lanes(within)};
  }

  TEAM_CODE unsigned valid_lanes(const Pack& pack) const {
    if (!valid) return pack.lanes;
    return Team::bits(Team::map(pack.lanes, 0, [&](int lane) { return valid[pack.first_row + lane]; }) > 0);
  }
};

// The claims on each prior, as a list in no fixed order. Each object has `per_object` claims to make.
template <class Team>
struct Claims {
  static constexpr int32_t kNone = -1;
  int32_t per_object;
  int32_t* first;                // for each place
  int32_t* next;                 // for each claim
  typename Team::Number* value;  // for each claim: what decides between them

  void allocate(Workspace& workspace, int64_t places, int64_t objects, int64_t claims_per_object) {
    STD_TORCH_CHECK(places <= INT32_MAX && claims_per_object <= INT32_MAX / (objects + 1),
                    "a batch must have fewer than 2^31 priors, and as few candidates for its boxes");
    per_object = claims_per_object;
    workspace.allocate(first, places);
    workspace.allocate(next, objects * per_object);
    workspace.allocate(value, objects * per_object);
  }

  TEAM_CODE void clear(int64_t pack) const {
    Team::each(Team::kAll, [&](int lane) { first[pack * Team::kWidth + lane] = kNone; });
  }
  TEAM_CODE void add(int32_t claim, int32_t place) const {
    next[claim] = Team::exchange(first + place, claim);
  }
  TEAM_CODE int32_t object(int32_t claim) const { return claim / per_object; }
};

// For each prior: its object's number within the image, from 1, or else 0; and their overlap, or else 0.
using Assignment = std::tuple<Tensor, Tensor>;

inline std::optional<Dense<bool>> dense_mask(const std::optional<Tensor>& valid, int64_t images,
                                             int64_t priors, const Tensor& input) {
  if (!valid) return std::nullopt;
  return Dense<bool>(*valid, "valid", {images, priors}, input);
}

inline void check_topk(int64_t topk) {
  STD_TORCH_CHECK(1 <= topk && topk <= kLongestShortlist, "topk must be between 1 and ", kLongestShortlist);
}

// The steps of an assignment. A problem takes each one, a task at a time, as `step(Name{}, task)`.
struct ReadObjects {};
struct ReadPriors {};
struct FindCandidates {};
struct ClaimPriors {};
struct Settle {};

template <class Name, class Problem>
struct Step {
  Problem problem;
  TEAM_CODE void operator()(int64_t task) const { problem.step(Name{}, task); }
};

template <class Name, class Device, class Problem>
void run(Name, Device device, const Tensor& input, int64_t tasks, const Problem& problem) {
  for_each_task(device, input, tasks, Step<Name, Problem>{problem});
}

}  // namespace mmrot::topk_assign
