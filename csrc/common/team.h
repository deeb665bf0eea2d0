// Code that is written once for a team of lanes: a SIMD vector on the CPU, and a warp on CUDA.
//
// A team takes one task at a time, and all of its lanes follow the same branches. `V` holds a number for each
// lane, and `unsigned lanes` a bit for each. team_cpu.h and team_cuda.cuh define Team<Device, T>, with:
//   unsigned bits(mask)               the lanes in which a comparison held
//   V load(from), store(to, values)   consecutive numbers
//   Group<V> spread(Group<T>)         the same item in every lane
//   T at(values, lane), least(values)
//   in_turn(lanes, body)              the whole team calls body(lane), for one lane after another
//   each(lanes, body)                 each lane calls body(lane) alone, where own(values, lane) is its number
//   V map(lanes, otherwise, body)     the same, and keeps what it returns
//   int32_t exchange(address, value)  atomic, for a lane alone
//   Shortlist(size, limit)            the offered items with the lowest keys below `limit`, in order
// and for_each_task(Device{}, input, count, step), which calls step(task) with a team for each task.
// Within a task a lane may read what it has written itself, and nothing that another lane has.
#pragma once

#include "common/lanes.h"
#include "common/tensor.h"

#ifdef __CUDACC__
#define TEAM_CODE __device__ __forceinline__
#else
#define TEAM_CODE inline
#endif

namespace mmrot {

template <class Device, class T>
struct Team;

// A warp keeps one entry in each lane.
constexpr int kLongestShortlist = 32;

// An entry of a shortlist. An empty one has the item -1, and so is ahead of any item with its key.
template <class T>
struct Ranked {
  T key;
  int32_t item;

  HOST_DEVICE bool is_ahead_of(const Ranked& other) const {
    return key < other.key || (key == other.key && item < other.item);
  }
};

// Items from `begin` up to `end`, which lie in packs of one item for each lane.
template <class Team>
struct PackRange {
  int64_t begin, end;

  TEAM_CODE int64_t first_pack() const { return begin / Team::kWidth; }
  TEAM_CODE int64_t end_pack() const { return begin < end ? ceil_div(end, Team::kWidth) : 0; }
  TEAM_CODE PackRange packs() const { return {first_pack(), end_pack()}; }

  TEAM_CODE unsigned lanes(int64_t pack) const {
    return lanes_below(end - pack * Team::kWidth) & ~lanes_below(begin - pack * Team::kWidth);
  }

  // A pack's `values`, with NaN for the items outside the range.
  TEAM_CODE typename Team::V only(int64_t pack, typename Team::V values) const {
    if (lanes(pack) == Team::kAll) return values;
    return Team::map(lanes(pack), NAN, [&](int lane) { return Team::own(values, lane); });
  }

 private:
  static TEAM_CODE unsigned lanes_below(int64_t count) {
    return (uint64_t(1) << clamp<int64_t>(count, 0, Team::kWidth)) - 1;
  }
};

// An array of Group<T> in packs, each of which a team loads field by field as a Group<V>.
template <class Team, template <class> class Group>
struct Packs {
  using T = typename Team::Number;
  using V = typename Team::V;
  static constexpr int kWidth = Team::kWidth, kFields = sizeof(Group<T>) / sizeof(T);

  T* data;

  TEAM_CODE Group<V> load(int64_t pack) const {
    V fields[kFields];
    UNROLL for (int f = 0; f < kFields; ++f) fields[f] = Team::load(data + (pack * kFields + f) * kWidth);
    return converted<Group<V>>(fields);
  }

  TEAM_CODE Group<T> get(int64_t i) const {
    T fields[kFields];
    UNROLL for (int f = 0; f < kFields; ++f) fields[f] = field(i, f);
    return converted<Group<T>>(fields);
  }

  TEAM_CODE void set(int64_t i, const Group<T>& item) const {
    T fields[kFields];
    memcpy(fields, &item, sizeof item);
    UNROLL for (int f = 0; f < kFields; ++f) field(i, f) = fields[f];
  }

 private:
  TEAM_CODE T& field(uint64_t i, int f) const {
    return data[(i / kWidth * kFields + f) * kWidth + i % kWidth];
  }

  template <class To>
  static TEAM_CODE To converted(const void* fields) {
    To group;
    memcpy(static_cast<void*>(&group), fields, sizeof group);
    return group;
  }
};

// Owns the uninitialised memory that an op's steps hand to each other.
class Workspace {
 public:
  explicit Workspace(const Tensor& input) : input_(input) {}

  template <class T>
  void allocate(T*& array, int64_t count) {
    array = data_of<T>(tensors_.emplace_back(new_empty<T>(input_, {count})));
  }

  template <class Team, template <class> class Group>
  void allocate(Packs<Team, Group>& packs, int64_t count) {
    allocate(packs.data, ceil_div(count, packs.kWidth) * packs.kWidth * packs.kFields);
  }

 private:
  const Tensor input_;
  std::vector<Tensor> tensors_;
};

}  // namespace mmrot
