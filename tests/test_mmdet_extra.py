"""The `mmdet` extra, in an environment of its own."""

import re

import pytest

from tests.support.commands import ROOT
from tests.support.environments import ENVIRONMENT, PINS, mmdet_environment, packages_of, run_in
from tests.zoo.families import FAMILIES, assert_trains_and_predicts, run_configs, shipped

pytestmark = pytest.mark.slow

BUILD_OUR_TYPES = """
import mmrot_ops.models
from mmdet.registry import MODELS
print(type(MODELS.build(dict(type="mmrot_ops.FusedGIoULoss"))).__name__)
MODELS.build(dict(type="mmrot_ops.AlignRefineHead"))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mmdet_environment(tmp_path_factory.mktemp("mmdet_extra"))


def test_doctor_finds_the_pinned_versions_and_no_problem(folder):
    done = run_in(folder, "-m", "mmrot_ops.cli", "doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(PINS) == 2 and all(version in done.stdout for version in PINS.values())
    assert "supplied by mmrot_ops" in done.stdout and "untested" not in done.stdout


def test_stock_configs_and_ours_train_and_predict(folder):
    stock = packages_of(folder) / "mmdet/.mim"
    configs = {name: stock / FAMILIES[name].relative_to(shipped("mmdet")) for name in ("mask_rcnn", "dcnv2")}
    configs["ours"] = ROOT / "configs/faster_rcnn/faster-rcnn_r50_fpn_dpool_giou_1x_coco.py"
    for result in run_configs(configs, python=[folder / "bin/python"], env=ENVIRONMENT).values():
        assert_trains_and_predicts(result)


def test_our_types_build_and_the_one_that_needs_mmrotate_says_so(folder):
    done = run_in(folder, "-c", BUILD_OUR_TYPES)
    assert "FusedGIoULoss" in done.stdout, done.stderr
    assert re.search(r"AlignRefineHead cannot be built.*\[mmrotate\]", done.stderr, re.DOTALL)


def test_a_rotated_config_names_the_extra_that_it_needs(folder):
    done = run_in(folder, "-m", "mmrot_ops.cli", "train", "demo")
    assert done.returncode == 1 and "[mmrotate]" in done.stderr and "Traceback" not in done.stderr
