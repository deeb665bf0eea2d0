from dataclasses import replace

import numpy as np
import pytest

from mmrot_ops.evaluation import plots
from mmrot_ops.inference import drawing
from mmrot_ops.inference.detections import Detections

WATER = np.full((400, 600, 3), 90, np.uint8)


def boats(centres):
    boxes = np.array([[x, y, 14, 40, 0.2] for x, y in centres], float).reshape(-1, 5)
    return Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int), ["boat"])


def test_no_caption_or_legend_hides_a_box_of_a_crowd():
    centres = [(x, y) for x in range(20, 300, 18) for y in range(30, 300, 44)]
    picture = drawing.draw(WATER, boats([*centres, (450, 200)]), 1000)
    assert all((picture[y - 12 : y + 12, x - 1 : x + 2] == 90).all() for x, y in centres)
    assert (picture[166:174, 435:465] != 90).any(axis=2).mean() > 0.9  # The one apart has its caption.
    assert (picture[0, -1] == 32).all() and (picture[0, 0] == 90).all()


def test_each_outcome_has_its_colour():
    picture = drawing.draw_outcomes(WATER, *(boats([(x, 200)]) for x in (100, 300, 500)), 1000)
    for x, colour in zip((100, 300, 500), (drawing.HIT, drawing.MISS, drawing.FALSE_ALARM), strict=True):
        assert (picture[160:240, x - 20 : x + 20] == colour).all(axis=2).any()


@pytest.mark.filterwarnings("error")  # matplotlib warns of each character that its fonts lack.
@pytest.mark.parametrize("names", [("车辆", "船舶"), ("항공", "선박"), ("Дом", "Лес"), ("$a$", "$\\b")])
def test_a_class_is_written_in_its_own_script(names):
    first, second = (drawing.draw(WATER, replace(boats([(300, 200)]), classes=[name]), 999) for name in names)
    assert not np.array_equal(first, second)
    plots.confusion(np.eye(3, dtype=int), names).draw_without_rendering()
    figure = plots.precision_recall("AP", {"": [(name, np.ones(1), np.ones(1)) for name in names]})
    figure.draw_without_rendering()
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 1], [1, 1]]  # One detection gives a line.


def test_a_legend_that_would_hide_the_image_goes_below_it():
    found = replace(
        boats([(9, 9)] * 40), labels=np.arange(40), classes=[f"Cargo Ship {i}" for i in range(40)]
    )
    picture = drawing.draw(WATER, found, 1000)
    assert np.array_equal(picture[60:400], WATER[60:])
    _, areas = np.unique(picture[400:].reshape(-1, 3), axis=0, return_counts=True)
    assert (areas == 100).sum() >= 40  # a square of its own colour for each class


def test_nothing_is_drawn_for_nothing():
    assert np.array_equal(drawing.draw(WATER, boats([]), 1000), WATER)
