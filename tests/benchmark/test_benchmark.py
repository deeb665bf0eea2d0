"""The benchmark's bookkeeping. Nothing here asserts a time."""

import operator
import os
import shutil
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.benchmark import agreement, command, contender, inputs, main, meters, report
from mmrot_ops.benchmark.catalogue import WORKLOADS, from_sample
from mmrot_ops.benchmark.interpreter import Interpreter
from mmrot_ops.benchmark.race import Entry, Race, Result, Rival
from mmrot_ops.benchmark.workload import Peer
from mmrot_ops.ops.samples import SAMPLES

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def same_threads_after():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def test_every_public_op_is_timed():
    assert {workload.ours().func.__name__ for workload in WORKLOADS.values()} == set(ops.__all__)


class Here:
    """Stands in for an interpreter, so that the contenders see a test's own workloads."""

    def __init__(self, *python_and_path):
        pass

    def call(self, function, *arguments, timeout=None):
        try:
            return function(*arguments)
        except ImportError:
            raise
        except Exception as error:
            raise RuntimeError(repr(error)) from error

    def close(self):
        pass


@pytest.fixture
def run_here(tmp_path, monkeypatch):
    """Time the named workloads, with changes to `iou-small`. Return the exit status and the rows."""
    monkeypatch.setattr(command, "Interpreter", Here)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def run(*names, **changes):
        monkeypatch.setitem(WORKLOADS, "iou-small", replace(WORKLOADS["iou-small"], **changes))
        status = main(["--only", *names, "--rounds", "1", "--threads", "1", "--out", str(tmp_path)])
        return status, report.read(tmp_path / "speed.csv")

    return run


def cells(rows, name):
    return next(row for row in rows if row["workload"] == name)


def test_a_run_replaces_its_own_rows_and_section_alone_and_names_the_absent_peer(run_here, tmp_path):
    page, docs = tmp_path / "speed.md", report.read(ROOT / "docs/speed.csv")
    page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
    shutil.copy(ROOT / "docs/speed.csv", tmp_path)
    status, rows = run_here("iou-small")
    text = page.read_text()
    assert status == 0
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert [r for r in rows if r["workload"] != "iou-small"] == [
        r for r in docs if r["workload"] != "iou-small"
    ]
    mmcv, torchvision = (row for row in rows if row["workload"] == "iou-small")
    assert "mmcv is absent: no compiled mmcv" in mmcv["note"] and not mmcv["speed_up"]
    assert float(torchvision["speed_up"]) > 0


def test_the_published_tables_are_those_of_the_csv(tmp_path):
    for name in ("docs/speed.csv", "docs/speed.md", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    assert main(["--rewrite", "--out", str(tmp_path), "--readme", str(tmp_path / "README.md")]) == 0
    assert (tmp_path / "speed.md").read_bytes() == (ROOT / "docs/speed.md").read_bytes()
    assert (tmp_path / "README.md").read_bytes() == (ROOT / "README.md").read_bytes()
    assert {*report.ON_THE_PAGE, *report.IN_README} <= {
        r["workload"] for r in report.read(tmp_path / "speed.csv")
    }


def test_a_csv_of_another_kind_is_left_alone(tmp_path, capsys):
    (tmp_path / "speed.csv").write_text("car,mph\n")
    with pytest.raises(SystemExit):
        main(["--out", str(tmp_path)])
    assert "does not have the benchmark's columns" in capsys.readouterr().err
    assert (tmp_path / "speed.csv").read_text() == "car,mph\n"


def test_an_ops_own_sample_makes_a_workload(run_here, monkeypatch):
    sample = replace(SAMPLES["pyramid_roi_align"], large=dict(deformable=True))
    monkeypatch.setitem(SAMPLES, "pyramid_roi_align", sample)
    workload = from_sample(sample)
    monkeypatch.setitem(WORKLOADS, workload.name, workload)
    status, (row,) = run_here(workload.name)
    assert status == 0 and row["peer"] == "plain torch" and float(row["speed_up"]) > 0
    assert row["title"] == "pyramid_roi_align, deformable=True, forward and backward"


def test_the_bridge_is_timed_in_each_precision_and_layout(run_here, monkeypatch):
    import mmcv.ops

    seen, pool = set(), mmcv.ops.roi_align_rotated

    def spy(features, *arguments):
        seen.add((features.dtype, features.is_contiguous(), torch.is_autocast_enabled("cpu")))
        return pool(features, *arguments)

    monkeypatch.setattr(mmcv.ops, "roi_align_rotated", spy)
    status, rows = run_here("*roi-rotated-small")
    assert status == 0
    assert seen == {(torch.float32, True, False), (torch.float16, True, True), (torch.float32, False, False)}
    for prefix in ("", "amp-", "nhwc-"):
        row = cells(rows, f"{prefix}roi-rotated-small")
        assert "mmcv is absent" in row["note"] and float(row["bridge_ms"]) > 0


def test_results_are_compared_without_tf32_and_timed_as_torch_is_set(run_here, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    seen = []

    def spy(*boxes):
        seen.append(torch.backends.cudnn.allow_tf32)
        return ops.box_iou_rotated(*boxes)

    run_here("iou-small", ours=lambda: spy, peers=[])
    assert not seen[0] and len(seen) > 2 and all(seen[1:])


def test_a_peer_that_disagrees_gets_no_ratio_and_fails_the_run(run_here):
    wrong = Peer("wrong", lambda: lambda *boxes: ops.box_iou_rotated(*boxes).T)
    status, (row,) = run_here("iou-small", peers=[wrong])
    assert status == 1 and row["note"].startswith("wrong failed: results disagree")
    assert row["peer_ms"] and not row["speed_up"]


def refuse(*arguments):
    raise ValueError("no such format")


def test_a_peers_error_costs_its_own_figure_alone(run_here):
    status, (old, new) = run_here(
        "iou-small", peers=[Peer("old", lambda: refuse), Peer("new", lambda: ops.box_iou_rotated)]
    )
    assert status == 0 and old["note"] == "old failed: ValueError('no such format')"
    assert not old["peer_ms"] and not old["speed_up"] and float(new["speed_up"]) > 0


def test_our_own_error_fails_the_run_but_does_not_end_it(run_here):
    status, rows = run_here("iou-small", "giou-loss-small", ours=lambda: refuse)
    assert status == 1 and cells(rows, "iou-small")["note"].startswith("ours failed")
    assert float(cells(rows, "giou-loss-small")["ours_ms"]) > 0


def test_an_interrupted_run_leaves_its_rows(run_here, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here("giou-loss-small", "iou-small", make=interrupt)
    assert float(cells(report.read(tmp_path / "speed.csv"), "giou-loss-small")["ours_ms"]) > 0


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--only", "nothing"], "no workload matches 'nothing'"),
        (["--peer", "absent/python"], "--peer must name"),
    ],
)
def test_bad_options_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_a_wrong_overlap_is_excused_only_in_the_peer():
    boxes = inputs.pile(20), inputs.pile(20)
    right = ops.box_iou_rotated(*boxes)
    wrong = right.clone()
    wrong[3, 4] += 0.01
    check = agreement.overlaps("box_iou_rotated")
    assert check(boxes, [right], [wrong]) == 1
    with pytest.raises(agreement.Disagreement, match="the definition"):
        check(boxes, [wrong], [right])


def test_a_wrongly_dropped_box_is_excused_only_in_the_peer():
    arguments = inputs.clusters(200), inputs.scores(200), 0.1
    right = ops.nms_rotated(*arguments)
    wrong = [result[:-1] for result in right]
    check = agreement.survivors("box_iou_rotated")
    assert check(arguments, right, wrong) == 1
    with pytest.raises(agreement.Disagreement, match="the definition"):
        check(arguments, wrong, right)


def test_nan_agrees_with_nothing():
    with pytest.raises(agreement.Disagreement):
        agreement.equal((), [torch.ones(3)], [torch.tensor([1, torch.nan, 1])])


@pytest.mark.parametrize(
    "rivals, expected",
    [
        (["slow", "quick", "yardstick", "wrong"], "| quick, 4,000 ms | **400×** | 200× |"),
        (["sliced", "late"], "| sliced, ≈50,000 ms | **≈5,000×** | 12.5× |"),
        (["late"], "| late, >60,000 ms | **>6,000×** | >3,000× |"),
        (["yardstick", "wrong"], "|  |  |  |"),
    ],
)
def test_the_summary_compares_with_the_fastest_peer_that_gives_our_results(rivals, expected):
    def rival(name, seconds, failure=None, **options):
        return Rival(
            Entry("mmcv", name, 1, seconds, failure=failure), Entry("bridge", name, 1, 0.02), **options
        )

    field = [
        rival("slow", 9),
        rival("quick", 4),
        rival("yardstick", 1, same_work=False),
        rival("wrong", 2, agreement.Disagreement("no")),
        rival("sliced", 0.25, step=200),
        rival("late", None, TimeoutError("no answer")),
    ]
    result = Result(
        "op", "An op", Entry("ours", "ours", 1, 0.01), rivals=[r for r in field if r.entry.key in rivals]
    )
    text = report.summary(report.rows(result, "cpu", "a machine", patience=60), ["op"])
    assert text.endswith(f"| An op | 10.0 ms {expected}\n\na machine.")


def test_peak_memory_sees_a_block_that_was_freed():
    peak = meters.watch_memory("cpu")
    if peak is None:
        pytest.skip("this system does not report it")
    torch.ones(25_000_000).sum()
    assert 95e6 < peak() < 120e6


def test_the_interpreter_survives_errors_and_gives_up_on_a_stall():
    with closing(Interpreter(sys.executable)) as other:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            other.call(operator.truediv, 1, 0)
        other.call(print, "a peer's chatter")
        assert other.call(operator.add, torch.ones(2), 1).tolist() == [2, 2]
        with pytest.raises(TimeoutError):
            other.call(time.sleep, 60, timeout=0.1)


@pytest.mark.slow
def test_a_crash_is_a_failure_after_which_the_interpreter_starts_again():
    with closing(Interpreter(sys.executable)) as other:
        race, crashed, later = Race("cpu", 1, 1, 120, {"a": other}), Entry("a", "x", 1), Entry("a", "ours", 1)
        assert race.attempt(crashed, os._exit, 9) is None and "ended with status 9" in crashed.reason
        assert race.enter(later, contender.enter_ours, "iou-small", WORKLOADS["iou-small"].make())


@pytest.mark.slow
def test_whole_steps(tmp_path):
    small = ["--size", "128", "--objects", "5", "--rounds", "1", "--threads", "1"]
    assert main(["--steps", "--only", "s2anet", *small, "--out", str(tmp_path)]) == 0
    rows = report.read(tmp_path / "speed.csv")
    assert [(row["workload"], row["peer_ms"]) for row in rows] == [
        ("s2anet-training", ""),
        ("s2anet-prediction", ""),
    ]
    assert all(float(row["bridge_ms"]) > 0 and 0 < float(row["note"].partition("%")[0]) < 100 for row in rows)


def test_a_workload_keeps_the_seeds_of_its_sample():
    workload = WORKLOADS["training-targets"]
    arguments, op = workload.make(), workload.ours()
    assert torch.equal(op(*arguments).indices, op(*arguments).indices)
