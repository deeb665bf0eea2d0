#include "common/launch.cuh"
#include "ops/polygons/polygons.h"

namespace mmrot::polygons {
namespace {

constexpr int kRowThreads = 64, kPairThreads = 128;
constexpr int kTile = 64;

struct OneRow {
  int64_t index;

  template <int N>
  HOST_DEVICE Polygon<double, N> read(const FloatArray& array) const {
    Polygon<double, N> polygon;
    for (int k = 0; k < N; ++k) {
      polygon.at[k] = {array.get((index * N + k) * 2), array.get((index * N + k) * 2 + 1)};
    }
    return polygon;
  }

  template <class Value>
  HOST_DEVICE void write(const FloatArray& array, const Value& value) const {
    constexpr int kFields = sizeof(Value) / sizeof(double);
    const double* fields = reinterpret_cast<const double*>(&value);
    for (int k = 0; k < kFields; ++k) array.set(index * kFields + k, fields[k]);
  }
};

template <class Job>
__global__ void __launch_bounds__(kRowThreads) rows_kernel(int64_t count, Job job) {
  for (int64_t i : thread_tasks(count)) job(OneRow{i});
}

// A block takes a tile of the matrix. It first lists the pairs whose bounds meet, which are few in a real
// image, so that whole warps and not scattered lanes do the measuring.
template <class A, class B, class Measure>
__global__ void __launch_bounds__(kPairThreads)
    pairs_kernel(const A* a, int64_t rows, const B* b, int64_t columns, Measure measure, FloatArray out) {
  __shared__ Bounds<float> a_bounds[kTile], b_bounds[kTile];
  __shared__ uint16_t listed[kTile * kTile];
  __shared__ int count;
  const int64_t tiles_across = ceil_div(columns, kTile);
  for (int64_t tile : block_tasks(ceil_div(rows, kTile) * tiles_across)) {
    const int64_t top = tile / tiles_across * kTile, left = tile % tiles_across * kTile;
    const int height = lesser<int64_t>(kTile, rows - top), width = lesser<int64_t>(kTile, columns - left);
    for (int i = threadIdx.x; i < height; i += blockDim.x)
      a_bounds[i] = a[top + i].bounds.template as<float>();
    for (int j = threadIdx.x; j < width; j += blockDim.x)
      b_bounds[j] = b[left + j].bounds.template as<float>();
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (int pair = threadIdx.x; pair < height * kTile; pair += blockDim.x) {
      const int i = pair / kTile, j = pair % kTile;
      if (j >= width) continue;
      out.set((top + i) * columns + left + j, 0);
      if (a_bounds[i].meets(b_bounds[j])) listed[atomicAdd(&count, 1)] = pair;
    }
    __syncthreads();
    for (int k = threadIdx.x; k < count; k += blockDim.x) {
      const int64_t i = top + listed[k] / kTile, j = left + listed[k] % kTile;
      out.set(i * columns + j, measure(a[i], b[j]));
    }
    __syncthreads();
  }
}

}  // namespace

template <class Job>
void for_rows(Cuda, const Tensor& input, int64_t count, const Job& job) {
  launch(rows_kernel<Job>, input, ceil_div(count, kRowThreads), kRowThreads, count, job);
}

template <class A, class B, class Measure>
void for_pairs(Cuda, const Tensor& input, const A* a, int64_t rows, const B* b, int64_t columns,
               Measure measure, FloatArray out) {
  const int64_t tiles = ceil_div(rows, kTile) * ceil_div(columns, kTile);
  launch(pairs_kernel<A, B, Measure>, input, tiles, kPairThreads, a, rows, b, columns, measure, out);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_polygons<Cuda>(m); }

}  // namespace mmrot::polygons
