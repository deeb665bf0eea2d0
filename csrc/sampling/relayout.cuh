// Changes the layout and dtype of features on CUDA.
#pragma once

#include "sampling/backend.h"
#include "sampling/fixed_point.cuh"

namespace mmrot {

// If `fixed` is set, `from` holds fixed-point sums.
void copy_planes(const Features& from, const Features& to, FixedPoint fixed = {},
                 Write write = Write::kReplace, Pairs pairs = Pairs::kKeep);

// Copies only if the layout differs.
Features in_layout(const Features& features, bool interleaved);

}  // namespace mmrot
