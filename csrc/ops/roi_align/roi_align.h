// RoIAlign and its rotated, deformable and max forms, over one feature map or a pyramid.
#pragma once

#include "sampling/backend.h"

namespace mmrot {

// Along either side of a RoI, over all its bins. It bounds the time that one absurd box can take.
constexpr int kMaxSamplesPerSide = 2048;

template <class T>
struct PlaceRoi {
  static constexpr bool kManySamples = true;
  Coordinates<T> rois;
  const int64_t* levels;
  T scales[kMaxLevels];
  int level_count, images, bin_rows, bin_columns, sampling_ratio;
  bool rotated, aligned, clockwise;
  // In the backward pass of max pooling each channel has one sample, at the place that its offset gives.
  bool collapsed;

  HOST_DEVICE T image_of(int64_t index) const { return rois[index * (rotated ? 6 : 5)]; }
  HOST_DEVICE int64_t level_of(int64_t index) const { return levels ? levels[index] : 0; }
  HOST_DEVICE bool has_image(T image) const { return image > -1 && image < images && images > 0; }
  HOST_DEVICE bool has_level(int64_t level) const { return level >= 0 && level < level_count; }

  HOST_DEVICE int samples_along(T side, int bins) const {
    if (sampling_ratio > 0) return sampling_ratio;
    return int(clamp(std::ceil(side / bins), T(0), T(kMaxSamplesPerSide / bins)));
  }

  HOST_DEVICE Patch<T> operator()(int64_t index) const {
    const int64_t row = index * (rotated ? 6 : 5), level = level_of(index);
    const T roi[] = {rois[row],     rois[row + 1], rois[row + 2],
                     rois[row + 3], rois[row + 4], rotated ? rois[row + 5] : 0};
    Patch<T> patch{};
    patch.image = -1;
    if (!(has_image(roi[0]) && has_level(level))) return patch;
    patch.image = int(roi[0]);
    patch.level = int(level);

    const T scale = scales[level], shift = aligned ? T(0.5) : T(0);
    const T angle = clockwise ? roi[5] : -roi[5];
    const Point<T> anchor{roi[1] * scale - shift, roi[2] * scale - shift};  // the centre, or the first corner
    T width = (rotated ? roi[3] : roi[3] - roi[1]) * scale;
    T height = (rotated ? roi[4] : roi[4] - roi[2]) * scale;
    if (!(is_finite(anchor.x) && is_finite(anchor.y) && is_finite(width) && is_finite(height) &&
          is_finite(angle))) {
      return patch;
    }
    if (!aligned) width = greater(width, T(1)), height = greater(height, T(1));
    patch.centre = rotated ? anchor : anchor + Point<T>{width / 2, height / 2};
    patch.orient(width / bin_columns, height / bin_rows, angle);
    patch.rows = samples_along(height, bin_rows);
    patch.columns = samples_along(width, bin_columns);
    if (collapsed)
      return {{}, {}, {}, lesser(patch.rows, 1), lesser(patch.columns, 1), patch.level, patch.image};
    return patch;
  }
};

// The arguments that all the ops below share, in the order of their schemas.
#define ROI_PARAMETERS                                                                 \
  Tensor rois, std::optional<Tensor> levels, std::optional<Tensor> offset, Shape size, \
      std::vector<double> scales, int64_t sampling_ratio, bool aligned, bool clockwise, double gamma
#define ROI_ARGUMENTS rois, levels, offset, size, scales, sampling_ratio, aligned, clockwise, gamma

// The sampling of one call, with the memory that it points to.
template <class Device, class T>
class RoiSampling : public Sampling<T> {
 public:
  RoiSampling(const Levels& maps, ROI_PARAMETERS) {
    STD_TORCH_CHECK(!maps.empty() && maps.size() <= kMaxLevels && scales.size() == maps.size(),
                    "expected 1 to ", kMaxLevels, " feature maps, and a scale for each");
    const Tensor& input = maps[0].tensor();
    const Planes& first = maps[0].planes();
    for (const Features& map : maps) {
      check_shape(map.tensor(), "a pyramid level", {first.images, first.channels, kAny, kAny});
      check_same_device(map.tensor(), "a pyramid level", input);
      STD_TORCH_CHECK(map.planes().dtype == first.dtype, "the pyramid's levels differ in dtype");
    }
    STD_TORCH_CHECK(
        size.size() == 2 && lesser(size[0], size[1]) > 0 &&
            double(greater<int64_t>(sampling_ratio, 1)) * greater(size[0], size[1]) <= kMaxSamplesPerSide,
        "the output size or the sampling ratio is out of range");
    const bool rotated = rois.dim() == 2 && rois.size(1) == 6;
    rois_.emplace(rois, "rois", std::initializer_list<int64_t>{kAny, rotated ? 6 : 5}, input);
    const int64_t count = this->count = rois.size(0);
    levels_.emplace(levels, "levels", std::initializer_list<int64_t>{count}, input);
    shape_ = {count, first.channels, size[0], size[1]};

    this->cell_rows = size[0];
    this->cell_columns = size[1];
    this->average = this->relative = this->unordered = true;
    this->one_sample = sampling_ratio == 1;
    this->gamma = gamma;
    if (offset) {
      check_shape(*offset, "offset", {count, size[0], size[1], 2});
      // As a rule it is a view of the user's (RoIs, 2, height, width).
      using torch::stable::transpose;
      offset_.emplace(transpose(transpose(*offset, 1, 3), 2, 3), "offset",
                      std::initializer_list<int64_t>{count, 2, size[0], size[1]}, input);
      this->offset = offset_->view();
      this->planar_offset = true;
    }
    place = {rois_->view(), levels_->data(), {},           int(maps.size()),
             first.images,  int(size[0]),    int(size[1]), int(greater<int64_t>(sampling_ratio, 0)),
             rotated,       aligned,         clockwise,    false};
    std::copy(scales.begin(), scales.end(), place.scales);
    if constexpr (std::is_same_v<Device, Cpu>) check_indices();
  }

  PlaceRoi<T> place;

  const Shape& cells_shape() const { return shape_; }

  Features cells_of(const Tensor& gradient, const Levels& maps) const {
    check_shape(gradient, "the gradient", {shape_[0], shape_[1], shape_[2], shape_[3]});
    check_same_device(gradient, "the gradient", maps[0].tensor());
    STD_TORCH_CHECK(gradient.scalar_type() == maps[0].planes().dtype, "the gradient has the wrong dtype");
    return Features(gradient);
  }

  void follow_argmax(const Tensor& argmax, const Tensor& input) {
    offset_.emplace(argmax, "argmax",
                    std::initializer_list<int64_t>{shape_[0], shape_[1], shape_[2], shape_[3], 2}, input);
    this->offset = offset_->view();
    this->groups = greater<int>(shape_[1], 1);
    this->relative = this->planar_offset = false;
    place.collapsed = true;
  }

 private:
  // Only on the CPU: on CUDA it would wait for the device, so there such a RoI pools zeros.
  void check_indices() const {
    for (int64_t i = 0; i < this->count; ++i) {
      STD_TORCH_CHECK(place.has_level(place.level_of(i)), "levels[", i, "] is ", place.level_of(i),
                      ", but there are ", place.level_count, " feature maps");
      STD_TORCH_CHECK(place.has_image(place.image_of(i)), "rois[", i, "] has batch index ", place.image_of(i),
                      ", but the batch has ", place.images, " images");
    }
  }

  std::optional<CoordinateTensor<T>> rois_, offset_;
  std::optional<MaybeDense<int64_t>> levels_;
  Shape shape_;
};

inline Levels levels_of(const std::vector<Tensor>& features) {
  STD_TORCH_CHECK(!features.empty(), "expected at least one feature map");
  return Levels(features.begin(), features.end());
}

template <class Device>
Tensor roi_align(std::vector<Tensor> features, ROI_PARAMETERS, bool channels_last) {
  const Levels maps = levels_of(features);
  return dispatch_sums(features[0], [&](auto sum) {
    using T = decltype(sum);
    const RoiSampling<Device, T> sampling(maps, ROI_ARGUMENTS);
    const Features cells(features[0], features[0].scalar_type(), sampling.cells_shape(), channels_last);
    gather(Device{}, sampling, sampling.place, maps, cells);
    return cells.tensor();
  });
}

template <class Device>
std::tuple<Tensor, Tensor> roi_align_max(std::vector<Tensor> features, ROI_PARAMETERS, bool channels_last) {
  const Levels maps = levels_of(features);
  return dispatch_sums(features[0], [&](auto sum) {
    using T = decltype(sum);
    RoiSampling<Device, T> sampling(maps, ROI_ARGUMENTS);
    sampling.average = false;
    const Tensor patches = place_patches(Device{}, features[0], sampling, sampling.place);
    const Shape& shape = sampling.cells_shape();
    const Features cells(features[0], features[0].scalar_type(), shape, channels_last);
    const Tensor argmax = new_empty<T>(features[0], {shape[0], shape[1], shape[2], shape[3], 2});
    gather_maxima(Device{}, sampling, maps, cells, data_of<T>(argmax));
    return std::make_tuple(cells.tensor(), argmax);
  });
}

// `shapes` lists the four sizes of each level in turn.
template <class Device>
std::vector<Tensor> roi_align_backward(Tensor gradient, Shape shapes, std::optional<Tensor> argmax,
                                       ROI_PARAMETERS, bool channels_last, bool deterministic) {
  Levels maps;
  for (auto shape = shapes.begin(); shapes.end() - shape >= 4; shape += 4) {
    maps.emplace_back(gradient, gradient.scalar_type(), Shape(shape, shape + 4), channels_last);
  }
  dispatch_sums(gradient, [&](auto sum) {
    using T = decltype(sum);
    RoiSampling<Device, T> sampling(maps, ROI_ARGUMENTS);
    if (argmax) sampling.follow_argmax(*argmax, gradient);
    scatter(Device{}, sampling, sampling.place, sampling.cells_of(gradient, maps), maps, Write::kReplace,
            deterministic);
  });
  std::vector<Tensor> result;
  for (const Features& map : maps) result.push_back(map.tensor());
  return result;
}

template <class Device>
Tensor roi_align_offset_backward(Tensor gradient, std::vector<Tensor> features, ROI_PARAMETERS) {
  const Levels maps = levels_of(features);
  return dispatch_sums(gradient, [&](auto sum) {
    using T = decltype(sum);
    const RoiSampling<Device, T> sampling(maps, ROI_ARGUMENTS);
    const Tensor result = new_empty<T>(gradient, {sampling.count, size[0], size[1], 2});
    field_gradients(Device{}, sampling, sampling.place, maps, sampling.cells_of(gradient, maps),
                    {data_of<T>(result), nullptr});
    return result;
  });
}

// The operators' names are public, and say `roi_pool` for what is RoIAlign.
template <class Device, class Library>
void register_roi_align(Library& m) {
  m.impl("roi_pool", TORCH_BOX(&roi_align<Device>));
  m.impl("roi_pool_max", TORCH_BOX(&roi_align_max<Device>));
  m.impl("roi_pool_backward", TORCH_BOX(&roi_align_backward<Device>));
  m.impl("roi_pool_offset_backward", TORCH_BOX(&roi_align_offset_backward<Device>));
}

}  // namespace mmrot
