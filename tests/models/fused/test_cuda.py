"""On a GPU, the fused heads give the CPU's results, and training never makes the host wait."""

import copy

import pytest
import torch

from tests.models.fused.test_prediction import FUSED, assert_same_detections, detections
from tests.models.fused.training import DETECTORS, config, differences, image, pyramid, step, trainees
from tests.support.detectors import feature_maps, heads_only, stock_and_fused

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

each_detector = pytest.mark.parametrize("name", [*DETECTORS, "rotated_rtmdet"])


@pytest.fixture(autouse=True)
def no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def on_gpu(*groups):
    return [[copy.deepcopy(part).cuda() for part in group] for group in groups]


@each_detector
def test_losses_and_gradients_on_cuda(name):
    """In float64, because the last bit of a float32 box can switch a ReLU behind it."""
    model, samples = trainees(config(name))[1].double(), [image(6), image(0), image(3, shape=(50, 120))]
    maps = [level.double() for level in pyramid(model, 3)]
    (twin,), *batch = on_gpu([model], maps, samples)
    actual = {key: value.cpu() for key, value in step(twin, *batch).items()}
    assert not differences(actual, step(model, maps, samples))


@each_detector
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_on_cuda(name, dtype):
    _, model = trainees(config(name))
    (model,), *batch = on_gpu([model], pyramid(model, 2), [image(5), image(3)])
    with torch.autocast("cuda", dtype):
        mixed = step(model, *batch)
    assert all(value.isfinite().all() for value in mixed.values())
    torch.testing.assert_close(mixed["loss"].float(), step(model, *batch)["loss"], rtol=0.05, atol=0)


@each_detector
def test_a_step_never_waits_for_cuda(name):
    _, model = trainees(config(name, num=32))
    (model,), maps, first, second = on_gpu(
        [model], pyramid(model, 2), [image(1), image(1)], [image(5), image(0)]
    )
    step(model, maps, first)  # fills the caches
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(model, maps, second)["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss > 0


@pytest.mark.parametrize("family, options", FUSED)
def test_detections_on_cuda(family, options):
    _, model = stock_and_fused(heads_only(family, options))
    maps = feature_maps(model)
    (twin,), placed = on_gpu([model], maps)
    found = [image.cpu() for image in detections(twin, tuple(placed))]
    assert_same_detections(found, detections(model, maps))
