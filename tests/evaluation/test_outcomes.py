import json

import numpy as np
import pytest

from mmrot_ops.errors import InputError
from mmrot_ops.evaluation import plots
from mmrot_ops.evaluation.average_precision import Boxes
from mmrot_ops.evaluation.outcomes import confusion_matrix
from mmrot_ops.evaluation.scores import check_free


def boxes(*rows):
    """Each row is the x of a centre, a class, a score or whether it is ignored, and an image."""
    x, labels, values, images = np.reshape(rows, (-1, 4)).T
    shapes = np.float32([[centre, 0, 10, 20, 0.3] for centre in x]).reshape(-1, 5)
    return Boxes(shapes, labels.astype(int), values, images.astype(int))


def test_a_wrong_class_counts_once_and_only_in_its_own_image():
    objects = boxes((0, 0, 0, 0), (50, 0, 0, 0), (100, 1, 0, 0))
    found = boxes((0, 1, 0.9, 0), (0, 1, 0.8, 0), (50, 1, 0.9, 1), (100, 1, 0.2, 0))
    assert confusion_matrix(found, objects, 2).tolist() == [[0, 1, 1], [0, 0, 1], [0, 2, 0]]
    assert confusion_matrix(boxes(), objects, 2)[:, 2].tolist() == [2, 1, 0]
    assert confusion_matrix(found, boxes(), 2)[2].tolist() == [0, 3, 0]


def test_the_legend_covers_no_curve():
    curves = [(f"0.5 $class^{i}$", np.array([0, 1]), np.array([1, 0])) for i in range(37)]
    figure = plots.precision_recall("AP", {"IoU 0.5": curves, "IoU 0.75": curves})
    figure.draw_without_rendering()
    legend = figure.axes[2].get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 < figure.axes[0].get_window_extent().y0


def test_another_tools_confusion_matrix_is_not_replaced(tmp_path):
    (tmp_path / "scores.json").write_text(json.dumps(dict(protocol="area", AP50=1, classes={})))
    check_free(tmp_path)
    (tmp_path / "confusion_matrix.png").touch()
    with pytest.raises(InputError, match="would be overwritten"):
        check_free(tmp_path)
