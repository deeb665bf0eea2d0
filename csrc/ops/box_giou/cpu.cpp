#include <array>

#include "geometry/aligned_cpu.h"
#include "ops/box_giou/box_giou.h"

namespace mmrot {
namespace {

constexpr int64_t kPairsPerTask = 16384;

template <class T>
using Pack = BoxPack<GiouMeasure, T>;

template <class T>
std::vector<Pack<T>> packed(const T* rows, int64_t count) {
  std::vector<Pack<T>> packs;
  packs.reserve(ceil_div(count, kLanes<T>));
  for (int64_t at = 0; at < count; at += kLanes<T>) {
    packs.emplace_back(rows + at * 4, std::min<int64_t>(kLanes<T>, count - at));
  }
  return packs;
}

template <class T>
HOST_DEVICE std::array<Vec<T>, 4> repeated(const T* row) {
  return {splat(row[0]), splat(row[1]), splat(row[2]), splat(row[3])};
}

}  // namespace

template <class T>
void fill_matrix(Cpu, const GiouMeasure& measure, const AllPairs<T>& pairs, const Tensor& result) {
  const int64_t columns = pairs.columns;
  T* out = data_of<T>(result);
  const T* rows = pairs.first.data();
  const auto packs = packed(pairs.second.data(), columns);
  parallel_ranges(pairs.rows, 1 + kPairsPerTask / (columns + 1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto own = repeated(rows + i * 4);
      for (int64_t j = 0; j < columns; j += kLanes<T>) {
        const Vec<T> values = measure.value(own.data(), packs[j / kLanes<T>].fields);
        store_lanes(out + i * columns + j, values, columns - j);
      }
    }
  });
}

// Each task owns a vector of one list's boxes and sums over the other list, so no sum is shared.
template <class T>
void sum_gradients(Cpu, const GiouMeasure& measure, bool is_first, const AllPairs<T>& pairs, const T* grads,
                   const Tensor& result) {
  using V = Vec<T>;
  T* out = data_of<T>(result);
  const T* own = (is_first ? pairs.first : pairs.second).data();
  const T* others = (is_first ? pairs.second : pairs.first).data();
  const int64_t count = is_first ? pairs.rows : pairs.columns, terms = is_first ? pairs.columns : pairs.rows;
  const int64_t piece = kLanes<T> * (1 + kPairsPerTask / kLanes<T> / (terms + 1));
  parallel_ranges(count, piece, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += kLanes<T>) {
      const int lanes = std::min<int64_t>(kLanes<T>, end - at);
      const Pack<T> pack(own + at * 4, lanes);
      V sums[4] = {};
      for (int64_t k = 0; k < terms; ++k) {
        V gradients[4], factors{};
        for (int i = 0; is_first && i < lanes; ++i) factors[i] = grads[(at + i) * terms + k];
        if (!is_first) factors = Pack<T>::gather(grads + k * count + at, lanes);
        measure.gradient(pack.fields, repeated(others + k * 4).data(), is_first, gradients);
        for (int c = 0; c < 4; ++c) sums[c] += finite_or(gradients[c], V{}) * factors;
      }
      Pack<T>::write(sums, lanes, out + at * 4);
    }
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_box_giou<Cpu>(m); }

}  // namespace mmrot
