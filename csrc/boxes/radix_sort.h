// A stable sort of indices by 32-bit keys, in linear time, for the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "boxes/buffer.h"

namespace mmrot {

struct Keyed {
  uint32_t key, index;
};

// Ordered as the numbers are, with both zeros equal and every NaN last.
inline uint32_t sort_key(float value) {
  value += 0.0f;
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return value != value ? UINT32_MAX : bits ^ (uint32_t(int32_t(bits) >> 31) | 0x80000000u);
}

// The items must come in order of their indices.
inline void radix_sort(Buffer<Keyed>& items) {
  if (items.size() < 64) {
    return std::sort(items.begin(), items.end(),
                     [](Keyed a, Keyed b) { return a.key != b.key ? a.key < b.key : a.index < b.index; });
  }
  uint32_t counts[4][256] = {};
  for (Keyed item : items) {
    for (int digit = 0; digit < 4; ++digit) ++counts[digit][item.key >> 8 * digit & 255];
  }
  Buffer<Keyed> moved(items.size());
  for (int digit = 0; digit < 4; ++digit) {
    uint32_t* next = counts[digit];
    if (next[items[0].key >> 8 * digit & 255] == items.size()) continue;
    for (uint32_t bucket = 0, start = 0; bucket < 256; ++bucket) start += std::exchange(next[bucket], start);
    for (Keyed item : items) moved[next[item.key >> 8 * digit & 255]++] = item;
    items.swap(moved);
  }
}

}  // namespace mmrot
