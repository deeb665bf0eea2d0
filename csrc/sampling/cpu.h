#pragma once

#include "common/parallel.h"
#include "sampling/backend.h"

namespace mmrot {

template <>
template <class Body>
void Cpu::for_each(const Tensor&, int64_t count, const Body& body) {
  parallel_ranges(count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <>
void Cpu::copy(const Features& from, const Features& to);

}  // namespace mmrot
