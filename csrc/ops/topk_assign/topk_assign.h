// The assigners in which each object claims its best few priors.
#pragma once

#include "ops/topk_assign/atss.h"
#include "ops/topk_assign/soft_label.h"

namespace mmrot::topk_assign {

template <class Device, class Library>
void register_topk_assign(Library& m) {
  m.impl("atss_assign", TORCH_BOX(&atss_assign<Device>));
  m.impl("soft_label_assign", TORCH_BOX(&soft_label_assign<Device>));
}

}  // namespace mmrot::topk_assign
