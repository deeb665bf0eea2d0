#include "common/parallel.h"
#include "common/simd.h"
#include "ops/polygons/polygons.h"

namespace mmrot::polygons {
namespace {

using Doubles = Vec<double>;
constexpr int kWidth = kLanes<double>;

// Looks like one region of vectors. It gathers a piece only when that is asked for.
template <class R>
struct RegionLanes {
  const R* lane[kWidth];

  template <class Field>
  HOST_DEVICE Doubles gather(const Field& field) const {
    return gather(field, std::make_index_sequence<kWidth>{});
  }

  template <class Field, size_t... kLane>
  HOST_DEVICE Doubles gather(const Field& field, std::index_sequence<kLane...>) const {
    return Doubles{field(*lane[kLane])...};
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
    UNROLL
    for (int k = 0; k < kCorners; ++k) {
      polygon.at[k] = {gather([=](const R& r) { return r.piece(i).at[k].x; }),
                       gather([=](const R& r) { return r.piece(i).at[k].y; })};
    }
    return polygon;
  }
};

// Up to kWidth consecutive rows, one in each lane.
struct RowLanes {
  int64_t first;
  int count;

  template <int N>
  Polygon<Doubles, N> read(const FloatArray& array) const {
    Polygon<Doubles, N> polygon;
    for (int l = 0; l < kWidth; ++l) {
      const int64_t start = (first + lesser(l, count - 1)) * 2 * N;
      for (int k = 0; k < N; ++k) {
        polygon.at[k].x[l] = array.get(start + 2 * k);
        polygon.at[k].y[l] = array.get(start + 2 * k + 1);
      }
    }
    return polygon;
  }

  template <class Value>
  void write(const FloatArray& array, const Value& value) const {
    constexpr int kFields = sizeof(Value) / sizeof(Doubles);
    double fields[kFields][kWidth];
    std::memcpy(fields, &value, sizeof value);
    for (int l = 0; l < count; ++l) {
      for (int k = 0; k < kFields; ++k) array.set((first + l) * kFields + k, fields[k][l]);
    }
  }
};

// Collects the pairs that need measuring until they fill a vector.
template <class A, class B, class Measure>
class PairQueue {
 public:
  PairQueue(Measure measure, FloatArray out) : measure_(measure), out_(out) {}

  void add(const A* a, const B* b, int64_t place) {
    a_.lane[size_] = a;
    b_.lane[size_] = b;
    places_[size_] = place;
    if (++size_ == kWidth) flush();
  }

  __attribute__((noinline)) void flush() {
    if (size_ == 0) return;
    for (int l = size_; l < kWidth; ++l) a_.lane[l] = a_.lane[0], b_.lane[l] = b_.lane[0];
    const Doubles values = measure_(a_, b_);
    for (int l = 0; l < size_; ++l) out_.set(places_[l], values[l]);
    size_ = 0;
  }

 private:
  const Measure measure_;
  const FloatArray out_;
  RegionLanes<A> a_;
  RegionLanes<B> b_;
  int64_t places_[kWidth];
  int size_ = 0;
};

using BoundsLanes = Bounds<Vec<float>>;
constexpr int kBoundsWidth = kLanes<float>;

template <class R>
std::vector<BoundsLanes> bounds_in_lanes(const R* regions, int64_t count) {
  std::vector<BoundsLanes> groups(ceil_div(count, kBoundsWidth), BoundsLanes::none());
  for (int64_t i = 0; i < count; ++i) {
    set_lane(groups[i / kBoundsWidth], i % kBoundsWidth, regions[i].bounds.template as<float>());
  }
  return groups;
}

constexpr int64_t kRowsPerTask = 512, kPairsPerTask = 1 << 15;

}  // namespace

template <class Job>
void for_rows(Cpu, const Tensor&, int64_t count, const Job& job) {
  parallel_ranges(count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kWidth) job(RowLanes{i, int(lesser<int64_t>(kWidth, end - i))});
  });
}

template <class A, class B, class Measure>
void for_pairs(Cpu, const Tensor&, const A* a, int64_t rows, const B* b, int64_t columns, Measure measure,
               FloatArray out) {
  const std::vector<BoundsLanes> groups = bounds_in_lanes(b, columns);
  const int64_t row_bytes = columns * (out.wide ? sizeof(double) : sizeof(float));
  parallel_ranges(rows, ceil_div(kPairsPerTask, columns + kBoundsWidth), [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(out.data) + begin * row_bytes, 0, (end - begin) * row_bytes);
    PairQueue<A, B, Measure> queue(measure, out);
    for (int64_t i = begin; i < end; ++i) {
      const BoundsLanes bounds = in_every_lane(a[i].bounds.template as<float>());
      int64_t first = 0;
      for (const BoundsLanes& group : groups) {
        for_each_lane(lane_bits(bounds.meets(group)),
                      [&](int l) { queue.add(a + i, b + first + l, i * columns + first + l); });
        first += kBoundsWidth;
      }
    }
    queue.flush();
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_polygons<Cpu>(m); }

}  // namespace mmrot::polygons
