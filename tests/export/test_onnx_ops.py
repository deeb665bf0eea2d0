"""The ops in ONNX Runtime, on other values and other numbers of boxes than were traced."""

import math

import onnx
import onnxruntime
import pytest
import torch
from torch.utils._pytree import tree_leaves

from mmrot_ops import ops
from mmrot_ops.ops import samples
from tests.ops.test_table import ROWS
from tests.ops.tracing import Call, dynamic_shapes, resized, tensors_of
from tests.support.compare import assert_same

BY_NAME = {row.name: row for row in ROWS}
QUICK = [
    ("roi_align_rotated", "adaptive"),
    ("nms_rotated", "labels anticlockwise"),
]
MORE = [
    ("box_iou_rotated", "wide"),
    ("sigmoid_focal_loss", "mean"),
    ("roi_align", "adaptive max"),
    ("deform_roi_pool", "horizontal"),
    ("modulated_deform_conv2d", "everything"),
    ("box_iou_rotated", "giou"),
    ("nms", "options"),
]
TRAINING_ONLY = [row.name for row in ROWS if not row.onnx]
MORE += [(r.name, None) for r in ROWS if r.onnx and r.compiles and r.name not in dict(QUICK + MORE)]


def domains(graph):
    found = {node.domain for node in graph.node}
    return found.union(*(domains(a.g) for node in graph.node for a in node.attribute if a.HasField("g")))


def joined(calls):
    return [torch.cat([tensor.flatten() for tensor in result]) for result in zip(*calls, strict=True)]


def runtime(program):
    model = program.model_proto
    onnx.checker.check_model(model, full_check=True)
    assert domains(model.graph) == {""} and not model.functions
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(tensors):
        feed = {i.name: t.numpy() for i, t in zip(session.get_inputs(), tree_leaves(tensors), strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, feed)]

    return run


@pytest.mark.parametrize(
    "name, case", [*QUICK, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in MORE)]
)
def test_any_number_of_boxes(name, case):
    row = BY_NAME[name]
    arguments = row.arguments(case)
    module = Call(row.op, arguments).eval()
    shapes = dynamic_shapes(row, arguments)
    run = runtime(
        torch.onnx.export(module, (resized(row, arguments, 7), {}), dynamic_shapes=shapes, dynamo=True)
    )
    calls = [resized(row, arguments, count) for count in (300, 1, 0)]
    actual, expected = [run(call) for call in calls], [tree_leaves(module(call)) for call in calls]
    assert [[t.shape for t in call] for call in actual] == [[t.shape for t in call] for call in expected]
    # Alone, the overlap of one pair may be a sliver, while its rounding goes by the size of the boxes.
    assert_same(joined(actual), joined(expected), 2e-5)


@pytest.mark.parametrize("name", TRAINING_ONLY)
def test_ops_for_training_are_refused(name):
    arguments = BY_NAME[name].arguments()
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{name}.* has no ONNX form"):
        torch.onnx.export(Call(BY_NAME[name].op, arguments).eval(), (tensors_of(arguments), {}), dynamo=True)


class Scene(torch.nn.Module):
    def forward(self, features, rois, scores):
        found = rois[:, 1:]
        pooled = ops.roi_align_rotated(features, rois, 2, sampling_ratio=2)
        return pooled, ops.box_iou_rotated(found, found), ops.nms_rotated(found, scores, 0.1)[1]


@pytest.mark.slow
def test_a_saved_program_with_a_dynamic_map_and_bad_values():
    def scene(count, height, width):
        return torch.randn(2, 3, height, width), samples.rois(count, True), torch.rand(count)

    torch.manual_seed(0)
    any_size = torch.export.Dim.DYNAMIC
    shapes = ({2: any_size, 3: any_size}, {0: any_size}, {0: any_size})
    program = torch.export.export(Scene().eval(), scene(9, 20, 30), dynamic_shapes=shapes)
    assert "torch.ops.mmrot_ops.nms_rotated" in str(program.graph)
    run = runtime(torch.onnx.export(program, dynamo=True))
    features, rois, scores = scene(256, 41, 37)
    for row, value in enumerate([math.nan, math.inf, -math.inf, 0, -5] * 5):
        rois[row, 1 + row // 5] = value
    scores[30:33] = torch.tensor([math.inf, math.nan, -math.inf])
    assert_same(run([features, rois, scores]), Scene()(features, rois, scores), 2e-5)
