"""The polygon ops against exact arithmetic, on the kinds of input that break geometry code."""

import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import pointsets, quads
from tests.ops import exact_polygons as exact
from tests.ops.table import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)
COUNT = 12


def as_rows(points, dtype):
    return torch.view_as_real(points).flatten(1).to(dtype)


def uniform(*shape):
    return torch.rand(shape, dtype=torch.complex128)


def spin(count):
    return torch.exp(7j * torch.rand(count, 1, dtype=torch.float64))


def lattice(count, points, size=5):
    """Few places for many points: they repeat, line up, and lie on each other's edges."""
    return torch.view_as_complex(torch.randint(size, (count, points, 2)).double())


def rectangles(count):
    width, height = 5 + 50 * torch.rand(2, count, 1, dtype=torch.float64)
    return torch.tensor([0, 1, 1, 0]) * width + torch.tensor([0, 0, 1j, 1j]) * height


def filled(corners):
    """Nine points with the corners' hull: repeats, the middles of edges, and one inside."""
    middles = (corners + corners.roll(1, 1)) / 2
    points = torch.cat([corners, corners[:, :2], middles[:, :2], corners.mean(1, keepdim=True)], 1)
    return points.gather(1, torch.rand(points.shape).argsort(1))


def generate(kind, count, dtype):
    """Two lists of quadrilaterals, and point sets that stand to the second as the first does."""
    first = second = rectangles(count)
    points, turn, shift = None, spin(count), 100 * uniform(count, 1)
    if kind == "other winding":
        second = first.flip(1).roll(2, 1)
    elif kind == "slid along an edge":
        second = first + first[:, 1:2] * torch.rand(count, 1)
    elif kind == "touching":
        second = first + first[:, 1:2]
    elif kind == "nested at a corner":
        second = first * torch.rand(count, 1)
    elif kind == "nearly parallel":
        second = first * torch.exp(1j * torch.logspace(-15, -2, count, dtype=torch.float64)[:, None])
    elif kind == "nearly upright":
        second, turn = first / 2, torch.exp(1j * torch.logspace(-17, -5, count, dtype=torch.float64)[:, None])
    elif kind.endswith("lattice"):
        first, second, points = lattice(count, 4), lattice(count, 4), lattice(count, 9)
        if kind == "lattice":
            turn, shift = 1, 0
    elif kind in ("any shape", "thin", "tiny", "far", "huge"):
        first, second, points = uniform(count, 4), uniform(count, 4), uniform(count, 9)
        if kind == "thin":
            first, second, points = (1000 * p.real + 1j * p.imag for p in (first, second, points))
        turn = turn * {"tiny": 1e-3, "huge": 1e30}.get(kind, 30)
        shift = shift * {"tiny": 0.01, "far": 4e4}.get(kind, 1)
    elif kind == "round":
        points = 30 * torch.exp(7j * torch.rand(count, 9, dtype=torch.float64))
        points[:, 0] = points[:, 1] * (1 + 1e-15)
    points = filled(first) if points is None else points
    first, second, points = (as_rows(p * turn + shift, dtype) for p in (first, second, points))
    if kind == "one ulp apart":
        second, points = (p.nextafter(p + torch.randint(-1, 2, p.shape)) for p in (second, points))
    return first, second, points


KINDS = [
    *("identical", "other winding", "one ulp apart", "slid along an edge", "touching", "nested at a corner"),
    *("nearly parallel", "nearly upright", "lattice", "turned lattice", "round"),
    *("any shape", "thin", "tiny", "far", "huge"),
]


def check_against_exact_arithmetic(kind, dtype, device, count, seed):
    torch.manual_seed(seed)
    first, second, points = (rows.to(device) for rows in generate(kind, count, dtype))
    iou, iof = (ops.box_iou_quadri(first, second, mode, aligned=True) for mode in ("iou", "iof"))
    assert torch.allclose(ops.box_iou_quadri(first, second).diagonal(), iou, rtol=0, atol=1e-12)
    convex_iou = ops.convex_iou(points, second).diagonal()
    giou, gradient = ops.convex_giou(points, second)
    assert gradient.isfinite().all()
    rounding = torch.finfo(dtype).eps
    for i in range(count):
        a, b, cloud = (exact.outline(rows[i]) for rows in (first, second, points))
        size = max(max(values) - min(values) for values in zip(*a, *b, *cloud, strict=True))
        # An area is good to a few double roundings. The point where an outline crosses itself is rounded too.
        crossed = bool(exact.crossings(a) or exact.crossings(b))
        slack = size * (2e-15 * size + crossed * 2e-16 * max(abs(x) + abs(y) for x, y in a + b))

        def check(got, want, area, slack=slack):
            assert abs(got.item() - want) <= rounding + (slack / area if area else 0)

        area_a, area_b, common = exact.areas(a, b)
        check(iou[i], common and common / (area_a + area_b - common), area_a + area_b - common)
        check(iof[i], common and common / area_a, area_a)
        if common == 0 and dtype == torch.float32 and not crossed:
            assert iou[i] == 0

        area_a, area_b, common = exact.areas(exact.hull(cloud), b)
        union, enclosing = area_a + area_b - common, exact.convex_area(exact.hull(cloud + b))
        check(convex_iou[i], common and common / union, union)
        check(
            giou[i], (common and common / union) - (enclosing and 1 - union / enclosing), union or enclosing
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_overlaps_are_exact(kind, dtype, device):
    check_against_exact_arithmetic(kind, dtype, device, COUNT, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_many_overlaps_are_exact(kind, dtype, device):
    check_against_exact_arithmetic(kind, dtype, device, 150, seed=1)


@pytest.mark.parametrize("kind", KINDS)
def test_references_agree_on_every_kind(kind, device):
    first, second, points = (rows.to(device).double() for rows in generate(kind, 40, torch.float32))
    for name, rows in (("box_iou_quadri", first), ("convex_iou", points), ("convex_giou", points)):
        got, want = (getattr(module, name)(rows, second) for module in (ops, reference))
        if name == "convex_giou":  # These kinds lie on kinks, where the gradient is not unique.
            got, want = got[0], want[0]
        torch.testing.assert_close(got, want, rtol=0, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_rectangle_is_least_and_encloses_the_points(kind, device):
    points = generate(kind, 3 * COUNT, torch.float64)[2]
    for row, rectangle in zip(points, ops.min_area_polygons(points.to(device)).cpu(), strict=True):
        cloud, corners = torch.view_as_complex(row.view(9, 2)), torch.view_as_complex(rectangle.view(4, 2))
        sides = corners.roll(-1) - corners
        slack = 1e-14 * corners.abs().max() * sides.abs().max()  # the corners' rounding, as an area
        assert (
            abs(sides[0].abs() * sides[1].abs() - float(exact.least_rectangle_area(exact.outline(row))))
            <= slack
        )
        assert (sides.conj() * sides.roll(1)).real.abs().max() <= slack
        assert (sides.conj() * (cloud[:, None] - corners)).imag.max() <= slack


@pytest.mark.parametrize("kind", ["lattice", "turned lattice", "one ulp apart", "far"])
def test_points_in_polygons_is_exact(kind, device):
    _, polygons, points = generate(kind, 20, torch.float32)
    points = points.view(-1, 2)
    want = [[exact.is_inside(exact.outline(p)[0], exact.outline(q)) for q in polygons] for p in points]
    assert any(map(any, want))
    assert ops.points_in_polygons(points.to(device), polygons.to(device)).tolist() == want
    assert reference.points_in_polygons(points.double(), polygons.double()).tolist() == want


def tensor(device, *rows):
    return torch.tensor(rows, dtype=torch.float32, device=device)


@pytest.mark.parametrize(
    "a, b, iou",
    [
        ([0, 0, 4, 0, 8, 4, 4, 4], [5, 2, 6, 2, 6, 3, 5, 3], 1 / 16),
        ([0, 0, 4, 0, 4, 1, 0, 9], [3, 7, 4, 7, 4, 8, 3, 8], 0),
        ([0, 0, 100, 0, 200, 100, 100, 100], [0, 0, 100, 0, 200, 100, 100, 100], 1),
        ([0, 0, 740, 0, 740, 540, 0, 540], [0, 210, -30, 210, -37, 170, -7, 172], 0),
        ([0, 0, 4, 2, 0, 4, 2, 2], [0, 0, 4, 0, 4, 4, 0, 4], 1 / 4),  # concave
        ([0, 0, 4, 2, 0, 4, 2, 2], [0, 0, 2, 2, 0, 4, -1, 2], 0),  # fills the notch
        ([0, 0, 4, 4, 4, 0, 0, 4], [0, 0, 4, 0, 4, 4, 0, 4], 1 / 2),  # crosses itself
        ([1, 1, 2, 2, 3, 3, 0, 0], [1, 1, 2, 2, 3, 3, 0, 0], 0),  # no area
        (
            [306.88382, 1386.5116, 1008.65216, 1229.8776, 1242.4816, 2030.9269, 548.1825, 2043.9397],
            [301.47177, 1393.0005, 551.86237, 2047.0006, 1275.9951, 2047.0006, 1007.57446, 1223.0001],
            0.9578275066982816,
        ),
    ],
)
def test_known_overlaps(a, b, iou, device):
    both = tensor(device, a, b)
    assert ops.box_iou_quadri(both, both.flip(0)).diagonal().tolist() == tensor("cpu", iou, iou).tolist()


def test_known_rectangles(device):
    narrowest_is_not_least = [1, 1, 1, 5, 3, 6, 4, 2, 5, 5, 1, 1, 1, 5, 3, 6, 4, 2]
    near_repeats = [0.01035, 1023.4, 0.010242, 0.010259, 0.010291, 0.010244, 1024, 0.010249, 1024, 0.7155]
    near_repeats += [1024, 1024, 1024, 1024, 0.076025, 1024, 1021.1, 666.69]
    corners = ops.min_area_polygons(tensor(device, narrowest_is_not_least, near_repeats)).view(2, 4, 2)
    areas = corners.diff(dim=1).norm(dim=2)[:, :2].prod(1)
    assert areas.tolist() == pytest.approx([20, 1048555.0224], rel=1e-6)

    upright, line, point = [1, 2, 5, 2, 5, 4, 1, 4] + [3, 3] * 5, [0, 0, 6, 3] + [2, 1] * 7, [3, 4] * 9
    want = [[5, 2, 1, 2, 1, 4, 5, 4], [6, 3, 0, 0, 0, 0, 6, 3], [3, 4] * 4]
    torch.testing.assert_close(
        ops.min_area_polygons(tensor(device, upright, line, point)), tensor(device, *want)
    )


def test_ray_through_a_corner(device):
    polygon = tensor(device, [0, 0, 3, -1, 4, 1, 1, 2])
    points = tensor(device, [2, 0], [1, 1], [1, -1], [4, 1], [3.5, 0])
    assert ops.points_in_polygons(points, polygon).tolist() == [[1], [1], [0], [0], [0]]


SQUARE = [0, 0, 4, 0, 4, 4, 0, 4]


def test_only_the_first_point_at_a_hull_corner_has_a_gradient(device):
    points = tensor(device, [2, 1, 1, 1, 3, 1, 1, 1, 2, 2, 3, 3, 1, 3, 3, 3, 3, 1])
    giou, gradient = ops.convex_giou(points, tensor(device, SQUARE))
    assert giou.tolist() == [1 / 4]
    assert (16 * gradient).tolist() == [[0, 0, -1, -1, 1, -1, 0, 0, 0, 0, 1, 1, -1, 1, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    "corners, polygon, area",
    [
        (SQUARE, SQUARE, 16),
        ([0, 0, 4, 0, 4, 2, 0, 2], SQUARE, 16),
        ([2, 2, 4, 2, 2, 3], [0, 0, 4, 2, 0, 4, 2, 2], 4),
    ],
    ids=["identical", "shared edges", "along the cut of a concave one"],
)
def test_gradient_on_a_shared_outline_is_that_just_inside(corners, polygon, area, device):
    points, polygon = tensor(device, (corners * 3)[:18]).double(), tensor(device, polygon).double()
    inside = points.view(9, 2).lerp(points.view(9, 2).mean(0), 1e-9).view(1, 18)
    gradient = ops.convex_giou(points, polygon)[1]
    assert gradient.abs().max() > 0.5 / area
    torch.testing.assert_close(gradient, reference.convex_giou(inside, polygon)[1], rtol=0, atol=1e-7)


def test_giou_without_area_is_finite(device):
    points = tensor(device, [1, 1] * 9, [1, 1] * 9, [0, 0, 2, 2] + [1, 1] * 7)
    polygons = tensor(device, [1, 1] * 4, [0, 0, 4, 0, 4, 0, 0, 0], SQUARE)
    giou, gradient = ops.convex_giou(points, polygons)
    assert giou.tolist() == [0, -1, 0] and not gradient.any()


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e300])
def test_a_bad_row_meets_nothing_and_changes_no_other(value, device):
    sets, polygons = pointsets(20, 5).to(device).double(), quads(20, 5).to(device).double()
    calls = [
        lambda rows: ops.convex_iou(rows, polygons),
        lambda rows: ops.convex_giou(rows, polygons)[0],
        lambda rows: ops.convex_giou(rows, polygons)[1],
        lambda rows: ops.min_area_polygons(rows),
        lambda rows: ops.box_iou_quadri(rows[:, :8], polygons),
        lambda rows: ops.box_iou_quadri(polygons, rows[:, :8], aligned=True),
        lambda rows: ops.points_in_polygons(rows[:, 4:6], polygons),
        lambda rows: ops.points_in_polygons(polygons.view(-1, 2), rows[:, :8]).T,
    ]
    bad = sets.clone()
    bad[3, 5] = value
    for call in calls:
        want = call(sets)
        want[3] = 0
        assert torch.equal(call(bad), want)
    kept = ops.nms_quadri(bad[:, :8], torch.arange(20.0, device=device), 0.0)[1]
    assert 3 in kept and len(kept) < 10


@pytest.mark.parametrize("kind", ["lattice", "turned lattice", "far"])
@pytest.mark.parametrize("threshold", [0.0, 0.25, 0.5])
def test_nms_is_greedy_on_the_overlaps(kind, threshold, device):
    dets = torch.cat(generate(kind, 100, torch.float32)[:2]).to(device)
    clash, want = (ops.box_iou_quadri(dets, dets) > threshold).tolist(), []
    for i in range(len(dets)):
        if not any(clash[j][i] for j in want):
            want.append(i)
    assert ops.nms_quadri(dets, torch.ones(len(dets), device=device), threshold)[1].tolist() == want
