// The polygon ops. Each device supplies:
//
//   for_rows(device, input, count, job)
//       calls job(row) for each of `count` rows. The job gets its input from row.read<N>(array) and leaves
//       its output with row.write(array, value).
//   for_pairs(device, input, a, rows, b, columns, measure, out)
//       fills the matrix `out` with measure(a[i], b[j]), or with 0 where the two regions' bounds do not meet.
#pragma once

#include "common/tensor.h"
#include "ops/polygons/giou.h"
#include "ops/polygons/rectangle.h"

namespace mmrot::polygons {

// Dense float32 or float64 numbers. All arithmetic is in double, so the kernels need no template on it.
struct FloatArray {
  void* data;
  bool wide;

  explicit FloatArray(const Tensor& tensor)
      : data(tensor.data_ptr()), wide(tensor.scalar_type() == ScalarType::Double) {}
  HOST_DEVICE double get(int64_t i) const {
    return wide ? static_cast<const double*>(data)[i] : static_cast<const float*>(data)[i];
  }
  HOST_DEVICE void set(int64_t i, double value) const {
    if (wide) {
      static_cast<double*>(data)[i] = value;
    } else {
      static_cast<float*>(data)[i] = float(value);
    }
  }
};

inline Tensor dense_points(const Tensor& tensor, const char* name, int64_t rows, int points,
                           const Tensor& input) {
  check_shape(tensor, name, {rows, 2 * points});
  check_same_device(tensor, name, input);
  dispatch_coordinates(tensor, [](auto) {});
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline Tensor new_output(const Tensor& input, const Shape& shape) {
  return dispatch_coordinates(input, [&](auto zero) { return new_empty<decltype(zero)>(input, shape); });
}

template <class As>
struct PrepareJob {
  FloatArray points, regions;
  template <class Row>
  HOST_DEVICE void operator()(const Row& row) const {
    row.write(regions, As::prepare(row.template read<As::kPoints>(points)));
  }
};

// One Prepared<As> for each row of `points`.
template <class Device, class As>
Tensor prepare(const Tensor& points, const char* name, const Tensor& input) {
  const Tensor dense = dense_points(points, name, kAny, As::kPoints, input);
  const Tensor regions = new_empty<double>(input, {dense.size(0), sizeof(Prepared<As>) / sizeof(double)});
  for_rows(Device{}, input, dense.size(0), PrepareJob<As>{FloatArray(dense), FloatArray(regions)});
  return regions;
}

template <class Device, class AsA, class AsB, class Measure>
Tensor pairwise(const Tensor& a, const char* name_a, const Tensor& b, const char* name_b, Measure measure) {
  const Tensor rows = prepare<Device, AsA>(a, name_a, a), columns = prepare<Device, AsB>(b, name_b, a);
  const Tensor out = new_output(a, {a.size(0), b.size(0)});
  if (out.numel() == 0) return out;
  for_pairs(Device{}, a, data_of<const Prepared<AsA>>(rows), a.size(0), data_of<const Prepared<AsB>>(columns),
            b.size(0), measure, FloatArray(out));
  return out;
}

struct AlignedOverlapJob {
  FloatArray first, second, out;
  Overlap overlap;
  template <class Row>
  HOST_DEVICE void operator()(const Row& row) const {
    row.write(out, overlap(AsQuadrilateral::prepare(row.template read<4>(first)),
                           AsQuadrilateral::prepare(row.template read<4>(second))));
  }
};

template <class Device>
Tensor box_iou_quadri(Tensor bboxes1, Tensor bboxes2, bool iof, bool aligned) {
  if (!aligned) {
    return pairwise<Device, AsQuadrilateral, AsQuadrilateral>(bboxes1, "bboxes1", bboxes2, "bboxes2",
                                                              Overlap{iof});
  }
  const Tensor first = dense_points(bboxes1, "bboxes1", kAny, 4, bboxes1);
  const Tensor second = dense_points(bboxes2, "bboxes2", first.size(0), 4, first);
  const Tensor out = new_output(first, {first.size(0)});
  for_rows(Device{}, first, first.size(0),
           AlignedOverlapJob{FloatArray(first), FloatArray(second), FloatArray(out), {iof}});
  return out;
}

template <class Device>
Tensor convex_iou(Tensor pointsets, Tensor polygons) {
  return pairwise<Device, AsHull, AsQuadrilateral>(pointsets, "pointsets", polygons, "polygons",
                                                   Overlap{false});
}

template <class Device>
Tensor points_in_polygons(Tensor points, Tensor polygons) {
  return pairwise<Device, AsOutline<1>, AsOutline<4>>(points, "points", polygons, "polygons", Inside{});
}

struct GiouJob {
  FloatArray points, corners, values, gradients;
  template <class Row>
  HOST_DEVICE void operator()(const Row& row) const {
    const auto giou = hull_giou(row.template read<9>(points), row.template read<4>(corners));
    row.write(values, giou.value);
    row.write(gradients, giou.gradient);
  }
};

template <class Device>
std::tuple<Tensor, Tensor> convex_giou(Tensor pointsets, Tensor polygons) {
  const Tensor points = dense_points(pointsets, "pointsets", kAny, 9, pointsets);
  const int64_t count = points.size(0);
  const Tensor corners = dense_points(polygons, "polygons", count, 4, points);
  const Tensor values = new_output(points, {count}), gradients = new_output(points, {count, 18});
  for_rows(Device{}, points, count,
           GiouJob{FloatArray(points), FloatArray(corners), FloatArray(values), FloatArray(gradients)});
  return {values, gradients};
}

struct RectangleJob {
  FloatArray points, out;
  template <class Row>
  HOST_DEVICE void operator()(const Row& row) const {
    row.write(out, smallest_rectangle(row.template read<9>(points), !points.wide));
  }
};

template <class Device>
Tensor min_area_polygons(Tensor pointsets) {
  const Tensor points = dense_points(pointsets, "pointsets", kAny, 9, pointsets);
  const Tensor out = new_output(points, {points.size(0), 8});
  for_rows(Device{}, points, points.size(0), RectangleJob{FloatArray(points), FloatArray(out)});
  return out;
}

template <class Device, class Library>
void register_polygons(Library& m) {
  m.impl("box_iou_quadri", TORCH_BOX(&box_iou_quadri<Device>));
  m.impl("convex_iou", TORCH_BOX(&convex_iou<Device>));
  m.impl("convex_giou", TORCH_BOX(&convex_giou<Device>));
  m.impl("min_area_polygons", TORCH_BOX(&min_area_polygons<Device>));
  m.impl("points_in_polygons", TORCH_BOX(&points_in_polygons<Device>));
}

}  // namespace mmrot::polygons
