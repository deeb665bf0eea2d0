// The CPU back end (see backend.h).
#pragma once

#include "common/parallel.h"
#include "sampling/backend.h"
#include "sampling/cpu_blocks.h"

namespace mmrot {

void copy_features(Cpu, const Features& from, const Features& to, Pairs pairs = Pairs::kKeep);

// These three take the patches from `sampling.patches`.
template <class T>
void gather_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells);
template <class T>
void scatter_on_cpu(const Sampling<T>& sampling, const Features& cells, const Levels& maps, Write write);
template <class T>
void field_gradients_on_cpu(const Sampling<T>& sampling, const Levels& maps, const Features& cells,
                            FieldGradients<T> gradients);

template <class T, class Place>
void gather(Cpu, Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells) {
  const Tensor patches = place_patches(Cpu{}, cells.tensor(), sampling, place);
  gather_on_cpu(sampling, maps, cells);
}

template <class T>
void gather_maxima(Cpu, const Sampling<T>& sampling, const Levels& maps, const Features& cells, T* argmax) {
  ByBlocks<T>{sampling, pyramid_of(maps), cells.planes()}.gather_maxima(argmax);
}

template <class T, class Place>
void scatter(Cpu, Sampling<T> sampling, const Place& place, const Features& cells, const Levels& maps,
             Write write, bool) {
  const Tensor patches = place_patches(Cpu{}, cells.tensor(), sampling, place);
  scatter_on_cpu(sampling, cells, maps, write);
}

template <class T, class Place>
void field_gradients(Cpu, Sampling<T> sampling, const Place& place, const Levels& maps, const Features& cells,
                     FieldGradients<T> gradients) {
  const Tensor patches = place_patches(Cpu{}, cells.tensor(), sampling, place);
  field_gradients_on_cpu(sampling, maps, cells, gradients);
}

}  // namespace mmrot
