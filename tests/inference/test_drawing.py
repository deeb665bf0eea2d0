import numpy as np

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


def test_nothing_is_drawn_for_nothing():
    assert np.array_equal(drawing.draw(WATER, boats([]), 1000), WATER)
