"""Each family's stock config takes the same first step on a GPU as on the CPU."""

import pytest
import torch

from . import detector
from .families import FAMILIES, assert_trains_and_predicts, shipped

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

MIXED_PRECISION = sorted((shipped("mmrotate") / "configs").glob("*/*_amp-*.py"))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_step_on_cuda(family, monkeypatch):
    if family == "convnext":
        pytest.importorskip("mmcls")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    results = []
    for device in ("cuda", "cpu"):
        cfg = detector.load_config(FAMILIES[family])
        cfg.optim_wrapper.type = "OptimWrapper"
        results.append(detector.exercise(cfg, device))
    assert_trains_and_predicts(results[0])
    # Scores that tie to rounding give other proposals, and so other samples.
    assert results[0]["losses"] == pytest.approx(results[1]["losses"], rel=0.02, abs=0.02)


@pytest.mark.parametrize("path", MIXED_PRECISION, ids=lambda path: path.stem)
def test_float16_on_cuda(path):
    cfg = detector.load_config(path)
    cfg.optim_wrapper.loss_scale = 1.0  # The usual first scale overflows, by design.
    assert_trains_and_predicts(detector.exercise(cfg, "cuda"))
