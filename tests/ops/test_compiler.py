"""Every op under torch.compile and torch.export, with a changing number of boxes."""

import io

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.ops.test_table import ROWS
from tests.ops.tracing import Call, counted, dynamic_shapes, resized
from tests.support.compare import assert_same, evaluate

pytestmark = pytest.mark.usefixtures("fresh_compiler")
over_rows = pytest.mark.parametrize("row", [row for row in ROWS if row.compiles], ids=lambda row: row.name)


def check_one_graph(row, case, backend):
    arguments = row.arguments(case)
    module = Call(row.op, arguments)
    compiled = torch.compile(module, fullgraph=True, backend=backend)

    def run(**tensors):
        for name in counted(row, arguments):
            torch._dynamo.mark_dynamic(tensors[name], 0)
        return compiled(tensors)

    for count, stance in ((13, "default"), (23, "fail_on_recompile"), (3, "fail_on_recompile")):
        tensors = resized(row, arguments, count)
        with torch.compiler.set_stance(stance):
            actual = evaluate(run, row, tensors)
        assert_same(actual, evaluate(lambda **tensors: module(tensors), row, tensors), 1e-6)


@over_rows
def test_one_graph_serves_every_number_of_boxes(row):
    check_one_graph(row, None, "aot_eager")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, case, backend",
    [
        ("pyramid_roi_align", "deformable", "inductor"),
        ("nms", "options", "inductor"),
        ("pyramid_roi_align", "max", "aot_eager"),
        ("box_iou_rotated", "wide", "aot_eager"),
        ("sigmoid_focal_loss", "mean", "aot_eager"),
    ],
)
def test_other_paths(name, case, backend):
    check_one_graph(next(row for row in ROWS if row.name == name), case, backend)


@over_rows
def test_export_save_and_load(row):
    arguments, file = row.arguments(), io.BytesIO()
    module = Call(row.op, arguments)
    example = (resized(row, arguments, 13),)
    torch.export.save(
        torch.export.export(module, example, dynamic_shapes=dynamic_shapes(row, arguments)), file
    )
    file.seek(0)
    loaded, tensors = torch.export.load(file).module(), resized(row, arguments, 23)
    assert_same(tree_leaves(loaded(tensors)), tree_leaves(module(tensors)), 0)
