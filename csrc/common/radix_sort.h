// A stable sort of indices by 32-bit keys, in linear time, for the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "common/buffer.h"
#include "common/parallel.h"
#include "common/sort_key.h"

namespace mmrot {

struct Keyed {
  uint32_t key, index;
};

constexpr int64_t kSortPiece = 32768;

// One stable pass by the byte at `shift`. Each piece counts and moves its own items.
inline void sort_by_byte(const Buffer<Keyed>& items, int shift, Buffer<Keyed>& moved) {
  std::vector<std::array<uint32_t, 256>> next(ceil_div(items.size(), kSortPiece));
  parallel_ranges(items.size(), kSortPiece, [&](int64_t begin, int64_t end) {
    std::array<uint32_t, 256> counts{};
    for (int64_t i = begin; i < end; ++i) ++counts[items[i].key >> shift & 255];
    next[begin / kSortPiece] = counts;
  });
  for (uint32_t bucket = 0, start = 0; bucket < 256; ++bucket) {
    for (auto& piece : next) start += std::exchange(piece[bucket], start);
  }
  parallel_ranges(items.size(), kSortPiece, [&](int64_t begin, int64_t end) {
    std::array<uint32_t, 256> at = next[begin / kSortPiece];
    for (int64_t i = begin; i < end; ++i) moved[at[items[i].key >> shift & 255]++] = items[i];
  });
}

// The items must come in order of their indices.
inline void radix_sort(Buffer<Keyed>& items) {
  if (items.size() < 64) {
    return std::sort(items.begin(), items.end(),
                     [](Keyed a, Keyed b) { return a.key != b.key ? a.key < b.key : a.index < b.index; });
  }
  uint32_t varying = 0;
  for (Keyed item : items) varying |= item.key ^ items[0].key;
  Buffer<Keyed> moved(items.size());
  for (int shift = 0; shift < 32; shift += 8) {
    if (!(varying >> shift & 255)) continue;
    sort_by_byte(items, shift, moved);
    items.swap(moved);
  }
}

}  // namespace mmrot
