// Draws k of n marked rows without a sort: a random permutation names k ranks, and bit counts find their
// rows.
#pragma once

#include "common/math.h"

namespace mmrot {

// Each bit of the result depends on all bits of `x`. The factors are below 2³¹, so torch's int64 can follow.
HOST_DEVICE uint32_t scrambled(uint32_t x) {
  x = (x ^ x >> 16) * 0x21f0aaadu;
  x = (x ^ x >> 15) * 0x735a2d97u;
  return x ^ x >> 15;
}

// Where `rank` lands in the swap-or-not shuffle of `count` ranks: each round pairs the ranks about a random
// pivot, and swaps each pair or not.
HOST_DEVICE uint32_t shuffled(uint32_t rank, uint32_t count, uint32_t seed) {
  constexpr uint32_t kRounds = 32;
  for (uint32_t round = 1; round <= kRounds; ++round) {
    const uint32_t key = scrambled(seed ^ scrambled(round));
    const uint32_t pivot = uint64_t(key) * count >> 32;
    const uint32_t partner = pivot >= rank ? pivot - rank : pivot + count - rank;
    if (scrambled(key ^ greater(rank, partner)) >> 31) rank = partner;
  }
  return rank;
}

HOST_DEVICE int count_bits(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// A bit per row, cut into stretches of equal length.
struct MarkedRows {
  static constexpr int kWordBits = 32, kStretches = 256;
  const uint32_t* words;
  int word_count;
  int* before;  // the marks ahead of each stretch, and then all of them. The caller adds them up

  HOST_DEVICE int stretch_words() const { return (word_count + kStretches - 1) / kStretches; }
  HOST_DEVICE int total() const { return before[kStretches]; }

  HOST_DEVICE int marks_in(int stretch) const {
    const int end = lesser(word_count, (stretch + 1) * stretch_words());
    int marks = 0;
    for (int at = stretch * stretch_words(); at < end; ++at) marks += count_bits(words[at]);
    return marks;
  }

  // The marked row that has `rank` marks ahead of it.
  HOST_DEVICE int row(int rank) const {
    int stretch = 0;
    for (int step = kStretches / 2; step > 0; step /= 2) stretch += before[stretch + step] <= rank ? step : 0;
    rank -= before[stretch];
    int at = stretch * stretch_words();
    while (rank >= count_bits(words[at])) rank -= count_bits(words[at++]);
    uint32_t word = words[at];
    for (; rank > 0; --rank) word &= word - 1;
    return at * kWordBits + count_bits(~word & (word - 1));
  }
};

}  // namespace mmrot
