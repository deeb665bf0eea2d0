// Places a call's samples on the CPU, and hands them on a block at a time.
#pragma once

#include <functional>

#include "sampling/sample_block.h"

namespace mmrot {

struct Span {
  int64_t first, stop;

  int64_t size() const { return stop - first; }
  // One of `parts` about equal parts.
  Span part(int64_t index, int64_t parts) const {
    return {first + size() * index / parts, first + size() * (index + 1) / parts};
  }
};

// A patch's fields are its cells in each group in turn.
template <class T>
class SampleWalk {
 public:
  using Block = SampleBlock<T>;
  using Use = std::function<void(Block&)>;

  SampleWalk(const Sampling<T>& sampling, const Pyramid& maps, const Planes& cells)
      : sampling_(sampling),
        maps_(maps),
        cells_(cells),
        fields_(int64_t(sampling.groups) * sampling.cells()),
        row_(fields_ + kLanes<T>, T(0)),
        column_(row_.size(), T(0)),
        channel_(row_.size(), 0),
        address_(row_.size(), 0) {
    for (int64_t group = 0, field = 0; group < sampling.groups; ++group) {
      for (int row = 0, cell = 0; row < sampling.cell_rows; ++row) {
        for (int column = 0; column < sampling.cell_columns; ++column, ++cell, ++field) {
          row_[field] = row - T(0.5) * (sampling.cell_rows - 1);
          column_[field] = column - T(0.5) * (sampling.cell_columns - 1);
          channel_[field] = group * channels();
          address_[field] = channel_[field] * cells.channel_stride() + cell * cells.pixel_stride();
        }
      }
    }
  }

  int channels() const { return cells_.channels / sampling_.groups; }  // of a group
  int64_t fields() const { return fields_; }

  // Calls use(block) on these fields of these patches, in order, but for patches on other images.
  void run(Span patches, Span fields, Span images, const Use& use) const {
    Block block;
    block.border = sampling_.border;
    const int first_group = int(fields.first / sampling_.cells());
    const int first_cell = int(fields.first % sampling_.cells());
    for (int64_t index = patches.first, level = -1, last_origin = -1; index < patches.stop; ++index) {
      const Patch<T>& patch = sampling_.patches[index];
      if (patch.image < images.first || patch.image >= images.stop) continue;
      if (patch.level != level) {
        flush(block, use);
        block.map = maps_.level[level = patch.level];
      }
      const int position = int(index) * sampling_.cells(), image = position / cells_.pixels();
      const Start start{index, int64_t(patch.image) * block.map.channels * block.map.pixels(),
                        int64_t(image) * cells_.channels * cells_.pixels() +
                            (position % cells_.pixels()) * cells_.pixel_stride()};
      if (start.origin != last_origin) fetch_if_small(block.map, last_origin = start.origin);
      if (sampling_.samples(patch) == 1 && fields_ > 1) {
        add_points(block, use, patch, start, fields);
        continue;
      }
      int group = first_group, cell = first_cell;
      for (int64_t field = fields.first; field < fields.stop; ++field) {
        add_cell(block, use, Cell<T>(sampling_, patch, index, group, cell), start, field);
        if (++cell == sampling_.cells()) cell = 0, ++group;
      }
    }
    flush(block, use);
  }

 private:
  using V = Vec<T>;

  // Of one patch: its index, and where it starts in its map and in the cells' planes.
  struct Start {
    int64_t index, origin, address;
  };

  static HOST_DEVICE Point<V> in_lanes(Point<T> point) { return {splat(point.x), splat(point.y)}; }

  static void flush(Block& block, const Use& use) {
    if (block.samples == 0) return;
    block.resolve();
    use(block);
    block.samples = block.cells = 0;
    block.opens = block.closes = true;
  }

  // Across small images a block would read a line here and a line there. Memory gives them faster in order.
  static HOST_DEVICE void fetch_if_small(const Planes& map, int64_t origin) {
    constexpr int64_t kSmallImage = 4096;  // bytes
    with_storage_for<T>(map.dtype, [&](auto stored) INLINE_LAMBDA {
      const int64_t size = int64_t(map.channels) * map.pixels();
      if (size * int64_t(sizeof stored) > kSmallImage) return;
      for (int64_t i = 0; i < size; i += kCacheLine / sizeof stored)
        __builtin_prefetch(map.at<decltype(stored)>(0, 0) + origin + i);
    });
  }

  // Cells of one sample each, with a cell in each lane. Copies spare the compiler reloads after each store.
  HOST_DEVICE void add_points(Block& block, const Use& use, const Patch<T> patch, Start start,
                              Span fields) const {
    const Point<V> middle = in_lanes(patch.centre), across = in_lanes(patch.across),
                   down = in_lanes(patch.down);
    const Point<V> unit_x = in_lanes(sampling_.unit_x(patch)), unit_y = in_lanes(sampling_.unit_y(patch));
    const int64_t stride = block.map.channel_stride(), base = start.index * fields_;
    const int64_t *channels = channel_.data(), *addresses = address_.data();
    const T *rows = row_.data(), *columns = column_.data(), *mask = sampling_.mask;
    const bool moved = bool(sampling_.offset);
    for (int64_t field = fields.first; field < fields.stop;) {
      if (block.samples + kLanes<T> > Block::kSize) flush(block, use);
      const int room = (Block::kSize - block.samples) / kLanes<T> * kLanes<T>;
      const int count = int(lesser<int64_t>(room, fields.stop - field));
      const int first = block.samples, first_cell = block.cells;
      for (int i = 0; i < count; i += kLanes<T>) {
        const int64_t own = field + i;
        const int at = first + i, cell = first_cell + i;
        Point<V> centre = middle + across * load(columns + own) + down * load(rows + own);
        if (moved) {
          const Point<V> offset = offsets(start.index, own);
          centre = centre + unit_x * offset.x + unit_y * offset.y;
        }
        store(&block.x[at], centre.x), store(&block.y[at], centre.y);
        store(&block.scale[at], mask ? load_up_to(mask, base + own, 1) : splat<T>(1));
        fill(&block.origin[at], [&](int l) { return start.origin + load(channels + own + l) * stride; });
        fill(&block.address[cell], [&](int l) { return start.address + load(addresses + own + l); });
        fill(&block.field[cell], [&](int l) { return base + own + l + lane_numbers<int64_t>(); });
        store(&block.first[cell], at + lane_numbers<int>());
        store(&block.patch[cell], splat(int(start.index)));
      }
      block.samples += count, block.cells += count, field += count;
    }
  }

  // One number for each lane of a V, from value(first lane) in vectors that may have fewer lanes.
  template <class Value>
  static HOST_DEVICE void fill(int64_t* to, const Value& value) {
    for (int l = 0; l < kLanes<T>; l += kLanes<int64_t>) store(to + l, value(l));
  }

  // A vector from `at` in an array of `width` numbers for each field of the call, with zeros past its end.
  HOST_DEVICE V load_up_to(const T* from, int64_t at, int width) const {
    constexpr int kAhead = 2 * Block::kSize;  // The next block's numbers arrive while this one is used.
    const int64_t room = sampling_.count * fields_ * width - at;
    if (room > kAhead) __builtin_prefetch(from + at + kAhead);
    if (room >= kLanes<T>) return load(from + at);
    T values[kLanes<T>] = {};
    for (int l = 0; l < room; ++l) values[l] = from[at + l];
    return load(values);
  }

  HOST_DEVICE Point<V> offsets(int64_t index, int64_t field) const {
    if (sampling_.offset.dtype == dtype_of<T> && !sampling_.planar_offset) {
      const T* pairs = static_cast<const T*>(sampling_.offset.data);
      const int64_t at = 2 * (index * fields_ + field);
      const V low = load_up_to(pairs, at, 2), high = load_up_to(pairs, at + kLanes<T>, 2);
      return {every_other_lane<0>(low, high), every_other_lane<1>(low, high)};
    }
    T x[kLanes<T>] = {}, y[kLanes<T>] = {};
    for (int l = 0; l < kLanes<T> && field + l < fields_; ++l) {
      const Point<T> own = sampling_.offset_of(index, int((field + l) / sampling_.cells()),
                                               int((field + l) % sampling_.cells()));
      x[l] = own.x, y[l] = own.y;
    }
    return {load(x), load(y)};
  }

  // One cell, with a sample in each lane. A long sum has its blocks to itself.
  HOST_DEVICE void add_cell(Block& block, const Use& use, const Cell<T>& cell, Start start,
                            int64_t field) const {
    const Patch<T>& patch = cell.patch();
    const int samples = int(sampling_.samples(patch));
    // One sample of no weight stands for a cell that has none on the map.
    const bool idle = samples == 0 || cell.misses(block.map.height, block.map.width);
    const int total = idle ? 1 : samples;
    if (block.samples + total > Block::kSize) flush(block, use);
    for (int done = 0; done < total; done += Block::kSize) {
      const int at = block.samples, count = lesser(total - done, Block::kSize);
      const int64_t origin = start.origin + channel_[field] * block.map.channel_stride();
      if (sampling_.refine && !idle) {
        int i = at;
        cell.for_each_sample(block.map.height, block.map.width, [&](Point<T> point) INLINE_LAMBDA {
          block.x[i] = point.x, block.y[i] = point.y, block.scale[i] = cell.scale(),
          block.origin[i++] = origin;
        });
      } else {
        for (int i = 0; i < count; i += kLanes<T>) {
          const Point<V> points =
              idle ? in_lanes(samples ? Point<T>{-2, -2} : Point<T>{-1, -1}) : grid_points(cell, done + i);
          store(&block.x[at + i], points.x), store(&block.y[at + i], points.y);
          store(&block.scale[at + i], splat(idle ? 0 : cell.scale()));
          fill(&block.origin[at + i], [&](int) { return splat(origin); });
        }
      }
      const int own = block.cells++;
      block.first[own] = at, block.patch[own] = int(start.index);
      block.field[own] = start.index * fields_ + field, block.address[own] = start.address + address_[field];
      block.samples += count;
      if (total > Block::kSize) {
        block.opens = done == 0, block.closes = done + count == total;
        flush(block, use);
      }
    }
  }

  // The samples of a cell's grid from number `first`, rows outermost.
  static HOST_DEVICE Point<V> grid_points(const Cell<T>& cell, int first) {
    const Patch<T>& patch = cell.patch();
    const V numbers = lane_numbers<T>() + T(first);
    const V quotient = (numbers + T(0.5)) / T(patch.columns);
    const V row = __builtin_convertvector(__builtin_convertvector(quotient, Vec<int, kLanes<T>>), V);
    const V column = numbers - row * T(patch.columns);
    return in_lanes(cell.centre()) + in_lanes(patch.down) * from_middle(row, patch.rows) +
           in_lanes(patch.across) * from_middle(column, patch.columns);
  }

  static HOST_DEVICE V from_middle(V step, int steps) {
    return (step - T(0.5) * (steps - 1)) * (T(1) / steps);
  }

  const Sampling<T> sampling_;
  const Pyramid& maps_;
  const Planes cells_;
  const int64_t fields_;
  // For each field: its place from the middle of the patch, its group's first channel, and its address.
  Buffer<T> row_, column_;
  Buffer<int64_t> channel_, address_;
};

}  // namespace mmrot
