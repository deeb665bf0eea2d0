"""The two import hooks, in interpreters that import nothing of ours themselves."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import mmrot_ops


def run(code, path=None, *options, **variables):
    environment = {**os.environ, **variables}
    if path:
        environment["PYTHONPATH"] = os.pathsep.join([str(path), environment.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, *options, "-c", textwrap.dedent(code)],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_package(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_start_up_imports_only_the_hooks():
    modules = "import sys; print(*sys.modules)"
    loaded = set(run(modules).split())
    assert {name for name in loaded if name.startswith("mm")} == {"mmrot_ops", "mmrot_ops.bridge"}
    assert "torch" not in loaded


def test_other_packages_load_no_cure():
    code = """
        import collections, json, sys
        print("mmrot_ops.bridge.cures" in sys.modules, hasattr(collections, "Sequence"))
    """
    assert run(code) == "False False"


@pytest.mark.parametrize(("switch", "hooks"), [("0", "0"), ("1", "2")])
def test_the_switch_and_a_second_install(switch, hooks):
    code = """
        import sys, mmrot_ops.bridge
        mmrot_ops.bridge.install()
        print(sum(finder.__module__ == "mmrot_ops.bridge" for finder in sys.meta_path))
    """
    assert run(code, MMROT_OPS_BRIDGE=switch) == hooks


def test_another_ext_wins_and_its_mmcv_is_not_cured(tmp_path):
    files = {
        "mmcv/__init__.py": "",
        "mmcv/version.py": "__version__ = '2.0.1'",
        "mmcv/_ext.py": "owner = 'mmcv'",
        "mmcv/ops/diff_iou_rotated.py": "diff_iou_rotated_2d = 'untouched'",
    }
    code = """
        import mmcv._ext, mmcv.ops.diff_iou_rotated as iou
        print(mmcv._ext.owner, iou.diff_iou_rotated_2d)
    """
    assert run(code, make_package(tmp_path, files)) == "mmcv untouched"


@pytest.mark.parametrize("version", ["0.3.4", "1.0.0rc1", "9.9"])
@pytest.mark.parametrize(("pool", "cured"), [("get_context('spawn').Pool(4)", True), ("None", False)])
def test_a_cure_follows_the_fault_and_not_the_version(tmp_path, version, pool, cured):
    files = {
        "mmrotate/__init__.py": "",
        "mmrotate/version.py": f"__version__ = {version!r}",
        "mmrotate/evaluation/functional/mean_ap.py": f"get_context = None\nscore = lambda: {pool}",
    }
    code = """
        import mmrotate.evaluation.functional.mean_ap as module
        print(module.get_context is not None, type(module.__loader__).__name__)
    """
    assert run(code, make_package(tmp_path, files)) == f"{cured} SourceFileLoader"


def test_an_unknown_mmcv_gets_the_exact_iou_and_imports_without_what_other_cures_replace(tmp_path):
    files = {
        "mmcv/__init__.py": "",
        "mmcv/version.py": "__version__ = '9.9'",
        "mmcv/ops/diff_iou_rotated.py": "diff_iou_rotated_2d = None",
        "mmcv/ops/nms.py": "",
    }
    code = """
        import mmcv.ops.nms, mmcv.ops.diff_iou_rotated as iou, mmrot_ops.ops
        print(iou.diff_iou_rotated_2d is mmrot_ops.ops.diff_iou_rotated_2d)
    """
    assert run(code, make_package(tmp_path, files)) == "True"


def test_without_the_pth_file_an_import_of_ours_installs_the_bridge(tmp_path):
    files = {
        "mmcv/__init__.py": "",
        "mmengine/__init__.py": "",
        "mmengine/config/config.py": "class Config:\n    fromfile = staticmethod(print)",
    }
    code = """
        from mmengine.config.config import Config
        import importlib.util
        print(importlib.util.find_spec("mmcv._ext"), Config.fromfile is print)
        import mmrot_ops.cli
        print(mmrot_ops.bridge.supplies_ext(), Config.fromfile is print)
    """
    path = os.pathsep.join([str(make_package(tmp_path, files)), str(Path(mmrot_ops.__file__).parents[1])])
    assert run(code, path, "-S").split() == ["None", "True", "True", "False"]


def test_openmmlab_sees_an_ext():
    from mmcv.utils import collect_env

    assert collect_env()["MMCV Compiler"].startswith("mmrot_ops ")
    utils = pytest.importorskip("mmengine.utils.dl_utils", reason="mmcv 1 has no mmengine")
    assert utils.mmcv_full_available()


def test_an_op_that_we_lack_is_refused_by_name_when_called():
    import torch
    from mmcv.ops import roi_pool

    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.roi_pool_forward .* compiled mmcv"):
        roi_pool(torch.zeros(1, 1, 4, 4), torch.zeros(1, 5), 2)


def checking(needed, oldest, ceiling):
    return f"""
import {needed}
from mmengine.utils import digit_version
{needed}_minimum_version = '{oldest}'
{needed}_maximum_version = '{ceiling}'
assert '{oldest}' <= {needed}.__version__ < '{ceiling}'
"""


@pytest.mark.parametrize(
    ("mmcv", "mmdet", "mmdet_asks", "mmrotate", "result"),
    [
        ("2.2.0", "3.3.0", ("2.0.0", "2.2.0"), "1.0.0rc1", "imported"),
        ("2.2.0", "3.1.0", ("2.1.0", "2.1.1"), "1.0.0rc1", "imported"),
        ("2.2.1", "3.3.0", ("2.0.0", "2.2.0"), "1.0.0rc1", "refused"),
        ("2.2.0", "3.0.0", ("2.0.0", "2.1.0"), "1.0.0rc1", "refused"),
        ("2.2.0", "3.3.0", ("2.3.0", "2.4.0"), "1.0.0rc1", "refused"),
        ("2.2.0", "3.3.0", ("2.0.0", "2.2.0"), "1.0.0rc0", "refused"),
    ],
)
def test_only_tested_ceilings_are_lifted(tmp_path, mmcv, mmdet, mmdet_asks, mmrotate, result):
    own = "from .version import __version__"
    files = {
        "mmengine/__init__.py": "",
        "mmengine/utils.py": "digit_version = str",
        "mmcv/__init__.py": f"__version__ = {mmcv!r}",
        "mmdet/__init__.py": own + checking("mmcv", *mmdet_asks),
        "mmdet/version.py": f"__version__ = {mmdet!r}",
        "mmrotate/__init__.py": own
        + checking("mmcv", "2.0.0", "2.1.1")
        + checking("mmdet", "3.0.0", "3.2.0"),
        "mmrotate/version.py": f"__version__ = {mmrotate!r}",
    }
    code = """
        try:
            import mmrotate, mmdet
            print("imported", mmdet.__version__)
        except AssertionError:
            print("refused")
        import mmcv
        print(mmcv.__version__)
    """
    numbers = [mmdet, mmcv] if result == "imported" else [mmcv]
    assert run(code, make_package(tmp_path, files)).split() == [result, *numbers]


@pytest.mark.parametrize("spellings", ["'--local_rank'", "'--local-rank'", "'--local_rank', '--local-rank'"])
def test_a_script_gets_its_rank_from_the_launcher_however_it_spells_it(tmp_path, spellings):
    script = f"""
        import argparse, mmengine.dist.utils
        parser = argparse.ArgumentParser()
        parser.add_argument({spellings})
        parser.add_argument("config")
        print(*vars(parser.parse_args()).values())
    """
    files = {"mmengine/__init__.py": "", "mmengine/dist/utils.py": "init_dist = None"}
    make_package(tmp_path, files | {"train.py": textwrap.dedent(script)})
    command = [sys.executable, tmp_path / "train.py", "--local-rank=3", "a.py"]
    assert subprocess.check_output(command, text=True).split() == ["3", "a.py"]
