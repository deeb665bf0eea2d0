#include "sampling/relayout.cuh"

namespace mmrot {
namespace {

constexpr int kThreads = 256;
constexpr int kTilePixels = 64, kTileChannels = 64;

// Calls visit(pixel, channel) on this thread's share of a tile, with the warp along the memory.
template <class Visit>
__device__ void walk_tile(const Planes& planes, int first_pixel, int first_channel, Visit&& visit) {
  static_assert(kTilePixels == kTileChannels);
#pragma unroll 4
  for (int i = 0; i < kTilePixels * kTileChannels / kThreads; ++i) {
    const int fast = threadIdx.x % kTilePixels,
              slow = threadIdx.x / kTilePixels + i * (kThreads / kTilePixels);
    const int pixel = planes.interleaved ? slow : fast, channel = planes.interleaved ? fast : slow;
    if (pixel < planes.pixels() - first_pixel && channel < planes.channels - first_channel)
      visit(pixel, channel);
  }
}

// Goes through shared memory, so that both sides coalesce.
template <class T>
__global__ void __launch_bounds__(kThreads)
    copy_kernel(Planes from, Planes to, FixedPoint fixed, Write write, Pairs pairs, int64_t tiles) {
  __shared__ T tile[kTilePixels][kTileChannels + 1];  // the odd pitch avoids bank conflicts
  const int64_t across = ceil_div(from.channels, kTileChannels), down = ceil_div(from.pixels(), kTilePixels);
  const double unit = fixed.largest ? fixed.unit() : 0;
  for (int64_t task : block_tasks(tiles)) {
    const int first_channel = int(task % across) * kTileChannels;
    const int first_pixel = int(task / across % down) * kTilePixels;
    const int64_t image = task / across / down;
    const auto element = [&](auto stored, const Planes& planes, int pixel, int channel) {
      return planes.at<decltype(stored)>(image, first_channel + channel) +
             (first_pixel + pixel) * planes.pixel_stride();
    };
    if (fixed.largest) {
      walk_tile(from, first_pixel, first_channel,
                [&](int p, int c) { tile[p][c] = T(*element(int64_t{}, from, p, c) * unit); });
    } else {
      with_storage_for<T>(from.dtype, [&](auto s) {
        walk_tile(from, first_pixel, first_channel,
                  [&](int p, int c) { tile[p][c] = T(*element(s, from, p, c)); });
      });
    }
    __syncthreads();
    with_storage_for<T>(to.dtype, [&](auto s) {
      walk_tile(to, first_pixel, first_channel, [&](int p, int c) {
        auto* target = element(s, to, p, c);
        const T value = tile[p][pairs == Pairs::kSwap ? c ^ 1 : c];
        *target = decltype(s)(write == Write::kAdd ? value + T(*target) : value);
      });
    });
    __syncthreads();
  }
}

}  // namespace

void copy_planes(const Features& from, const Features& to, FixedPoint fixed, Write write, Pairs pairs) {
  const Planes& planes = from.planes();
  const int64_t tiles =
      planes.images * ceil_div(planes.pixels(), kTilePixels) * ceil_div(planes.channels, kTileChannels);
  dispatch_sums(to.tensor(), [&](auto sum) {
    launch(copy_kernel<decltype(sum)>, to.tensor(), tiles, kThreads, planes, to.planes(), fixed, write, pairs,
           tiles);
  });
}

Features in_layout(const Features& features, bool interleaved) {
  if (features.planes().interleaved == interleaved) return features;
  const Features result = features.empty_like(features.planes().dtype, interleaved);
  copy_planes(features, result);
  return result;
}

}  // namespace mmrot
