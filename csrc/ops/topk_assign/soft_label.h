// Assigns priors to objects as mmdet's DynamicSoftLabelAssigner does, without a matrix of either.
//
// The cost of a pair is a class term, an overlap term and 10^(distance in strides - radius). The first two
// are not negative, so any cost that is known bounds the distance of all cheaper pairs. The class term is
// the prior's cost as background, with the object's class exchanged.
#pragma once

#include <limits>

#include "common/elementary.h"
#include "ops/topk_assign/assignment.h"

namespace mmrot::topk_assign {

// Cross-entropy with a soft target, times the squared error of the probability.
template <class V>
struct QualityFocal {
  V logit, probability, softplus;

  HOST_DEVICE explicit QualityFocal(V x) : logit(x) {
    const V small = exp_bounded(-magnitude(x));
    probability = (x > 0 ? constant<V>(1) : small) / (1 + small);
    softplus = greater(V{}, x) + log1p_unit(small);
  }

  HOST_DEVICE V cost(V target) const {
    return (softplus - logit * target) * ((target - probability) * (target - probability));
  }
};

template <class Team, template <class> class Box>
struct SoftLabel {
  using T = typename Team::Number;
  using V = typename Team::V;
  using Shortlist = typename Team::Shortlist;
  static constexpr int kWidth = Team::kWidth, kColumns = Box<T>::kColumns;
  static constexpr T kLeastIou = 1e-7;  // added before the logarithm
  static constexpr T kLargest = std::numeric_limits<T>::max();

  Batch<Team> batch;
  const T *logits, *predictions, *priors, *boxes;
  const int64_t* labels;
  int64_t classes, object_count;
  int topk;
  T radius, iou_weight;
  T cost_of_missing;  // the overlap term of disjoint boxes
  int64_t* assigned;
  T* overlaps;

  // An object that takes no part has its centre at NaN.
  Packs<Team, Box> object_boxes;
  Packs<Team, Bounds> object_bounds;
  Packs<Team, Point> object_centres;
  // By place. Only candidates, the valid priors that lie in an object, are present and have bounds.
  SiteIndex<Team> index;
  Packs<Team, Box> predicted_boxes;
  Packs<Team, Bounds> predicted_bounds, pack_bounds;
  T* background_costs;
  Claims<Team> claims;

  void allocate(Workspace& workspace) {
    claims.allocate(workspace, batch.places(), object_count, topk);
    workspace.allocate(object_boxes, object_count);
    workspace.allocate(object_bounds, object_count);
    workspace.allocate(object_centres, object_count);
    index.allocate(workspace, batch.packs());
    workspace.allocate(predicted_boxes, batch.places());
    workspace.allocate(predicted_bounds, batch.places());
    workspace.allocate(pack_bounds, batch.packs());
    workspace.allocate(background_costs, batch.places());
  }

  TEAM_CODE void step(ReadObjects, int64_t pack) const {
    Team::each(Team::kAll, [&](int lane) {
      const int64_t i = pack * kWidth + lane;
      Box<T> box{};
      bool usable = i < object_count && 0 <= labels[i] && labels[i] < classes;
      if (usable) read_box(boxes + i * kColumns, box);
      const Point<T> centre = centre_of(box);
      usable = usable && is_finite(centre.x) && is_finite(centre.y);
      object_boxes.set(i, box);
      object_bounds.set(i, usable ? box.bounds() : Bounds<T>::none());
      object_centres.set(i, usable ? centre : Site<T>::absent().at);
    });
  }

  TEAM_CODE void step(ReadPriors, int64_t pack) const {
    const auto own = batch.pack(pack);
    const auto site = [&](int lane) {
      const T* row = priors + (own.first_prior + lane) * 3;
      const bool usable = row[2] > 0 && is_finite(row[2]);
      return usable ? Site<T>{{row[0], row[1]}, 1 / (row[2] * row[2])} : Site<T>::absent();
    };
    const Bounds<T> extent = index.fill(pack, batch.valid_lanes(own), site);
    const unsigned candidates = in_any_object(own.image, index.sites.load(pack).at, extent);
    index.fill(pack, candidates, site);
    claims.clear(pack);
    Bounds<T> reached = Bounds<T>::none();
    if (candidates) reached = read_predictions(pack, own.first_row, candidates);
    Team::each(1, [&](int) { pack_bounds.set(pack, reached); });
  }

  // An object claims its cheapest candidates: as many as its best `topk` overlaps add up to, or one.
  TEAM_CODE void step(ClaimPriors, int64_t object) const {
    const Point<T> centre = object_centres.get(object);
    if (!is_finite(centre.x)) return;
    const int64_t image = batch.objects.owner(object), first = batch.first_place(image);
    const PackRange<Team> places{first, first + batch.priors};
    const Box<V> box = Team::spread(object_boxes.get(object));
    const Bounds<V> bounds = Team::spread(object_bounds.get(object));
    const int count = claim_count(places.packs(), box, bounds);
    const T* own_logits = logits + image * batch.priors * classes + labels[object];

    Shortlist cheapest(count, INFINITY);
    index.search(places, centre, reach(INFINITY), [&](int64_t pack, unsigned lanes, V distances) {
      const V ious = overlaps_with(pack, box, bounds);
      const auto logit = [&](int lane) { return own_logits[(pack * kWidth + lane - first) * classes]; };
      const V background = Team::load(background_costs + pack * kWidth);
      offer(cheapest, cheapest[count - 1].key, lanes, pack, distances, ious, background, logit);
      return reach(cheapest[count - 1].key);
    });
    cheapest.each([&](int rank, Ranked<T> entry) {
      if (entry.item < 0) return;
      claims.value[object * topk + rank] = entry.key;
      claims.add(object * topk + rank, entry.item);
    });
  }

  // A prior with several claims goes to its cheapest object, which need not be one that claimed it.
  TEAM_CODE void step(Settle, int64_t pack) const {
    const auto own = batch.pack(pack);
    const int64_t first_object = batch.objects.begin(own.image), first_place = pack * kWidth;
    int64_t* numbers = assigned + own.first_row;
    const V is_contested = Team::map(own.lanes, 0, [&](int lane) {
      const int32_t claim = claims.first[first_place + lane];
      numbers[lane] = claim == claims.kNone ? 0 : claims.object(claim) - first_object + 1;
      return claim != claims.kNone && claims.next[claim] != claims.kNone;
    });
    Team::in_turn(Team::bits(is_contested > 0), [&](int lane) {
      const int32_t object = cheapest_object(own.image, first_place + lane, own.first_row + lane);
      if (object >= 0) Team::each(1u << lane, [&](int) { numbers[lane] = object - first_object + 1; });
    });
    Team::each(own.lanes, [&](int lane) {
      const int64_t object = first_object + numbers[lane] - 1;
      overlaps[own.first_row + lane] =
          numbers[lane] ? predicted_boxes.get(first_place + lane).overlap(object_boxes.get(object), false)
                        : 0;
    });
  }

 private:
  TEAM_CODE PackRange<Team> objects_of(int64_t image) const {
    return {batch.objects.begin(image), batch.objects.end(image)};
  }

  TEAM_CODE unsigned in_any_object(int64_t image, Point<V> points, const Bounds<T>& extent) const {
    const PackRange<Team> objects = objects_of(image);
    const Bounds<V> around = Team::spread(extent);
    unsigned inside = 0;
    for (int64_t pack = objects.first_pack(); pack < objects.end_pack(); ++pack) {
      Team::in_turn(objects.lanes(pack) & Team::bits(object_bounds.load(pack).meets(around)), [&](int lane) {
        inside |= Team::bits(holds(Team::spread(object_boxes.get(pack * kWidth + lane)), points));
      });
    }
    return inside;
  }

  // Returns the bounds around the predicted boxes.
  TEAM_CODE Bounds<T> read_predictions(int64_t pack, int64_t first_row, unsigned candidates) const {
    Team::each(Team::kAll, [&](int lane) {
      const bool wanted = candidates >> lane & 1;
      Box<T> box{};
      if (wanted) read_box(predictions + (first_row + lane) * kColumns, box);
      predicted_boxes.set(pack * kWidth + lane, box);
      predicted_bounds.set(pack * kWidth + lane, wanted ? box.bounds() : Bounds<T>::none());
    });
    V background{};
    for (int64_t label = 0; label < classes; ++label) {
      const auto logit = [&](int lane) { return logits[(first_row + lane) * classes + label]; };
      background += QualityFocal<V>(Team::map(candidates, 0, logit)).cost(V{});
    }
    Team::store(background_costs + pack * kWidth, background);
    return joined_lanes<Team>(predicted_bounds.load(pack));
  }

  TEAM_CODE V overlaps_with(int64_t pack, const Box<V>& box, const Bounds<V>& bounds) const {
    const auto near = predicted_bounds.load(pack).meets(bounds);
    if (!any_lane(near)) return V{};
    const V ious = predicted_boxes.load(pack).overlap(box, false);
    return near ? ious : V{};
  }

  TEAM_CODE int claim_count(PackRange<Team> packs, const Box<V>& box, const Bounds<V>& bounds) const {
    Shortlist best(topk, 0);
    for (int64_t row = packs.first_pack(); row < packs.end_pack(); ++row) {
      Team::in_turn(packs.lanes(row) & Team::bits(pack_bounds.load(row).meets(bounds)), [&](int lane) {
        const V keys = -overlaps_with(row * kWidth + lane, box, bounds);
        best.offer(keys, Team::bits(keys < best[topk - 1].key), 0);
      });
    }
    T sum = 0;
    for (int rank = 0; rank < topk; ++rank) sum -= best[rank].key;
    return clamp(int(sum), 1, topk);
  }

  TEAM_CODE int32_t cheapest_object(int64_t image, int64_t place, int64_t row) const {
    const PackRange<Team> objects = objects_of(image);
    const Site<V> site = Team::spread(index.sites.get(place));
    const Box<V> box = Team::spread(predicted_boxes.get(place));
    const Bounds<V> bounds = Team::spread(predicted_bounds.get(place));
    const V background = background_costs[place] - V{};
    const T limit = reach(claims.value[claims.first[place]]);
    Shortlist cheapest(1, INFINITY);
    for (int64_t pack = objects.first_pack(); pack < objects.end_pack(); ++pack) {
      const V distances = site.squared_distance(object_centres.load(pack));
      const unsigned lanes = objects.lanes(pack) & Team::bits(distances <= limit);
      if (!lanes) continue;
      const V ious = box.overlap(object_boxes.load(pack), false);
      const auto logit = [&](int lane) { return logits[row * classes + labels[pack * kWidth + lane]]; };
      offer(cheapest, cheapest[0].key, lanes, pack, distances,
            object_bounds.load(pack).meets(bounds) ? ious : V{}, background, logit);
    }
    return cheapest[0].item;
  }

  // The squared distance in strides past which a pair costs more than `cost`, with room for rounding.
  TEAM_CODE T reach(T cost) const {
    const T strides = radius + std::log10(lesser(cost + 4 * kLeastIou * iou_weight, kLargest));
    const T padded = greater(strides, T(0)) * T(1.001) + T(0.001);
    return padded * padded;
  }

  // Offers the pairs in `lanes` by their cost. The list would take none that costs more than `limit`.
  template <class Logit>
  TEAM_CODE void offer(Shortlist& list, T limit, unsigned lanes, int64_t pack, V squared_distances, V ious,
                       V background, const Logit& logit) const {
    if (limit < cost_of_missing * T(0.999)) lanes &= Team::bits(ious > 0);
    if (!lanes) return;
    const QualityFocal<V> own_class(Team::map(lanes, 0, logit));
    const V class_costs = greater(V{}, background - own_class.cost(V{})) + own_class.cost(ious);
    const V costs = Team::map(lanes, INFINITY, [&](int lane) {
      return Team::own(class_costs, lane) - std::log(Team::own(ious, lane) + kLeastIou) * iou_weight +
             std::pow(T(10), std::sqrt(Team::own(squared_distances, lane)) - radius);
    });
    list.offer(costs, lanes, pack * kWidth);
  }
};

template <class Device, class T, template <class> class Box>
Assignment assign_soft_labels(const Tensor& logits, const Tensor& predictions, const Tensor& priors,
                              const Tensor& boxes, const Tensor& labels, const std::vector<int64_t>& counts,
                              const std::optional<Tensor>& valid, int64_t topk, double radius,
                              double iou_weight) {
  using Problem = SoftLabel<Team<Device, T>, Box>;
  const Dense<T> dense_logits(logits, "logits", {int64_t(counts.size()), kAny, kAny}, logits);
  const int64_t images = logits.size(0), count = logits.size(1);
  const Dense<T> dense_predictions(predictions, "predictions", {images, count, Problem::kColumns}, logits);
  const Dense<T> dense_priors(priors, "priors", {count, 3}, logits);
  const Dense<T> dense_boxes(boxes, "boxes", {kAny, Problem::kColumns}, logits);
  const Dense<int64_t> dense_labels(labels, "labels", {boxes.size(0)}, logits);
  const auto mask = dense_mask(valid, images, count, logits);
  std::vector<int64_t> host_starts;
  append_starts(host_starts, counts, boxes.size(0));
  const Tensor starts = to_device(Device{}, logits, host_starts);
  const Tensor assigned = new_empty<int64_t>(logits, {images, count});
  const Tensor overlaps = new_empty<T>(logits, {images, count});

  Problem p{{images, count, mask ? mask->data() : nullptr, {data_of<int64_t>(starts), images}},
            dense_logits.data(),
            dense_predictions.data(),
            dense_priors.data(),
            dense_boxes.data(),
            dense_labels.data(),
            logits.size(2),
            boxes.size(0),
            int(topk),
            T(radius),
            T(iou_weight),
            T(-std::log(Problem::kLeastIou) * iou_weight),
            data_of<int64_t>(assigned),
            data_of<T>(overlaps)};
  Workspace workspace(logits);
  p.allocate(workspace);
  run(ReadObjects{}, Device{}, logits, ceil_div(p.object_count, p.kWidth), p);
  run(ReadPriors{}, Device{}, logits, p.batch.packs(), p);
  run(ClaimPriors{}, Device{}, logits, p.object_count, p);
  run(Settle{}, Device{}, logits, p.batch.packs(), p);
  return {assigned, overlaps};
}

template <class Device>
Assignment soft_label_assign(Tensor logits, Tensor predictions, Tensor priors, Tensor boxes, Tensor labels,
                             std::vector<int64_t> counts, std::optional<Tensor> valid, int64_t topk,
                             double radius, double iou_weight) {
  check_topk(topk);
  check_shape(boxes, "boxes", {kAny, kAny});
  return dispatch_coordinates(logits, [&](auto zero) {
    using T = decltype(zero);
    const auto assign = boxes.size(1) == 5 ? assign_soft_labels<Device, T, RotatedBox>
                                           : assign_soft_labels<Device, T, HorizontalBox>;
    return assign(logits, predictions, priors, boxes, labels, counts, valid, topk, radius, iou_weight);
  });
}

}  // namespace mmrot::topk_assign
