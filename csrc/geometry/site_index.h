// Finds the points near a place, with a team of lanes.
//
// The points stay in their order, and each pack of them gets its bounds. That needs no sort, and suits a
// detector's priors, which come row by row. Any other order gives the same results, more slowly.
#pragma once

#include "common/team.h"
#include "geometry/bounds.h"
#include "geometry/point.h"

namespace mmrot {

// Each square is rounded, never fused into the sum, so that mirrored steps tie.
template <class V>
HOST_DEVICE V squared_length(Point<V> step) {
  return greater(V{}, step.x * step.x) + greater(V{}, step.y * step.y);
}

// A point that measures distances in a unit of its own. An absent one is at NaN.
template <class V>
struct Site {
  Point<V> at;
  V per_squared_unit;

  static HOST_DEVICE Site absent() { return {{V(NAN), V(NAN)}, V(INFINITY)}; }
  HOST_DEVICE auto is_present() const { return at.x == at.x; }
  HOST_DEVICE V squared_distance(Point<V> to) const { return squared_length(at - to) * per_squared_unit; }
};

// The bounds around those of all lanes.
template <class Team, class V>
TEAM_CODE Bounds<Element<V>> joined_lanes(const Bounds<V>& b) {
  return {Team::least(b.x1), Team::least(b.y1), -Team::least(-b.x2), -Team::least(-b.y2)};
}

template <class Team>
struct SiteIndex {
  using T = typename Team::Number;
  using V = typename Team::V;
  static constexpr int kWidth = Team::kWidth;

  // A pack's bounds and its longest unit.
  template <class V>
  struct Extent {
    Bounds<V> bounds;
    V per_squared_unit;

    // No more than that of any of its sites.
    HOST_DEVICE V squared_distance(Point<V> to) const {
      const Point<V> nearest{clamp(to.x, bounds.x1, bounds.x2), clamp(to.y, bounds.y1, bounds.y2)};
      return Site<V>{nearest, per_squared_unit}.squared_distance(to);
    }
  };

  Packs<Team, Site> sites;
  Packs<Team, Extent> extents;

  void allocate(Workspace& workspace, int64_t packs) {
    workspace.allocate(sites, packs * kWidth);
    workspace.allocate(extents, packs);
  }

  // Makes read(lane) the sites of `lanes`, and all others in the pack absent. Returns their bounds.
  template <class Read>
  TEAM_CODE Bounds<T> fill(int64_t pack, unsigned lanes, const Read& read) const {
    Team::each(Team::kAll, [&](int lane) {
      const Site<T> site = lanes >> lane & 1 ? read(lane) : Site<T>::absent();
      const bool finite = is_finite(site.at.x) && is_finite(site.at.y);
      sites.set(pack * kWidth + lane, finite ? site : Site<T>::absent());
    });
    const Site<V> own = sites.load(pack);
    const Bounds<V> points{own.at.x, own.at.y, own.at.x, own.at.y};
    const Extent<T> extent{joined_lanes<Team>(points.joined(Bounds<V>::none())),
                           Team::least(own.per_squared_unit)};
    Team::each(1, [&](int) { extents.set(pack, extent); });
    return extent.bounds;
  }

  // Calls visit(pack, lanes, squared distances) for the sites of `range` within the squared distance `reach`
  // of `centre`. It returns the reach from then on. The search goes out in rings, so that shrinks early.
  template <class Visit>
  TEAM_CODE void search(PackRange<Team> range, Point<T> centre, T reach, const Visit& visit) const {
    const PackRange<Team> packs = range.packs();
    const Point<V> place = Team::spread(centre);
    for (T inner = -1, outer = 0;;) {
      V beyond = constant<V>(INFINITY);
      for (int64_t row = packs.first_pack(); row < packs.end_pack(); ++row) {
        const V gaps = packs.only(row, extents.load(row).squared_distance(place));
        beyond = gaps > outer ? lesser(gaps, beyond) : beyond;
        Team::in_turn(Team::bits((gaps > inner) & (gaps <= lesser(outer, reach))), [&](int lane) {
          if (Team::at(gaps, lane) > reach) return;
          const int64_t pack = row * kWidth + lane;
          const V distances = sites.load(pack).squared_distance(place);
          const unsigned lanes = range.lanes(pack) & Team::bits(distances <= reach);
          if (lanes) reach = visit(pack, lanes, distances);
        });
      }
      const T next = Team::least(beyond);
      if (!(is_finite(next) && next <= reach)) return;
      inner = outer;
      outer = 4 * next;
    }
  }
};

}  // namespace mmrot
