"""Stock configs and scripts, run by interpreters that import nothing of ours."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from mmengine import DefaultScope

from . import detector
from .families import FAMILIES, assert_trains_and_predicts, run_configs, shipped

STOCK = shipped("mmrotate") / "configs"
QUICK = ["oriented_rcnn", "rotated_rtmdet", "sasm_reppoints"]
MIXED_PRECISION = {
    path.stem: path for path in sorted(STOCK.glob("*/*_amp-*.py")) if path not in FAMILIES.values()
}
THE_REST = {family: path for family, path in FAMILIES.items() if family not in QUICK} | MIXED_PRECISION
BROKEN_BASE = STOCK / "gwd/rotated-retinanet-rbox-le135_r50_fpn_gwd_1x_dota.py"
WRITTEN_FOR_MMROTATE_0 = STOCK / "s2anet/s2anet-le135_r50_fpn_3x_hrsc.py"


@pytest.fixture(scope="module")
def quick_results():
    return run_configs({family: FAMILIES[family] for family in QUICK})


@pytest.fixture(scope="module")
def other_results():
    return run_configs(THE_REST)


def test_every_mmrotate_family_is_listed():
    assert {folder.name for folder in STOCK.glob("[a-z]*/")} <= set(FAMILIES)


@pytest.mark.parametrize("family", QUICK)
def test_a_few_families_train_and_predict(family, quick_results):
    assert_trains_and_predicts(quick_results[family])


@pytest.mark.slow
@pytest.mark.parametrize("name", THE_REST)
def test_the_others_train_and_predict(name, other_results):
    assert_trains_and_predicts(other_results[name])


@pytest.fixture(scope="module")
def built_models():
    """The model settings that have been built. Many configs differ only in data or schedule."""
    return []


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    sorted(set(STOCK.glob("[a-z]*/*.py")) - {BROKEN_BASE, WRITTEN_FOR_MMROTATE_0}),
    ids=lambda p: p.stem,
)
def test_every_mmrotate_config_builds(path, built_models, monkeypatch):
    # Drawing the weights is most of the time that a build takes.
    for initialiser in ("kaiming_uniform_", "kaiming_normal_"):
        monkeypatch.setattr(torch.nn.init, initialiser, lambda tensor, *args, **kwargs: tensor)
    cfg = detector.load_config(path)
    if cfg.model not in built_models:
        settings = cfg.model.to_dict()
        with DefaultScope.overwrite_default_scope("mmrotate"):
            assert any(parameter.requires_grad for parameter in detector.build(cfg).parameters())
        built_models.append(settings)


def test_the_two_configs_left_out_are_broken_upstream():
    with pytest.raises(FileNotFoundError):
        detector.load_config(BROKEN_BASE)
    with DefaultScope.overwrite_default_scope("mmrotate"), pytest.raises(KeyError, match="S2ANet is not in"):
        detector.build(detector.load_config(WRITTEN_FOR_MMROTATE_0))


@pytest.mark.slow
def test_mmrotates_own_script_trains_and_scores(tmp_path):
    data = tmp_path / "data/split_ss_dota/trainval"
    for folder in ("images", "annfiles"):
        (data / folder).mkdir(parents=True)
    for index, objects in enumerate(detector.OBJECTS):
        cv2.imwrite(str(data / f"images/{index}.png"), np.zeros((detector.SIDE, detector.SIDE, 3), np.uint8))
        rows = [" ".join(map(str, cv2.boxPoints(box).ravel())) + " plane 0\n" for box in objects]
        (data / f"annfiles/{index}.txt").write_text("".join(rows))
    options = [
        "model.backbone.init_cfg=None",
        "train_cfg.max_epochs=1",
        # Spawned workers unpickle the dataset in a new interpreter, where only the .pth line can help.
        "env_cfg.mp_cfg.mp_start_method=spawn",
    ]
    for split, workers in [("train", 1), ("val", 0)]:
        options += [
            f"{split}_dataloader.dataset.pipeline.{3 if split == 'train' else 1}.scale=(128,128)",
            f"{split}_dataloader.num_workers={workers}",
            f"{split}_dataloader.persistent_workers=False",
        ]
    script = shipped("mmrotate") / "tools/train.py"
    command = [
        sys.executable,
        script,
        FAMILIES["oriented_rcnn"],
        "--work-dir",
        "run",
        "--cfg-options",
        *options,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "dota/mAP" in done.stdout
    assert (tmp_path / "run/epoch_1.pth").exists()
