// Regions side by side in SIMD lanes, for the CPU.
#pragma once

#include "common/simd.h"
#include "polygons/region.h"

namespace mmrot::polygons {

using Doubles = Vec<double>;
constexpr int kWidth = kLanes<double>;

// Looks like one region of vectors. It gathers a piece only when that is asked for.
template <class R>
struct RegionLanes {
  const R* lane[kWidth];

  template <class Field>
  HOST_DEVICE Doubles gather(const Field& field) const {
    Doubles values{};
    for (int l = 0; l < kWidth; ++l) values[l] = field(*lane[l]);
    return values;
  }

  HOST_DEVICE Doubles area() const {
    return gather([](const R& r) { return r.area(); });
  }

  HOST_DEVICE int pieces() const {
    int most = 1;
    for (const R* r : lane) most = greater(most, r->pieces());
    return most;
  }

  HOST_DEVICE auto piece(int i) const {
    constexpr int kCorners = sizeof lane[0]->parts[0] / sizeof(Point<double>);
    Polygon<Doubles, kCorners> polygon;
    for (int k = 0; k < kCorners; ++k) {
      polygon.at[k] = {gather([=](const R& r) { return r.piece(i).at[k].x; }),
                       gather([=](const R& r) { return r.piece(i).at[k].y; })};
    }
    return polygon;
  }
};

}  // namespace mmrot::polygons
