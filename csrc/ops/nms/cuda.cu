// NMS on CUDA. Boxes are settled in chunks, by falling score, in memory that is linear in their number.
//
// For each chunk, `compare_chunk` tests its boxes against the survivors so far and against each other, and
// `settle_chunk` makes the greedy choice on those bits. Only the number of survivors goes to the host.
#include <array>

#include "geometry/box_tiles.cuh"
#include "ops/nms/nms.h"
#include "ops/nms/settle_warp.cuh"

namespace mmrot {
namespace {

constexpr int kChunk = 2048, kChunkWords = kChunk / kWarp;
constexpr int kCompareThreads = 128, kSettleThreads = 1024;

struct NmsState {
  const int64_t *order, *labels;  // boxes are known by their rank in `order`; labels by input row
  unsigned* clashes;              // [word][box of the chunk]: the earlier boxes of the chunk that it overlaps
  unsigned* beaten;               // [box of the chunk]: it overlaps a survivor of an earlier chunk
  unsigned *kept_count, *kept_ranks;
  int64_t* kept;

  __device__ int64_t label(int64_t rank) const { return labels ? labels[order[rank]] : 0; }
};

// A task is kCompareThreads boxes of the chunk against a tile of kWarp rivals: from the chunk, or survivors.
template <template <class> class Box, class T>
__global__ void __launch_bounds__(kCompareThreads)
    compare_chunk(const BoundedBox<Box, T>* boxes, int64_t start, int size, T threshold, NmsState state) {
  __shared__ BoundedBox<Box, T> tile[kWarp];
  __shared__ int64_t tile_labels[kWarp];
  const int groups = ceil_div(size, kCompareThreads), words = ceil_div(size, kWarp);
  const int64_t survivors = start ? *state.kept_count : 0;
  for (int64_t task : block_tasks(groups * (words + ceil_div(survivors, kWarp)))) {
    const int64_t word = task / groups;
    const int group_start = task % groups * kCompareThreads, i = group_start + threadIdx.x;
    const bool in_chunk = word < words;
    const int64_t first = (in_chunk ? word : word - words) * kWarp;
    if (in_chunk && first >= group_start + kCompareThreads) continue;
    const int rivals = lesser<int64_t>(kWarp, (in_chunk ? size : survivors) - first);
    if (int(threadIdx.x) < rivals) {
      const int64_t rank = in_chunk ? start + first + threadIdx.x : state.kept_ranks[first + threadIdx.x];
      tile[threadIdx.x] = boxes[rank];
      tile_labels[threadIdx.x] = state.label(rank);
    }
    __syncthreads();
    if (i < size) {
      const int earlier = in_chunk ? lesser<int64_t>(rivals, i - first) : rivals;
      const Bounds<T> bounds = boxes[start + i].bounds;
      unsigned near = neighbours(tile, earlier, bounds), clashes = 0;
      if (near) {
        const Box<T> own = boxes[start + i].box;
        const int64_t label = state.label(start + i);
        while (near && (in_chunk || !clashes)) {
          const int k = take_bit(near);
          if (tile_labels[k] == label && tile[k].box.exceeds(own, threshold)) clashes |= 1u << k;
        }
      }
      if (in_chunk) state.clashes[word * kChunk + i] = clashes;
      if (!in_chunk && clashes) atomicOr(state.beaten + i, 1u);
    }
    __syncthreads();
  }
}

// One block. A thread holds a box, and the warps settle theirs in turn.
__global__ void __launch_bounds__(kSettleThreads) settle_chunk(int64_t start, int size, NmsState state) {
  __shared__ unsigned kept[kChunkWords];
  const int words = ceil_div(size, kWarp), lane = threadIdx.x % kWarp;
  unsigned total = start ? *state.kept_count : 0;
  for (int base = 0; base < size; base += kSettleThreads) {
    const int i = base + threadIdx.x, own_word = i / kWarp, first_word = base / kWarp;
    const auto clashes_with = [&](int word) {
      return i < size && word <= own_word ? state.clashes[word * kChunk + i] : 0;
    };
    bool alive = i < size && !(start && state.beaten[i]);
    state.beaten[i] = 0;
    for (int word = 0; word < first_word; ++word) alive &= !(clashes_with(word) & kept[word]);
    unsigned next = clashes_with(first_word), position = 0;
    for (int word = first_word; word < lesser(words, first_word + kSettleThreads / kWarp); ++word) {
      const unsigned clashes = next;
      next = clashes_with(word + 1);  // in flight during the barrier
      if (word == own_word) {
        const unsigned survivors = settle_warp(alive, clashes);
        if (lane == 0) kept[word] = survivors;
        position = total + __popc(survivors & ((1u << lane) - 1));
      }
      __syncthreads();
      alive &= !(clashes & kept[word]);
      total += __popc(kept[word]);
    }
    if (alive) {
      state.kept_ranks[position] = start + i;
      state.kept[position] = state.order[start + i];
    }
  }
  if (threadIdx.x == 0) *state.kept_count = total;
}

// Torch's radix sort goes by the bits, which tell NaNs apart and put the negative ones last.
template <class T>
__global__ void make_sort_keys(const T* scores, int64_t count, T* keys) {
  for (int64_t i : thread_tasks(count)) keys[i] = scores[i] == scores[i] ? scores[i] : T(NAN);
}

// Indices by falling score: NaN first, and ties in input order.
Tensor order_on_device(const Tensor& scores) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const Tensor keys = dispatch_coordinates(scores, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kThreads = 256;
    const Dense<T> dense(scores, "scores", {kAny}, scores);
    const Tensor made = new_empty<T>(scores, {dense.size(0)});
    launch(make_sort_keys<T>, scores, ceil_div(dense.size(0), kThreads), kThreads, dense.data(),
           dense.size(0), data_of<T>(made));
    return made;
  });
  std::array<StableIValue, 4> stack{from(keys), from(/*stable*/ true), from(/*dim*/ int64_t(0)),
                                    from(/*descending*/ true)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::argsort", "stable", stack.data(), TORCH_ABI_VERSION));
  return torch::stable::contiguous(to<Tensor>(stack[0]));
}

}  // namespace

template <template <class> class Box, class T>
Tensor suppress(Cuda, const NmsArguments<Box, T>& in, const Tensor& scores) {
  Tensor kept = new_empty<int64_t>(scores, {in.count});
  if (in.count == 0) return kept;
  const Tensor order = order_on_device(scores), kept_count = new_empty<int32_t>(scores, {1});
  const Tensor scratch = new_empty<int32_t>(scores, {(kChunkWords + 1) * kChunk + in.count});
  unsigned *clashes = data_of<unsigned>(scratch), *beaten = clashes + kChunkWords * kChunk;
  const NmsState state{data_of<int64_t>(order),
                       in.labels ? in.labels->data() : nullptr,
                       clashes,
                       beaten,
                       data_of<unsigned>(kept_count),
                       beaten + kChunk,
                       data_of<int64_t>(kept)};
  const BoundedBoxLists<Box, T> bounded(scores, {in.rows.data(), in.count, state.order});
  for (int64_t start = 0; start < in.count; start += kChunk) {
    const int size = lesser<int64_t>(kChunk, in.count - start);
    // The host does not know how many have survived, so the blocks stride over what they find.
    const int64_t blocks =
        ceil_div(size, kCompareThreads) * lesser<int64_t>(ceil_div(start + size, kWarp), 256);
    launch(compare_chunk<Box, T>, scores, blocks, kCompareThreads, bounded.first, start, size, in.threshold,
           state);
    launch(settle_chunk, scores, 1, kSettleThreads, start, size, state);
  }
  const Tensor count =
      torch::stable::to(kept_count, torch::stable::Device(torch::headeronly::DeviceType::CPU));
  return torch::stable::clone(torch::stable::narrow(kept, 0, 0, *data_of<int32_t>(count)));
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_nms<Cuda>(m); }

}  // namespace mmrot
