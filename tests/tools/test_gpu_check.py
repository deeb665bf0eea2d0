"""The GPU check's scheduling and verdicts, on stages that take no time."""

import importlib
import sys
import zipfile

import pytest

from tests.libraries import ROOT


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    module = importlib.import_module("gpu_check")
    monkeypatch.setattr(module, "LOGS", tmp_path / "logs")
    module.LOGS.mkdir()
    return module


@pytest.fixture
def run(check, tmp_path):
    """Run stages of (name, turn, deadline, shell code, ...). Return the verdict, and each one's row."""

    def run(*rows, seconds=60):
        stages = [
            check.Stage(*row[:3], ["sh", "-c", f"cd '{tmp_path}'; {row[3]}"], {}, *row[4:]) for row in rows
        ]
        passed = check.run_all(stages, seconds, True, "title", tmp_path)
        table = [
            line.strip("| ").split(" | ") for line in (tmp_path / "report.md").read_text().splitlines()[4:]
        ]
        return passed, {name: (outcome, gist) for name, outcome, _, gist in table}

    return run


def test_a_stall_or_a_failure_leaves_the_later_stages_their_time(run, tmp_path):
    passed, rows = run(
        ("stalls", 1, 0.01, "echo begun; sleep 600"),
        ("fails", 1, 0.5, "echo broken; exit 1"),
        ("late", 2, 0.01, "echo never"),
        ("last", 2, 1, "grep -c -e stalls -e fails report.md"),
        seconds=100,
    )
    assert not passed
    assert rows == {
        "stalls": ("out of time", "begun"),
        "fails": ("failed", "broken"),
        "late": ("not run", "no time was left"),
        "last": ("passed", "2"),
    }
    assert zipfile.ZipFile(tmp_path / "logs.zip").read("fails.log") == b"broken\n"


def test_only_the_peers_build_does_without_ours(run):
    passed, rows = run(
        ("build", 0, 1, "until test -e started; do sleep 0.05; done; echo error; exit 1"),
        ("build-mmcv", 1, 1, "touch started; echo built"),
        ("table", 1, 1, "echo never"),
    )
    assert not passed
    assert [rows[name][0] for name in ("build", "build-mmcv", "table")] == ["failed", "passed", "not run"]


@pytest.mark.parametrize(
    "log, expected",
    [
        ("AP50: 0.5 AP50: 0.9800 AP75: 0.1", ("passed", "AP50 0.9800")),
        ("AP50: 0.99 AP50: 0.9600", ("failed", "AP50 0.9600")),
        ("loss: nan", ("failed", "it logged no AP50")),
    ],
)
def test_a_training_is_judged_by_its_last_score(run, log, expected):
    assert run(("demo", 1, 1, f"echo {log}", 0.97)) == (expected[0] == "passed", {"demo": expected})


def test_the_gpus_timings_name_workloads_that_exist(check, tmp_path, capsys):
    from mmrot_ops.benchmark import main

    (stage,) = [stage for stage in check.plan("cuda", tmp_path, None) if stage.name == "ops"]
    assert stage.command[:4] == [sys.executable, "-m", "mmrot_ops.cli", "benchmark"]
    assert main([*map(str, stage.command[4:]), "--list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names[0] == "roi-rotated-backward" and len(set(names)) == len(names)
    assert {"amp-roi-pyramid", "nhwc-conv-deformable", "convex-iou"} <= set(names)
