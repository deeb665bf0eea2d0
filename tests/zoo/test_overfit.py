"""Every family of mmrotate learns where objects are and how they lie. `make test-zoo` runs this."""

import itertools

import pytest
import torch
from mmrotate.models.task_modules import CSLCoder

from .families import FAMILIES, shipped
from .overfit import LEAST_IOU, LENGTH, SCENES, iou, overfit, turned_at_random

STOCK = shipped("mmrotate") / "configs"
CONFIGS = {family: path for family, path in FAMILIES.items() if STOCK in path.parents}
# The tiny and s sizes start from boxes with no size, and weigh each loss by its IoU. Among so few objects,
# some then never get a gradient. The m and l sizes have the same head, and start from boxes of two strides.
CONFIGS["rotated_rtmdet"] = STOCK / "rotated_rtmdet/rotated_rtmdet_l-3x-dota.py"
# H2RBox trains on upright labels, and infers angles from turned views. Any angle fits the label of an object
# that it knows by heart, so it gets new angles at each step. It is judged like the others.
TRAINING_SCENES = {"h2rbox": turned_at_random}


@pytest.fixture(autouse=True)
def one_thread():
    """So that a run does not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def best_iou(capsys):
    def train(family):
        best, steps = overfit(CONFIGS[family], TRAINING_SCENES.get(family))
        with capsys.disabled():
            print(f"\n{family}: IoU {best:.2f} in {steps} steps ", end="")
        return best

    return train


@pytest.mark.parametrize("family", CONFIGS)
def test_a_family_finds_each_object_at_its_angle(family, best_iou):
    assert best_iou(family) >= LEAST_IOU


def test_no_upright_box_reaches_the_bar():
    centre, _ = place = SCENES[0][2]
    sizes = itertools.product(range(1, LENGTH + 1), repeat=2)
    assert 0.3 < max(iou(place, [*centre, *size, 0]) for size in sizes) < 0.5 < LEAST_IOU


def test_csl_fails_without_its_cure(monkeypatch, best_iou):
    monkeypatch.setattr(CSLCoder, "encode", CSLCoder.encode.__wrapped__)
    assert best_iou("csl") < LEAST_IOU
