// A point or a step in the plane. V is a number, or a vector that holds one in each lane.
#pragma once

#include "common/math.h"

namespace mmrot {

template <class V>
struct Point {
  V x, y;
};

template <class V>
HOST_DEVICE Point<V> operator+(Point<V> a, Point<V> b) {
  return {a.x + b.x, a.y + b.y};
}
template <class V>
HOST_DEVICE Point<V> operator-(Point<V> a, Point<V> b) {
  return {a.x - b.x, a.y - b.y};
}
template <class V>
HOST_DEVICE Point<V> operator*(Point<V> a, V scale) {
  return {a.x * scale, a.y * scale};
}

template <class Mask, class V>
HOST_DEVICE Point<V> choose(Mask first, Point<V> a, Point<V> b) {
  return {first ? a.x : b.x, first ? a.y : b.y};
}

template <class V>
HOST_DEVICE auto coincide(Point<V> a, Point<V> b) {
  return (a.x == b.x) & (a.y == b.y);
}

// By x, then by y.
template <class V>
HOST_DEVICE auto precedes(Point<V> a, Point<V> b) {
  return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y));
}

template <class V>
HOST_DEVICE V dot(Point<V> a, Point<V> b) {
  return a.x * b.x + a.y * b.y;
}

// Positive if b points to the inner side of a. Equal products give exactly 0: a fused multiply-subtract
// would leave the rounding error of one of them.
template <class V>
HOST_DEVICE V cross(Point<V> a, Point<V> b) {
  const V left = a.x * b.y, right = a.y * b.x;
  return left == right ? V{} : left - right;
}

}  // namespace mmrot
