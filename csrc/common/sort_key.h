// A float as an integer that sorts alike.
#pragma once

#include <cstring>

#include "common/math.h"

namespace mmrot {

// Ordered as the numbers are, with both zeros equal and every NaN last.
HOST_DEVICE uint32_t sort_key(float value) {
  value += 0.0f;
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return value != value ? UINT32_MAX : bits ^ (uint32_t(int32_t(bits) >> 31) | 0x80000000u);
}

}  // namespace mmrot
