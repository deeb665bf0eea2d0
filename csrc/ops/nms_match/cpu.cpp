// Each box searches a tree of the survivors.
#include "geometry/box_tree.h"
#include "ops/nms_match/nms_match.h"

namespace mmrot {

template <class T>
void find_first_matches(Cpu, const MatchArguments<T>& in, const Tensor& result) {
  const T *rows = in.boxes.data(), *survivors = in.survivors.data();
  const BoxTree<HorizontalBox, T> tree(in.survivors.size(0), [&](int64_t i) { return survivors + 4 * i; });
  int64_t* out = data_of<int64_t>(result);
  for_each_index(Cpu{}, result, in.boxes.size(0), [&](int64_t i) {
    const auto box = HorizontalBox<T>::read(rows + 4 * i);
    const auto repeated = in_every_lane(box);
    int32_t first = INT32_MAX;
    tree.search(box.bounds(), [&](int64_t leaf, unsigned lanes) {
      lanes &= lane_bits(repeated.exceeds(tree.leaf(leaf), splat(in.threshold)));
      for_each_lane(lanes, [&](int lane) { first = std::min(first, tree.item(leaf * kLanes<T> + lane)); });
    });
    out[i] = first == INT32_MAX ? -1 : first;
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_nms_match<Cpu>(m); }

}  // namespace mmrot
