from mmrot_ops import ops, reference
from tests.support.commands import run, run_python

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["mmengine", "mmcv", "mmdet", "mmrotate", "cv2", "numpy"]))
from mmrot_ops.cli import main
print("exit codes", main(["doctor"]), main(["train", "demo"]))
"""


def test_doctor_checks_every_op(capsys):
    assert run("doctor") == 0
    report = capsys.readouterr().out
    assert f"{len(ops.__all__)} of {len(ops.__all__)} ops match" in report
    assert "supplied by mmrot_ops" in report and "imports Sequence from collections" in report


def test_doctor_notices_a_wrong_result(capsys, monkeypatch):
    right = reference.roi_align
    monkeypatch.setattr(reference, "roi_align", lambda **arguments: right(**arguments, aligned=False))
    assert run("doctor") == 1
    assert "roi_align: Tensor-likes are not close" in capsys.readouterr().out


def test_doctor_says_the_cure_for_a_broken_installation(tmp_path):
    done = run_python(
        "-m", "mmrot_ops.cli", "doctor", MMROT_OPS_BRIDGE="0", MMROT_OPS_LIBRARY_DIR=str(tmp_path)
    )
    assert done.returncode == 1
    assert "Unset MMROT_OPS_BRIDGE" in done.stdout and "no compiled library" in done.stdout


def test_the_base_install_has_doctor_and_names_the_extra():
    done = run_python("-c", WITHOUT_EXTRAS)
    assert "exit codes 0 1" in done.stdout and "mmrot_ops[mmrotate]" in done.stderr


def test_doctor_asks_mmcv_ops_and_names_an_untested_release(capsys, monkeypatch):
    monkeypatch.setattr("mmcv.__version__", "9.9")
    monkeypatch.setattr("mmcv.ops.diff_iou_rotated_2d", lambda first, second: first[..., 0] * 0 + 1)
    assert run("doctor") == 1
    report = capsys.readouterr().out
    assert "untested      mmcv 9.9" in report and report.count("untested") == 1
    assert "7 of 8 known answers are right on cpu" in report
    assert "diff_iou_rotated_2d: Tensor-likes are not close" in report.partition("PROBLEM")[2]

    monkeypatch.setattr("mmrot_ops.bridge.supplies_ext", lambda: False)
    assert run("doctor") == 0
    assert "mmcv's own diff_iou_rotated_2d" in capsys.readouterr().out
