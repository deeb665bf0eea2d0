// Assigns rotated priors to objects as mmrotate's RotatedATSSAssigner does, without a matrix of either.
#pragma once

#include "ops/topk_assign/assignment.h"

namespace mmrot::topk_assign {

template <class Team>
struct Atss {
  using T = typename Team::Number;
  using V = typename Team::V;
  static constexpr int kWidth = Team::kWidth, kColumns = RotatedBox<T>::kColumns;

  Batch<Team> batch;
  Segments levels;
  const T *priors, *boxes;
  int64_t object_count;
  int topk;
  int64_t* assigned;
  T* overlaps;

  SiteIndex<Team> index;
  Claims<Team> claims;
  int32_t* candidates;  // for each claim: the place that it would be on, or -1

  void allocate(Workspace& workspace) {
    claims.allocate(workspace, batch.places(), object_count, levels.count * topk);
    index.allocate(workspace, batch.packs());
    workspace.allocate(candidates, object_count * claims.per_object);
  }

  TEAM_CODE void step(ReadPriors, int64_t pack) const {
    const auto own = batch.pack(pack);
    index.fill(pack, batch.valid_lanes(own), [&](int lane) {
      const T* row = priors + (own.first_prior + lane) * kColumns;
      return Site<T>{{row[0], row[1]}, 1};
    });
    claims.clear(pack);
  }

  // A task is one level for one object.
  TEAM_CODE void step(FindCandidates, int64_t task) const {
    const int64_t object = task / levels.count, level = task - object * levels.count;
    const int64_t first = batch.first_place(batch.objects.owner(object));
    const Point<T> centre{boxes[object * kColumns], boxes[object * kColumns + 1]};
    typename Team::Shortlist nearest(topk, INFINITY);
    if (is_finite(centre.x) && is_finite(centre.y)) {
      const PackRange<Team> places{first + levels.begin(level), first + levels.end(level)};
      index.search(places, centre, INFINITY, [&](int64_t pack, unsigned lanes, V distances) {
        nearest.offer(distances, lanes, pack * kWidth);
        return nearest[topk - 1].key;
      });
    }
    nearest.each([&](int rank, Ranked<T> entry) { candidates[task * topk + rank] = entry.item; });
  }

  // An object claims the candidates in it whose overlap reaches the mean plus the standard deviation of all.
  TEAM_CODE void step(ClaimPriors, int64_t object) const {
    const int64_t first = batch.first_place(batch.objects.owner(object));
    const PackRange<Team> own{object * claims.per_object, (object + 1) * claims.per_object};
    RotatedBox<T> box;
    read_box(boxes + object * kColumns, box);
    Moments moments;
    for (int64_t pack = own.first_pack(); pack < own.end_pack(); ++pack) {
      const V ious = Team::map(own.lanes(pack), -1, [&](int lane) {
        const int64_t claim = pack * kWidth + lane;
        if (candidates[claim] < 0) return T(-1);
        RotatedBox<T> prior;
        read_box(priors + (candidates[claim] - first) * kColumns, prior);
        return claims.value[claim] = prior.bounds().meets(box.bounds()) ? prior.overlap(box, false) : 0;
      });
      Team::in_turn(Team::bits(ious >= 0), [&](int lane) { moments.add(Team::at(ious, lane)); });
    }
    const T threshold = moments.mean_plus_deviation();
    for (int64_t pack = own.first_pack(); pack < own.end_pack(); ++pack) {
      Team::each(own.lanes(pack), [&](int lane) {
        const int64_t claim = pack * kWidth + lane, place = candidates[claim];
        if (place >= 0 && claims.value[claim] >= threshold && holds(box, index.sites.get(place).at)) {
          claims.add(claim, place);
        }
      });
    }
  }

  // A prior goes to the claim with the best overlap: the first object's, at a tie.
  TEAM_CODE void step(Settle, int64_t pack) const {
    const auto own = batch.pack(pack);
    Team::each(own.lanes, [&](int lane) {
      Ranked<T> best{INFINITY, claims.kNone};
      for (int32_t claim = claims.first[pack * kWidth + lane]; claim >= 0; claim = claims.next[claim]) {
        const Ranked<T> entry{-claims.value[claim], claim};
        if (entry.is_ahead_of(best)) best = entry;
      }
      const bool taken = best.item != claims.kNone;
      assigned[own.first_row + lane] =
          taken ? claims.object(best.item) - batch.objects.begin(own.image) + 1 : 0;
      overlaps[own.first_row + lane] = taken ? -best.key : 0;
    });
  }

 private:
  // Taken about the first value, so that equal values have exactly no deviation.
  struct Moments {
    double origin = 0, sum = 0, squares = 0;
    int count = 0;

    HOST_DEVICE void add(double value) {
      if (count++ == 0) origin = value;
      sum += value - origin;
      squares += (value - origin) * (value - origin);
    }

    // As in torch, a single value has no deviation to reach.
    HOST_DEVICE double mean_plus_deviation() const {
      if (count < 2) return INFINITY;
      return origin + sum / count + std::sqrt(greater(squares - sum * sum / count, 0.0) / (count - 1));
    }
  };
};

template <class Device>
Assignment atss_assign(Tensor priors, std::vector<int64_t> level_sizes, Tensor boxes,
                       std::vector<int64_t> counts, std::optional<Tensor> valid, int64_t topk) {
  check_topk(topk);
  return dispatch_coordinates(priors, [&](auto zero) {
    using T = decltype(zero);
    using Problem = Atss<Team<Device, T>>;
    const Dense<T> dense_priors(priors, "priors", {kAny, Problem::kColumns}, priors);
    const Dense<T> dense_boxes(boxes, "boxes", {kAny, Problem::kColumns}, priors);
    const int64_t images = counts.size(), count = priors.size(0);
    const auto mask = dense_mask(valid, images, count, priors);
    std::vector<int64_t> host_starts;
    append_starts(host_starts, counts, boxes.size(0));
    append_starts(host_starts, level_sizes, count);
    const Tensor starts = to_device(Device{}, priors, host_starts);
    const Tensor assigned = new_empty<int64_t>(priors, {images, count});
    const Tensor overlaps = new_empty<T>(priors, {images, count});

    Problem p{{images, count, mask ? mask->data() : nullptr, {data_of<int64_t>(starts), images}},
              {data_of<int64_t>(starts) + images + 1, int64_t(level_sizes.size())},
              dense_priors.data(),
              dense_boxes.data(),
              boxes.size(0),
              int(topk),
              data_of<int64_t>(assigned),
              data_of<T>(overlaps)};
    Workspace workspace(priors);
    p.allocate(workspace);
    run(ReadPriors{}, Device{}, priors, p.batch.packs(), p);
    run(FindCandidates{}, Device{}, priors, p.object_count * p.levels.count, p);
    run(ClaimPriors{}, Device{}, priors, p.object_count, p);
    run(Settle{}, Device{}, priors, p.batch.packs(), p);
    return Assignment{assigned, overlaps};
  });
}

}  // namespace mmrot::topk_assign
