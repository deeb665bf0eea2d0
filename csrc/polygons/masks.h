// Questions about a comparison's result, which is a truth value or a vector with 0 or -1 in each lane.
#pragma once

#include <type_traits>

#include "common/math.h"

#if defined(__SSE2__) && !defined(__CUDACC__)
#include <immintrin.h>
#endif

namespace mmrot::polygons {

// One bit for each four bytes of the vector.
template <class Mask>
HOST_DEVICE unsigned mask_bits(Mask mask) {
#if defined(__AVX512DQ__) && !defined(__CUDACC__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__) && !defined(__CUDACC__)
  return _mm256_movemask_ps(__m256(mask));
#elif defined(__SSE2__) && !defined(__CUDACC__)
  return _mm_movemask_ps(__m128(mask));
#else
  unsigned bits = 0;
  for (unsigned i = 0; i < sizeof mask / 4; ++i) bits |= unsigned(mask[i * 4 / sizeof mask[0]] != 0) << i;
  return bits;
#endif
}

template <class Mask>
HOST_DEVICE bool any_lane(Mask mask) {
  if constexpr (std::is_integral_v<Mask>) {
    return mask;
  } else {
    return mask_bits(mask) != 0;
  }
}

}  // namespace mmrot::polygons
