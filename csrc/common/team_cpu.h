// A team on the CPU: the lanes of a vector. See team.h.
#pragma once

#include "common/parallel.h"
#include "common/team.h"

namespace mmrot {

template <class T>
struct Team<Cpu, T> {
  using Number = T;
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr unsigned kAll = (1u << kWidth) - 1;

  template <class Mask>
  static HOST_DEVICE unsigned bits(Mask mask) {
    return lane_bits(mask);
  }
  static HOST_DEVICE V load(const T* from) { return mmrot::load(from); }
  static HOST_DEVICE void store(T* to, V values) { mmrot::store(to, values); }
  static HOST_DEVICE T at(V values, int lane) { return values[lane]; }
  static HOST_DEVICE T own(V values, int lane) { return values[lane]; }

  template <template <class> class Group>
  static HOST_DEVICE Group<V> spread(const Group<T>& item) {
    return in_every_lane(item);
  }

  static HOST_DEVICE T least(V values) {
    T result = values[0];
    for (int lane = 1; lane < kWidth; ++lane) result = lesser<T>(values[lane], result);
    return result;
  }

  // Calls body(lane) for one lane after another, with the whole team.
  template <class Body>
  static HOST_DEVICE void in_turn(unsigned lanes, const Body& body) {
    for_each_lane(lanes, body);
  }

  template <class Body>
  static HOST_DEVICE void each(unsigned lanes, const Body& body) {
    for_each_lane(lanes, body);
  }

  template <class Body>
  static HOST_DEVICE V map(unsigned lanes, T otherwise, const Body& body) {
    T values[kWidth];
    store(values, splat(otherwise));
    for_each_lane(lanes, [&](int lane) { values[lane] = body(lane); });
    return load(values);
  }

  static int32_t exchange(int32_t* address, int32_t value) {
    return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
  }

  class Shortlist {
   public:
    Shortlist(int size, T limit) : size_(size) { std::fill_n(entries_, size, Ranked<T>{limit, -1}); }

    Ranked<T> operator[](int place) const { return entries_[place]; }

    void offer(V keys, unsigned lanes, int32_t first_item) {
      for_each_lane(lanes & bits(keys <= entries_[size_ - 1].key), [&](int lane) {
        const Ranked<T> entry{keys[lane], first_item + lane};
        int place = size_ - 1;
        if (!entry.is_ahead_of(entries_[place])) return;
        for (; place > 0 && entry.is_ahead_of(entries_[place - 1]); --place) {
          entries_[place] = entries_[place - 1];
        }
        entries_[place] = entry;
      });
    }

    template <class Body>
    void each(const Body& body) const {
      for (int place = 0; place < size_; ++place) body(place, entries_[place]);
    }

   private:
    const int size_;
    Ranked<T> entries_[kLongestShortlist];
  };
};

template <class Step>
void for_each_task(Cpu, const Tensor& /*input*/, int64_t count, const Step& step) {
  parallel_ranges(count, 32, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) step(task);
  });
}

}  // namespace mmrot
