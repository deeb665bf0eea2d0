from pathlib import Path

import pytest

from ..zoo import detector
from ..zoo.families import assert_trains_and_predicts

CONFIGS = Path(__file__).parents[2] / "configs"
# Each config, and the types of ours that its model must contain.
EXPECTED = {
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota": {"PyramidRoIExtractor", "RoIAlignRotated"},
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_dpool_1x_dota": {"PyramidRoIExtractor", "DeformRoIPoolPack"},
    "r3det/r3det-oc_r50_fpn_1x_dota": {"AlignRefineHead", "FeatureRefineModule", "RotatedFeatureAlign"},
    "s2anet/s2anet-le135_r50_fpn_1x_dota": {"AlignRefineHead", "OrientedAlignConv"},
    "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_giou_1x_dota": {"RotatedGIoULoss"},
    "faster_rcnn/faster-rcnn_r50_fpn_dpool_giou_1x_coco": {
        "PyramidRoIExtractor",
        "DeformRoIPoolPack",
        "FusedGIoULoss",
    },
}


def test_every_full_size_config_is_listed():
    found = {str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.glob("[a-z]*/*.py")}
    assert found == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_trains_and_predicts_on_our_types(name, monkeypatch):
    built = []
    build = detector.build
    monkeypatch.setattr(detector, "build", lambda cfg: built.append(build(cfg)) or built[0])
    assert_trains_and_predicts(detector.exercise(detector.load_config(CONFIGS / f"{name}.py")))
    parts = list(built[0].modules())
    assert {
        type(part).__name__ for part in parts if type(part).__module__.startswith("mmrot_ops")
    } == EXPECTED[name]
    assigners = {type(part.assigner).__name__ for part in parts if hasattr(part, "assigner")}
    assert assigners == {"FusedMaxIoUAssigner"}
