// The CPU back end's steps, on blocks of samples (see sample_block.h).
#pragma once

#include "sampling/backend.h"

namespace mmrot {

template <class T>
struct ByBlocks {
  const Sampling<T>& sampling;
  const Pyramid& maps;
  const Planes& cells;

  void gather() const;
  void gather_maxima(T* argmax) const;
  void scatter() const;  // It adds to maps of type T.
  void field_gradients(FieldGradients<T> gradients) const;
};

template <class T>
int64_t count_samples(const Sampling<T>& sampling) {
  int64_t samples = 0;
  for (int64_t i = 0; i < sampling.count; ++i) samples += sampling.samples(sampling.patches[i]);
  return samples * sampling.cells();
}

}  // namespace mmrot
