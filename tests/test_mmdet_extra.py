"""The `mmdet` extra: its own mmcv-lite and mmdet, and no mmrotate. pip fetches the two."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.commands import ROOT
from tests.zoo.families import FAMILIES, assert_trains_and_predicts, run_configs, shipped

pytestmark = pytest.mark.slow

EXTRA = re.search(r"^mmdet = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
PINS = dict(re.findall(r'"([\w-]+)==([^"]+)"', EXTRA))
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
BUILD_OUR_TYPES = """
import mmrot_ops.models
from mmdet.registry import MODELS
print(type(MODELS.build(dict(type="mmrot_ops.FusedGIoULoss"))).__name__)
MODELS.build(dict(type="mmrot_ops.AlignRefineHead"))
"""


def packages_of(folder):
    return Path(sysconfig.get_path("purelib", vars={"base": folder}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An environment that links to all else of this one's, so that torch is not installed again."""
    folder = tmp_path_factory.mktemp("mmdet_extra")
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", packages_of(folder), *map("==".join, PINS.items())], check=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("mmcv", "mmdet", "mmrotate", "mmcls", "__pycache__")):
            (packages_of(folder) / entry.name).symlink_to(entry)
    return folder


def run_in(folder, *arguments):
    command = [folder / "bin/python", *arguments]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)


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
