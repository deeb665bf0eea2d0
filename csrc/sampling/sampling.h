// The one idea behind RoI pooling, feature align and deformable convolution: place sample points, turn
// them into weighted taps, then gather or scatter over channels.
//
// An op says where its patches lie. A patch is a parallelogram on one feature map, cut into cells, and
// each cell sums a small grid of samples: a RoI and its bins, or an output pixel and its kernel taps.
#pragma once

#include "geometry/point.h"
#include "sampling/planes.h"

namespace mmrot {

// Points are in feature pixels. Element [i, j] of a map sits at y = i, x = j.
template <class T>
struct Patch {
  Point<T> centre;
  Point<T> across, down;  // from one cell to the next
  int rows, columns;      // of samples in each cell
  int level, image;       // image is negative if there is no such map

  // Lays the cells along a box's own axes. A positive angle turns +x towards +y.
  HOST_DEVICE void orient(T cell_width, T cell_height, T angle) {
    const T c = std::cos(angle), s = std::sin(angle);
    across = {cell_width * c, cell_width * s};
    down = {-cell_height * s, cell_height * c};
  }
};

enum class Border {
  kClamp,  // within a pixel of the map the edge is repeated; beyond that, zero
  kZero,   // pixels outside the map are zero
};

// What the taps' weights give: the cell's value, or its derivative by its offset or its mask.
enum class Quantity { kValue, kByOffsetX, kByOffsetY, kByMask };

// Linear interpolation along one axis: two pixels, their weights, and the weights' derivatives.
template <class T>
struct Lerp {
  int pixel[2];
  T weight[2], derivative[2];

  // False if the position is off the map, as NaN is.
  HOST_DEVICE bool place(T position, int size, Border border) {
    const bool clamped = border == Border::kClamp;
    if (!(clamped ? position >= -1 && position <= size : position > -1 && position < size)) return false;
    const T at = clamped ? clamp(position, T(0), T(size - 1)) : position;
    const T whole = std::floor(at), part = at - whole;
    const int low = int(whole);
    const bool has_low = low >= 0, has_high = low + 1 < size;
    const bool flat = clamped && (position < 0 || !has_high);
    pixel[0] = clamp(low, 0, size - 1);
    pixel[1] = lesser(low + 1, size - 1);
    weight[0] = has_low ? 1 - part : 0;
    weight[1] = has_high ? part : 0;
    derivative[0] = has_low && !flat ? -1 : 0;
    derivative[1] = has_high && !flat ? 1 : 0;
    return true;
  }
};

// A cell with more samples than this is summed with compensation, or its rounding errors would show.
constexpr int kShortSum = 256;

// The rows or columns first, first + step, … of a cell's samples, up to `stop` or the last that there is.
struct Steps {
  int first = 0, step = 1, stop = INT_MAX;
};

// Everything about one call but the features and the place of each patch.
template <class T>
struct Sampling {
  const Patch<T>* patches = nullptr;  // if they were worked out ahead
  int64_t count = 0;
  int cell_rows = 1, cell_columns = 1;
  Border border = Border::kClamp;
  bool average = false;  // of a cell's samples, rather than their sum
  // Patch i belongs to pixel i of the batch, and adds that pixel and its own centre to its samples.
  bool refine = false;
  bool one_sample = false;     // at most, in any cell
  bool unordered = false;      // if not, the patches run through the images in order
  int groups = 1;              // of channels, each with offsets and masks of its own
  Coordinates<T> offset;       // (count, groups, cells, 2), x first
  bool planar_offset = false;  // (count, groups, 2, cells) instead
  const T* mask = nullptr;     // (count, groups, cells)
  // If set, an offset of 1 moves a cell by `gamma` times the patch's side, along it. If not, by a pixel.
  bool relative = false;
  T gamma = 0;

  HOST_DEVICE int cells() const { return cell_rows * cell_columns; }
  HOST_DEVICE int64_t samples(const Patch<T>& patch) const {
    return int64_t(patch.rows) * patch.columns + (refine ? 2 : 0);
  }
  HOST_DEVICE int64_t field_index(int64_t patch, int group, int cell) const {
    return (patch * groups + group) * cells() + cell;
  }
  HOST_DEVICE Point<T> offset_of(int64_t patch, int group, int cell) const {
    const int64_t x = 2 * field_index(patch, group, 0) + (planar_offset ? cell : 2 * int64_t(cell));
    return {offset[x], offset[x + (planar_offset ? cells() : 1)]};
  }
  // Of each sample in its cell.
  HOST_DEVICE T share(const Patch<T>& patch) const {
    return average ? T(1) / greater(patch.rows * patch.columns, 1) : T(1);
  }
  // How far an offset of 1 moves a cell.
  HOST_DEVICE Point<T> unit_x(const Patch<T>& patch) const {
    return relative ? patch.across * (gamma * cell_columns) : Point<T>{1, 0};
  }
  HOST_DEVICE Point<T> unit_y(const Patch<T>& patch) const {
    return relative ? patch.down * (gamma * cell_rows) : Point<T>{0, 1};
  }
};

// One cell of one patch, for one group of channels.
template <class T>
class Cell {
 public:
  HOST_DEVICE Cell(const Sampling<T>& sampling, int64_t index, int group, int cell)
      : Cell(sampling, sampling.patches[index], index, group, cell) {}

  HOST_DEVICE Cell(const Sampling<T>& sampling, const Patch<T>& patch, int64_t index, int group, int cell)
      : patch_(patch), index_(index), border_(sampling.border), refine_(sampling.refine) {
    const int row = cell / sampling.cell_columns, column = cell - row * sampling.cell_columns;
    const int64_t field = sampling.field_index(index, group, cell);
    unit_x_ = sampling.unit_x(patch_);
    unit_y_ = sampling.unit_y(patch_);
    centre_ = patch_.centre + patch_.across * (column - T(0.5) * (sampling.cell_columns - 1)) +
              patch_.down * (row - T(0.5) * (sampling.cell_rows - 1));
    if (sampling.offset) {
      const Point<T> offset = sampling.offset_of(index, group, cell);
      centre_ = centre_ + unit_x_ * offset.x + unit_y_ * offset.y;
    }
    share_ = sampling.share(patch_);
    mask_ = sampling.mask ? sampling.mask[field] : T(1);
  }

  HOST_DEVICE const Patch<T>& patch() const { return patch_; }
  HOST_DEVICE Point<T> centre() const { return centre_; }
  HOST_DEVICE T scale() const { return share_ * mask_; }  // of each sample
  HOST_DEVICE bool is_long_sum() const { return patch_.rows * patch_.columns > kShortSum; }

  // Calls visit(point) for each sample, rows outermost.
  template <class Visit>
  HOST_DEVICE void for_each_sample(int height, int width, Visit&& visit) const {
    if (refine_) {
      const int pixel = int(index_ - int64_t(patch_.image) * height * width);
      visit(Point<T>{T(pixel % width), T(pixel / width)});
    }
    for_each_placed_sample({}, {}, visit);
  }

  // The same for a part of the grid, and without the pixel that `refine` adds.
  template <class Visit>
  HOST_DEVICE void for_each_placed_sample(Steps rows, Steps columns, Visit&& visit) const {
    if (refine_) visit(centre_);
    const T row_step = T(1) / patch_.rows, column_step = T(1) / patch_.columns;
    const int row_stop = lesser(rows.stop, patch_.rows), column_stop = lesser(columns.stop, patch_.columns);
    KEEP_LOOP
    for (int row = rows.first; row < row_stop; row += rows.step) {
      const Point<T> middle = centre_ + patch_.down * ((row - T(0.5) * (patch_.rows - 1)) * row_step);
      KEEP_LOOP
      for (int column = columns.first; column < column_stop; column += columns.step) {
        visit(middle + patch_.across * ((column - T(0.5) * (patch_.columns - 1)) * column_step));
      }
    }
  }

  // False if the sample is off the map.
  HOST_DEVICE bool interpolate(Point<T> point, int height, int width, Lerp<T>& y, Lerp<T>& x) const {
    return y.place(point.y, height, border_) && x.place(point.x, width, border_);
  }

  // The weight of the tap at y.pixel[i], x.pixel[j].
  HOST_DEVICE T weight(const Lerp<T>& y, int i, const Lerp<T>& x, int j, Quantity quantity) const {
    const T scale = quantity == Quantity::kByMask ? share_ : this->scale();
    if (quantity == Quantity::kValue || quantity == Quantity::kByMask)
      return y.weight[i] * x.weight[j] * scale;
    const Point<T> direction = quantity == Quantity::kByOffsetX ? unit_x_ : unit_y_;
    return (direction.x * y.weight[i] * x.derivative[j] + direction.y * y.derivative[i] * x.weight[j]) *
           scale;
  }

  // Calls visit(y, x, weight) for each of one sample's four taps whose weight is not zero.
  template <class Visit>
  HOST_DEVICE void for_each_tap_of(Point<T> point, int height, int width, Quantity quantity,
                                   Visit&& visit) const {
    Lerp<T> y, x;
    if (!interpolate(point, height, width, y, x)) return;
    UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int i = corner / 2, j = corner % 2;
      const T tap = weight(y, i, x, j, quantity);
      if (tap != 0) visit(y.pixel[i], x.pixel[j], tap);
    }
  }

  template <class Visit>
  HOST_DEVICE void for_each_tap(int height, int width, Quantity quantity, Visit&& visit) const {
    if (misses(height, width)) return;
    for_each_sample(height, width, [&](Point<T> point) INLINE_LAMBDA {
      for_each_tap_of(point, height, width, quantity, visit);
    });
  }

  // True only if no sample can reach the map. It spares a walk through the millions in an absurd box.
  HOST_DEVICE bool misses(int height, int width) const {
    if (height == 0 || width == 0) return true;
    if (patch_.rows * patch_.columns <= 16) return false;
    const T reach_x = (magnitude(patch_.across.x) + magnitude(patch_.down.x) + width) / 2 + 2;
    const T reach_y = (magnitude(patch_.across.y) + magnitude(patch_.down.y) + height) / 2 + 2;
    return !(magnitude(centre_.x - T(width) / 2) < reach_x && magnitude(centre_.y - T(height) / 2) < reach_y);
  }

 private:
  Patch<T> patch_;
  int64_t index_;
  Border border_;
  bool refine_;
  Point<T> centre_, unit_x_, unit_y_;
  T share_, mask_;
};

}  // namespace mmrot
