// Six kernels, whatever the sizes, and nothing goes to the host. Every list has a length on the device, and
// the work follows that length rather than the room.
#include "geometry/box_tiles.cuh"
#include "ops/detect_boxes/ranking.cuh"
#include "ops/nms/settle_warp.cuh"

namespace mmrot {
namespace {

constexpr int kPiece = 16384, kThreads = 256, kWarps = kThreads / kWarp;
constexpr int32_t kDropped = -1;

// Top-k is a tournament. Each piece of a level sends its best to the level's shortlist.
struct Shortlists {
  int64_t piece_starts[kMaxLevels + 1], starts[kMaxLevels + 1];  // by level, within an image
  Rank* ranks;
  unsigned* lengths;  // [image][level]
};

// Each array is [image][capacity], and all but `ranks` are sorted best first.
template <template <class> class Box, class T>
struct Candidates {
  unsigned* lengths;
  Rank* ranks;
  int32_t *indices, *groups, *survives;
  T* boxes;
  BoundedBox<Box, T>* outlines;
};

template <class T>
__global__ void __launch_bounds__(kRankThreads)
    shortlist_pieces(GRID_CONSTANT Detection<T> d, GRID_CONSTANT Shortlists lists) {
  const int64_t pieces = lists.piece_starts[d.levels];
  for (int64_t task : block_tasks(d.batch * pieces)) {
    const int64_t image = task / pieces, piece = task % pieces;
    int level = 0;
    while (piece >= lists.piece_starts[level + 1]) ++level;
    const int64_t begin = d.level_begin(level) + (piece - lists.piece_starts[level]) * kPiece;
    const T* scores = d.scores_of(image) + begin;
    append_best([&](int64_t i) { return scores[i] > d.score_threshold ? rank_of(scores[i], begin + i) : 0; },
                lesser<int64_t>(kPiece, d.level_end(image, level) - begin), d.top_k,
                lists.ranks + image * lists.starts[d.levels] + lists.starts[level],
                lists.lengths + image * d.levels + level, [](Rank rank) { return rank; });
  }
}

template <class T>
__global__ void __launch_bounds__(kRankThreads)
    choose_of_levels(GRID_CONSTANT Detection<T> d, GRID_CONSTANT Shortlists lists, Rank* ranks,
                     unsigned* lengths) {
  for (int64_t task : block_tasks(d.batch * d.levels)) {
    const int64_t image = task / d.levels;
    const Rank* shortlist = lists.ranks + image * lists.starts[d.levels] + lists.starts[task % d.levels];
    append_best([&](int64_t i) { return shortlist[i]; }, lists.lengths[task], d.top_k,
                ranks + image * d.capacity, lengths + image,
                [&](Rank rank) {
                  return d.factors ? rank_of(d.final_score(image, index_of(rank)), index_of(rank)) : rank;
                });
  }
}

// Without the second bound ptxas would spill to fit one more block.
template <template <class> class Box, class T>
__global__ void __launch_bounds__(kThreads, 1)
    decode_in_order(GRID_CONSTANT Detection<T> d, Candidates<Box, T> all) {
  for (int64_t task : thread_tasks(d.batch * d.capacity)) {
    const int64_t image = task / d.capacity, first = image * d.capacity, length = all.lengths[image];
    if (task - first >= length) continue;
    const int64_t at = first + place_among_runs(all.ranks + first, length, all.ranks[task]);
    const int32_t index = all.indices[at] = index_of(all.ranks[task]);
    T box[kMaxBoxColumns]{}, outline[kMaxBoxColumns];
    all.groups[at] = d.decode(image, index, box) ? d.group(index) : kDropped;
    all.survives[at] = false;
    UNROLL
    for (int i = 0; i < kMaxBoxColumns; ++i) all.boxes[at * kMaxBoxColumns + i] = box[i];
    d.template outline<Box<T>::kColumns>(box, outline);
    all.outlines[at] = BoundedBox<Box, T>::read(outline);
  }
}

// How many earlier threads of the block are `chosen`. `total` grows by the number of all that are.
__device__ int64_t place_in_block(bool chosen, int64_t& total) {
  __shared__ int counts[kWarps];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const unsigned bits = __ballot_sync(kAllLanes, chosen);
  __syncthreads();
  if (lane == 0) counts[warp] = __popc(bits);
  __syncthreads();
  int64_t place = total + __popc(bits & ((1u << lane) - 1));
  for (int other = 0; other < kWarps; ++other) {
    if (other < warp) place += counts[other];
    total += counts[other];
  }
  return place;
}

// Which of the `rivals` among a warp's worth of boxes suppress `own`: all of them, or just one.
template <template <class> class Box, class T>
__device__ unsigned clashes(const BoundedBox<Box, T>* tile, unsigned rivals, const BoundedBox<Box, T>& own,
                            T threshold, bool all) {
  unsigned near = rivals ? neighbours(tile, kWarp, own.bounds) & rivals : 0, found = 0;
  while (near && (all || !found)) {
    const int k = take_bit(near);
    if (tile[k].box.exceeds(own.box, threshold)) found |= 1u << k;
  }
  return found;
}

// A block plays the greedy choice for one group of one image, a thread for each of the next kThreads boxes.
template <template <class> class Box, class T>
__global__ void __launch_bounds__(kThreads, 2)
    suppress_groups(GRID_CONSTANT Detection<T> d, Candidates<Box, T> all, int32_t* survivor_lists,
                    int64_t room) {
  __shared__ BoundedBox<Box, T> tile[kThreads];
  __shared__ int32_t queue[2 * kThreads];  // a ring
  __shared__ unsigned kept_bits[kWarps];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  for (int64_t task : block_tasks(d.batch * d.groups())) {
    const int64_t image = task / d.groups(), first = image * d.capacity, length = all.lengths[image];
    const int32_t group = task % d.groups();
    int32_t* survivors = survivor_lists + task * room;
    int64_t scanned = 0, queued = 0, kept = 0;
    for (int64_t done = 0; kept < room; done += kThreads) {
      for (; scanned < length && queued < done + kThreads; scanned += kThreads) {
        const int64_t i = scanned + threadIdx.x;
        const bool member = i < length && all.groups[first + i] == group;
        const int64_t place = place_in_block(member, queued);
        if (member) queue[place % (2 * kThreads)] = i;
      }
      if (done >= queued) break;
      __syncthreads();
      bool alive = done + threadIdx.x < queued;
      const int32_t own_place = queue[(alive ? done + threadIdx.x : done) % (2 * kThreads)];
      const BoundedBox<Box, T> own = all.outlines[first + own_place];

      for (int64_t start = 0; start < kept; start += kThreads) {
        // The last survivor fills up the tile.
        tile[threadIdx.x] = all.outlines[first + survivors[lesser<int64_t>(start + threadIdx.x, kept - 1)]];
        __syncthreads();
        KEEP_LOOP
        for (int k = 0; alive && k < kThreads && start + k < kept; k += kWarp) {
          alive = !clashes(tile + k, kAllLanes, own, d.iou_threshold, false);
        }
        __syncthreads();
      }

      tile[threadIdx.x] = own;
      __syncthreads();
      const unsigned earlier = __ballot_sync(kAllLanes, alive) & ((1u << lane) - 1);
      const unsigned in_warp = clashes(tile + warp * kWarp, alive ? earlier : 0, own, d.iou_threshold, true);
      KEEP_LOOP
      for (int turn = 0; turn < kWarps; ++turn) {
        if (warp == turn) {
          const unsigned bits = settle_warp(alive, in_warp);
          alive = bits >> lane & 1;
          if (lane == 0) kept_bits[turn] = bits;
        }
        __syncthreads();
        if (alive && warp > turn) {
          alive = !clashes(tile + turn * kWarp, kept_bits[turn], own, d.iou_threshold, false);
        }
      }
      const int64_t place = place_in_block(alive, kept);
      if (alive && place < room) survivors[place] = own_place, all.survives[first + own_place] = true;
    }
  }
}

template <template <class> class Box, class T>
__global__ void __launch_bounds__(kThreads)
    write_survivors(GRID_CONSTANT Detection<T> d, Candidates<Box, T> all) {
  for (int64_t image : block_tasks(d.batch)) {
    const int64_t length = all.lengths[image];
    int64_t kept = 0;
    for (int64_t start = 0; start < length && kept < d.max_count; start += kThreads) {
      const int64_t at = image * d.capacity + start + threadIdx.x;
      const bool survives = start + threadIdx.x < length && all.survives[at];
      const int64_t place = place_in_block(survives, kept);
      if (survives && place < d.max_count)
        d.write(image, place, all.indices[at], all.boxes + at * kMaxBoxColumns);
    }
    for (int64_t place = kept + threadIdx.x; place < d.max_count; place += kThreads)
      d.write(image, place, 0, nullptr);
    if (threadIdx.x == 0) d.out_counts[image] = lesser(kept, d.max_count);
  }
}

}  // namespace

template <template <class> class Box, class T>
void detect(Cuda, BoxType<Box>, const Tensor& like, const Detection<T>& d) {
  std::vector<Tensor> scratch;
  const auto allocate = [&](auto*& array, int64_t count) {
    scratch.push_back(new_empty<uint8_t>(like, {count, sizeof *array}));
    array = data_of<std::decay_t<decltype(*array)>>(scratch.back());
  };
  Shortlists lists{};
  for (int level = 0; level < d.levels; ++level) {
    const int64_t size = d.level_begin(level + 1) - d.level_begin(level), pieces = ceil_div(size, kPiece);
    lists.piece_starts[level + 1] = lists.piece_starts[level] + pieces;
    lists.starts[level + 1] = lists.starts[level] + lesser(size, pieces * d.top_k);
  }
  const Tensor lengths = new_zeros<int32_t>(like, {d.batch * (d.levels + 1)});
  const int64_t places = d.batch * d.capacity;
  // No group needs more survivors than come out, and a class has one candidate in each row.
  const int64_t room = d.class_agnostic || d.proposals ? d.max_count : lesser(d.max_count, d.rows);
  Candidates<Box, T> all{};
  int32_t* survivors;
  all.lengths = data_of<unsigned>(lengths), lists.lengths = all.lengths + d.batch;
  allocate(lists.ranks, d.batch * lists.starts[d.levels]);
  allocate(all.ranks, places);
  allocate(all.indices, 3 * places);
  all.groups = all.indices + places, all.survives = all.groups + places;
  allocate(all.boxes, places * kMaxBoxColumns);
  allocate(all.outlines, places);
  allocate(survivors, d.batch * d.groups() * room);

  launch(shortlist_pieces<T>, like, d.batch * lists.piece_starts[d.levels], kRankThreads, d, lists);
  launch(choose_of_levels<T>, like, d.batch * d.levels, kRankThreads, d, lists, all.ranks, all.lengths);
  launch(sort_runs, like, d.batch * ceil_div(d.capacity, kRun), kRankThreads, all.ranks, all.lengths, d.batch,
         d.capacity);
  launch(decode_in_order<Box, T>, like, ceil_div(places, kThreads), kThreads, d, all);
  launch(suppress_groups<Box, T>, like, d.batch * d.groups(), kThreads, d, all, survivors, room);
  launch(write_survivors<Box, T>, like, d.batch, kThreads, d, all);
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CUDA, m) { register_detect_boxes<Cuda>(m); }

}  // namespace mmrot
