"""Each stack of docs/install.md, built from its lines there: doctor, the bridge's tests, and detectors."""

import functools
import re
import shutil

import pytest

from tests.stacks.install import TITLES, install
from tests.support.commands import ROOT, TINY
from tests.zoo.families import FAMILIES, assert_trains_and_predicts, run_configs

# What tests/bridge checks of the pinned releases alone: that they have every fault.
PINNED = ["finds_its_fault_in_the_releases", "the_faults_show"]
# mmcv has no CPU kernel for these, or no bfloat16 one.
GPU_ONLY = {"cfa", "csl", "dpool", "mdpool", "redet", "rotated_atss", "rotated_fcos", "rotated_rtmdet"}
GPU_ONLY |= {family for family in FAMILIES if family.endswith("reppoints")}
NOT_INSTALLED = {"onedl": {"convnext", "redet"}}  # mmcls, e2cnn


@functools.cache
def stack_named(name):
    if name == "compiled" and not shutil.which("micromamba"):
        pytest.skip("conda-forge's mmcv needs micromamba")
    return install(name)


def run_tests(stack, *arguments, but=()):
    choice = ["-k", f"not ({' or '.join(but)})"] if but else []
    report = stack.output(
        "-m", "pytest", "-q", "--tb=short", "--show-capture=no", "-W", "ignore", *choice, *arguments
    )
    print(report.splitlines()[-1])


def assert_families_run(stack, families):
    def in_the_stack(path):
        package, config = re.search(r"(\w+)/(\.mim/.*)", str(path)).groups()
        return next(p / package / config for p in (*stack.path, stack.packages) if (p / package).exists())

    configs = {name: in_the_stack(FAMILIES[name]) for name in sorted(families)}
    results = run_configs(configs, python=[stack.python], env=stack.environment)
    assert {name: result["error"] for name, result in results.items() if "error" in result} == {}
    for result in results.values():
        assert_trains_and_predicts(result)
    print(f"{len(results)} families")


def test_every_stack_of_the_page_is_tested():
    section = (ROOT / "docs/install.md").read_text().partition("## Other stacks")[2].partition("\n## ")[0]
    assert re.findall("^### (.*)", section, re.MULTILINE) == list(TITLES.values())


@pytest.mark.parametrize("name", TITLES)
def test_doctor_finds_no_problem(name):
    report = stack_named(name).output("-m", "mmrot_ops.cli", "doctor")
    assert "both import hooks are active" in report and "untested" not in report
    if name == "compiled":
        assert "supplied by mmcv" in report and "mmcv's own box_iou_rotated" in report
        assert not re.search("^cured +mmcv:", report, re.MULTILINE)
    else:
        assert "supplied by mmrot_ops" in report and "8 of 8 known answers" in report


@pytest.mark.parametrize("name", ["onedl", "mmdet33"])
def test_the_bridges_tests_pass(name):
    run_tests(stack_named(name), "tests/bridge", but=PINNED)


def test_the_bridges_tests_pass_on_the_wrappers_of_mmcv_2_2():
    run_tests(stack_named("mmdet33").but_with("mmcv-lite==2.2.0"), "tests/bridge", but=PINNED)


def test_the_bridges_tests_pass_beside_a_compiled_mmcv():
    """Those that need neither our `_ext` nor a kernel that mmcv lacks on a CPU."""
    ours = ["sees_an_ext", "op_that_we_lack", "do_not_round_rois"]
    ours += ["sasm", "reppoints", "giou_gradient", "rotated_iou_loss"]
    files = ["tests/bridge/test_hooks.py", "tests/bridge/test_cures.py"]
    run_tests(stack_named("compiled"), *files, but=PINNED + ours)


def test_the_bridges_tests_pass_on_mmrotate0():
    run_tests(stack_named("mmrotate0"), "tests/bridge", "--ignore=tests/bridge/test_cures.py")


@pytest.mark.parametrize("file", ["test_cures.py", "test_configs.py"])
def test_mmrotate0s_own_tests_pass(file):
    run_tests(stack_named("mmrotate0"), f"tests/stacks/mmrotate0/{file}")


@pytest.mark.parametrize("name", ["onedl", "mmdet33", "compiled"])
def test_each_family_trains_and_predicts(name):
    left_out = NOT_INSTALLED.get(name, {"convnext"}) | (GPU_ONLY if name == "compiled" else set())
    assert_families_run(stack_named(name), FAMILIES.keys() - left_out)


def test_mmdet_3_1_trains_and_predicts_on_the_compiled_mmcv():
    stack = stack_named("compiled").but_with("mmdet==3.1.0")
    assert_families_run(stack, ["mask_rcnn", "oriented_rcnn", "s2anet"])


@pytest.mark.parametrize("name", ["onedl", "mmdet33", "compiled"])
def test_our_commands_train_and_predict(name, data, tmp_path):
    command = functools.partial(stack_named(name).output, "-m", "mmrot_ops.cli", cwd=tmp_path)
    command("train", TINY, "--data", data, "--fuse", "--work-dir", "run")
    command("predict", "run/epoch_1.pth", data / "val/images", "--out", "found", "--score-thr", "0")
    assert any(file.stat().st_size for file in tmp_path.glob("found/**/Task1_*.txt"))


def test_our_commands_get_the_bridge_where_no_pth_file_is_read(data, tmp_path):
    """`-S` skips them all, as Python does in a `--target` folder. A spawned worker starts afresh."""
    stack = stack_named("mmdet33")
    bare = type(stack)(stack.folder, (stack.packages, stack.folder / "lent"))
    command = functools.partial(bare.output, "-S", "-m", "mmrot_ops.cli", cwd=tmp_path)
    options = ["train_dataloader.num_workers=1", "env_cfg.mp_cfg.mp_start_method=spawn"]
    command("train", TINY, "--data", data, "--work-dir", "run", "--cfg-options", *options)
    assert (tmp_path / "run/epoch_1.pth").exists()
