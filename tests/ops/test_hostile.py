"""No argument crashes or hangs an op: the outcome is the defined value, or an error that names the cause."""

import inspect
import math
import re

import pytest
import torch

from tests.ops import hostile
from tests.ops.table import EMULATED
from tests.ops.test_table import ROWS, RecordOurOps, over_rows
from tests.support.compare import assert_same, evaluate, exact, map_tensors

# For each op, the arguments that hold one box to a row, and the axis of the output along which they lie.
BOXES = {
    "box_giou": {"boxes1": 0},
    "box_iou_quadri": {"bboxes1": 0, "bboxes2": 1},
    "box_iou_rotated": {"boxes1": 0, "boxes2": 0},
    "convex_giou": {"pointsets": 0, "polygons": 0},
    "convex_iou": {"pointsets": 0, "polygons": 1},
    "deform_roi_pool": {"rois": 0},
    "min_area_polygons": {"pointsets": 0},
    "points_in_polygons": {"points": 0, "polygons": 1},
    "pyramid_roi_align": {"rois": 0},
    "riroi_align_rotated": {"rois": 0},
    "roi_align": {"rois": 0},
    "roi_align_rotated": {"rois": 0},
}
SUPPRESSED = {"nms": "boxes", "nms_rotated": "dets", "nms_quadri": "dets"}
COORDINATES = re.compile(r"b?box.*|dets|rois|points.*|polygons|priors|pred|target|offset")


def small_cases(row):
    def size(case):
        return sum(t.numel() for t in row.arguments(case).values() if isinstance(t, torch.Tensor))

    return [case for index, case in enumerate(row.cases) if index == 0 or size(case) < 2000]


def coordinates(arguments):
    floats = [n for n, v in arguments.items() if isinstance(v, torch.Tensor) and v.is_floating_point()]
    return [name for name in floats if COORDINATES.fullmatch(name)]


def poison_boxes(name, boxes, rng, values):
    """A RoI keeps its batch index, whose faults are an error."""
    if name != "rois":
        return hostile.poison(boxes, rng, values)
    return torch.cat([boxes[:, :1], hostile.poison(boxes[:, 1:], rng, values)], 1)


@over_rows(lambda row: coordinates(row.arguments()) and not row.passes_nan)
def test_nan_and_infinity_give_the_defined_values_and_gradients(row, device):
    for rng in list(hostile.rounds(row.name))[::3]:
        arguments = row.arguments(device=device, dtype=torch.float64)
        name = rng.choice(coordinates(arguments))
        arguments[name] = poison_boxes(name, arguments[name], rng, hostile.NOT_FINITE)
        results = evaluate(row.op, row, arguments), exact(row, arguments)
        if row.selects:
            results = [result[1:] for result in results]
        assert_same(*results, 1e-9)


@over_rows(lambda row: coordinates(row.arguments()) and not (row.selects or row.passes_nan))
def test_wild_coordinates_give_no_nan(row, device):
    for rng in hostile.rounds(row.name):
        arguments = row.arguments(device=device)
        for name in rng.choices(coordinates(arguments), k=2):
            arguments[name] = poison_boxes(name, arguments[name], rng, hostile.WILD)
        assert not any(result.isnan().any() for result in evaluate(row.op, row, arguments))


@over_rows(lambda row: row.name in BOXES)
def test_one_bad_box_changes_no_other_result(row, device):
    clean = evaluate(row.op, row, row.arguments(device=device))[0]
    for rng in hostile.rounds(row.name):
        arguments = row.arguments(device=device)
        name, axis = rng.choice(list(BOXES[row.name].items()))
        boxes = arguments[name]
        bad = rng.randrange(len(boxes))
        boxes[bad] = poison_boxes(name, boxes[bad : bad + 1], rng, hostile.NOT_FINITE + hostile.WILD)
        others = torch.tensor([i for i in range(len(boxes)) if i != bad], device=device)
        result = evaluate(row.op, row, arguments)[0]
        assert torch.equal(result.index_select(axis, others), clean.index_select(axis, others))


@over_rows(lambda row: row.name in SUPPRESSED)
def test_a_box_that_is_not_finite_suppresses_nothing(row, device):
    name = SUPPRESSED[row.name]
    for rng in hostile.rounds(row.name):
        arguments = row.arguments(device=device)
        expected = row.op(**arguments)[1].tolist()
        bad = hostile.poison(rng.choice(arguments[name])[None], rng, hostile.NOT_FINITE)
        scores = arguments["scores"]
        arguments[name] = torch.cat([arguments[name], bad])
        arguments["scores"] = torch.cat([scores, scores.new_tensor([rng.choice([9.0, math.nan])])])
        assert row.op(**arguments)[1].tolist() == [len(scores), *expected]


@over_rows()
def test_spoiled_arguments_work_or_are_named(row, device):
    cases, parameters = small_cases(row), inspect.signature(row.op).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    # riroi_align_rotated keeps mmcv's names for output_size and sampling_ratio.
    named = re.compile("|".join([*parameters, "output_size", "sampling_ratio"]))
    for rng in hostile.rounds(row.name):
        arguments = hostile.spoil(defaults | row.arguments(rng.choice(cases), device), rng)
        try:
            hostile.run_with_backward(row.op, arguments, row.differentiable)
        except (TypeError, ValueError, RuntimeError) as error:
            assert named.search(str(error)), error


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_direct_calls_of_the_kernels_are_memory_safe(row):
    """These skip the Python checks, so the kernel must refuse. The sanitizer build sees the rest."""
    with RecordOurOps() as record:
        expected = evaluate(row.op, row, row.arguments())
    for op, (args, kwargs) in record.calls.items():
        for rng in hostile.rounds(op.name()):
            spoiled = hostile.spoil(map_tensors(list(args), torch.Tensor.detach), rng)
            try:
                op(*spoiled, **kwargs)
            except (IndexError, ZeroDivisionError) as error:
                # An op that is put together in Python may trip over a shape before its kernels see it.
                assert hostile.raised_in(error).parent.match("mmrot_ops/ops"), error
            except RuntimeError as error:
                hostile.assert_allowed(error, RuntimeError)
    assert_same(evaluate(row.op, row, row.arguments()), expected, 1e-5 if EMULATED else 0)
