// The one way to name a device, and to choose code by it.
//
// An op's checks and allocations are written once, as a template on `Device`. For each step that differs it
// calls step(Device{}, ...), and cpu.cpp and cuda.cu each define that step as an overload on their own tag.
// Overloads are found through their arguments' namespaces, so they must not be in an unnamed one.
#pragma once

namespace mmrot {

struct Cpu {};
struct Cuda {};

}  // namespace mmrot
