#include "common/parallel.h"
#include "ops/box_coders/rows.h"

namespace mmrot {
namespace {

constexpr int kTileVectors = 4;  // Turning several at once lets the stores finish before vectors load them.

// A few vectors' worth of rows, as a vector for each column.
template <class T>
struct Tile {
  Vec<T> vectors[kTileVectors][kMaxDeltas] = {};

  T& at(int row, int column) {
    return reinterpret_cast<T*>(&vectors[row / kLanes<T>][column])[row % kLanes<T>];
  }

  // From row `first` of `rows`, which start over at `period`.
  void read(const T* rows, int columns, int64_t first, int count, int64_t period) {
    int64_t from = first % period;
    for (int row = 0; row < count; ++row, from = from + 1 == period ? 0 : from + 1) {
      for_each_column(columns, [&](int i) INLINE_LAMBDA { at(row, i) = rows[from * columns + i]; });
    }
  }

  void write(T* rows, int columns, int count) {
    for (int row = 0; row < count; ++row, rows += columns)
      for_each_column(columns, [&](int i) INLINE_LAMBDA { rows[i] = at(row, i); });
  }
};

}  // namespace

template <CoderStep kStep, class T>
void for_each_row(Cpu, const Tensor& /*input*/, int64_t count, const CoderRows<kStep, T>& rows) {
  constexpr int kTileRows = kTileVectors * kLanes<T>;
  parallel_ranges(count, 8192, [&](int64_t begin, int64_t end) {
    Tile<T> priors, in, grad, out;
    for (int64_t first = begin; first < end; first += kTileRows) {
      const int size = int(lesser<int64_t>(kTileRows, end - first));
      priors.read(rows.priors, rows.coder.prior_columns(), first, size, rows.prior_count);
      in.read(rows.in, rows.in_columns, first, size, count);
      if (rows.grad) grad.read(rows.grad, rows.coder.box_columns(), first, size, count);
      for (int v = 0; v * kLanes<T> < size; ++v)
        rows.apply(priors.vectors[v], in.vectors[v], grad.vectors[v], out.vectors[v]);
      out.write(rows.out + first * rows.out_columns, rows.out_columns, size);
    }
  });
}

STABLE_TORCH_LIBRARY_IMPL(mmrot_ops, CPU, m) { register_box_coders<Cpu>(m); }

}  // namespace mmrot
