import numpy as np
import pytest

from mmrot_ops.inference.averaging import View, average_views

QUARTER = np.pi / 2


def view(*rows, columns=5):
    """Each row is a box, a score and a label."""
    table = np.array(rows, float).reshape(-1, columns + 2)
    return View(table[:, :-2], table[:, -2], table[:, -1].astype(np.int64))


def averaged(*views, version="le90"):
    return np.column_stack(average_views(views, version))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 0, 20, 10], [4, 0, 24, 10], [1, 0, 21, 10]),
        ([10, 10, 20, 8, 0.1], [14, 10, 24, 8, 0.3], [11, 10, 21, 8, 0.15]),
        ([10, 10, 20, 8, QUARTER - 0.01], [10, 10, 20, 8, 0.07 - QUARTER], [10, 10, 20, 8, 0.01 - QUARTER]),
        ([10, 10, 12, 10, 0], [10, 10, 14, 12, -QUARTER], [10, 10, 12, 11, 0]),
        ([0, 0, 20, 0, 20, 8, 0, 8], [24, 8, 4, 8, 4, 0, 24, 0], [1, 0, 21, 0, 21, 8, 1, 8]),
        ([0, 0, 20, 0, 20, 8, 0, 8], [24, 0, 4, 0, 4, 8, 24, 8], [1, 0, 21, 0, 21, 8, 1, 8]),
    ],
    ids=["horizontal", "rotated", "at the range's end", "nearly square", "another corner", "the other way"],
)
def test_boxes_are_averaged_by_their_scores(first, second, expected):
    views = [view([*box, score, 2], columns=len(box)) for box, score in ((first, 0.9), (second, 0.3))]
    np.testing.assert_allclose(averaged(*views), [[*expected, 0.6, 2]], atol=1e-12)


def test_neighbours_and_classes_stay_apart_and_a_view_votes_once():
    left, right = [10, 10, 20, 10, 0], [27, 10, 20, 10, 0]
    first = view([*left, 0.9, 0], [*right, 0.6, 0], [13, 10, 20, 10, 0, 0.5, 0])
    second = view([*left, 0.8, 1], [*right, 0.6, 0])
    np.testing.assert_allclose(
        averaged(first, second), [[*right, 0.6, 0], [*left, 0.45, 0], [*left, 0.4, 1]], atol=1e-12
    )


def test_a_box_with_no_area_or_no_score_stays_as_it_is():
    rows = [[10, 10, 20, 10, 0, 0.5, 0], [90, 10, 5, 0, 0, 0.25, 0], [50, 10, 20, 10, 0, 0, 0]]
    np.testing.assert_allclose(averaged(view(*rows)), rows, atol=1e-12)


@pytest.mark.parametrize("columns", [4, 5, 8])
def test_nothing_found(columns):
    assert averaged(view(columns=columns), view(columns=columns)).shape == (0, columns + 2)


def test_the_result_is_in_the_models_angle_range():
    found = averaged(view([10, 10, 20, 8, -1.2, 1, 0]), version="le135")
    np.testing.assert_allclose(found, [[10, 10, 20, 8, np.pi - 1.2, 1, 0]])
