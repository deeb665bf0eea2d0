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

// These three take the patches from `sampling.patches`.
template <class T>
void gather_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells);
template <class T>
void scatter_on_cpu(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write);
template <class T>
void field_gradients_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells,
                            FieldGradients<T> gradients);

template <>
template <class T, class Place>
void Cpu::gather(Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells) {
  const Tensor patches = place_patches<Cpu>(cells.tensor(), sampling, place);
  gather_on_cpu(sampling, maps, cells);
}

template <>
template <class T, class Place>
void Cpu::scatter(Sampling<T> sampling, const Place& place, const Features& cells, const Levels& maps,
                  Write write, bool) {
  const Tensor patches = place_patches<Cpu>(cells.tensor(), sampling, place);
  scatter_on_cpu(sampling, cells, maps, write);
}

template <>
template <class T, class Place>
void Cpu::field_gradients(Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells,
                          FieldGradients<T> gradients) {
  const Tensor patches = place_patches<Cpu>(cells.tensor(), sampling, place);
  field_gradients_on_cpu(sampling, maps, cells, gradients);
}

}  // namespace mmrot
