"""The benchmark's bookkeeping. Nothing here asserts a time."""

import operator
import os
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.benchmark import agreement, command, contender, inputs, main, meters, report
from mmrot_ops.benchmark.catalogue import WORKLOADS
from mmrot_ops.benchmark.interpreter import Interpreter
from mmrot_ops.benchmark.race import Entry, Race, Result, Rival
from mmrot_ops.benchmark.workload import Peer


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
    """Time the named workloads, with changes to `iou-small`. Return the exit status and the page."""
    monkeypatch.setattr(command, "Interpreter", Here)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def run(*names, **changes):
        monkeypatch.setitem(WORKLOADS, "iou-small", replace(WORKLOADS["iou-small"], **changes))
        status = main(["--only", *names, "--rounds", "1", "--threads", "1", "--out", str(tmp_path)])
        return status, (tmp_path / "speed.md").read_text()

    return run


def cells(text, name):
    row = next(line for line in text.splitlines() if f"(`{name}`)" in line)
    return dict(zip(report.heading("cpu"), (cell.strip() for cell in row.split("|")[1:-1]), strict=True))


def test_a_run_rewrites_its_section_alone_and_names_the_absent_peer(run_here, tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("before\n<!-- begin cpu: written by the benchmark -->\nstale\n<!-- end cpu -->\nafter\n")
    status, text = run_here("conv-small", "iou-small")
    assert status == 0
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert text.index("`conv-small`") < text.index("`iou-small`") and "| torchvision |" in text
    assert "Left out: mmcv (no compiled mmcv" in text


def test_the_bridge_is_timed_in_each_precision_and_layout(run_here, monkeypatch):
    import mmcv.ops

    seen, pool = set(), mmcv.ops.roi_align_rotated

    def spy(features, *arguments):
        seen.add((features.dtype, features.is_contiguous(), torch.is_autocast_enabled("cpu")))
        return pool(features, *arguments)

    monkeypatch.setattr(mmcv.ops, "roi_align_rotated", spy)
    status, text = run_here("*roi-rotated-small")
    assert status == 0
    assert seen == {(torch.float32, True, False), (torch.float16, True, True), (torch.float32, False, False)}
    for prefix in ("", "amp-", "nhwc-"):
        row = cells(text, f"{prefix}roi-rotated-small")
        assert row["peer"] == "mmcv (absent)" and float(row["bridge, ms"]) > 0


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
    status, text = run_here("iou-small", peers=[wrong])
    assert status == 1 and "Failed: wrong on `iou-small` (results disagree" in text
    assert "disagrees" in cells(text, "iou-small")["peer, ms"] and "×**" not in text


def refuse(*arguments):
    raise ValueError("no such format")


def test_a_peers_error_costs_its_own_figure_alone(run_here):
    status, text = run_here(
        "iou-small", peers=[Peer("old", lambda: refuse), Peer("new", lambda: ops.box_iou_rotated)]
    )
    assert status == 0 and "Failed: old on `iou-small` (ValueError('no such format'))" in text
    assert cells(text, "iou-small")["peer, ms"] == "**failed**" and text.count("×**") == 1


def test_our_own_error_fails_the_run_but_does_not_end_it(run_here):
    status, text = run_here("iou-small", "giou-loss-small", ours=lambda: refuse)
    assert status == 1 and cells(text, "iou-small")["ours, ms"] == "**failed**"
    assert float(cells(text, "giou-loss-small")["ours, ms"]) > 0


def test_an_interrupted_run_leaves_its_rows(run_here, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here("giou-loss-small", "iou-small", make=interrupt)
    assert float(cells((tmp_path / "speed.md").read_text(), "giou-loss-small")["ours, ms"]) > 0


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


def test_ratios_and_verdicts(tmp_path):
    def result(name, seconds, peer_seconds=None):
        ours = Entry("ours", "ours", 1, seconds, extra_bytes=60_000_000)
        rivals = [
            Rival(peer, Entry("mmcv", peer.name, 1, peer_seconds), Entry("bridge", peer.name, 1, 0.02))
            for peer in WORKLOADS[name].peers
        ]
        return Result(WORKLOADS[name], ours, ours, ours, 0, rivals)

    results = [
        result("nms-rotated-x10", 0.01, 4),
        result("nms-rotated-x100", 0.12),
        result("assigner", 1, 0.35),
    ]
    text = report.tables(results, "cpu")
    assert "**400×** | 20.0 | **200×** | 500×: **missed**" in text
    assert "12.0× `nms-rotated-x10`, at most 15×: met" in text
    assert "(timed on 1/200) | ≈ 70,000 |  | **≈ 70.0×** | ≈ 4,000 | **17.5×** | 50×: met; " in text
    assert "under 50 MB: **missed**" in text
    assert report.chart(results, "cpu", "a machine", tmp_path / "chart.svg")
    assert "400×" in (tmp_path / "chart.svg").read_text()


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
    rows = [
        line.split(" | ") for line in (tmp_path / "speed.md").read_text().splitlines() if "S2A-Net" in line
    ]
    assert [row[1:3] for row in rows] == [["training step", "absent"], ["prediction", "absent"]]
    assert all(0 < float(row[-1].strip("% |")) < 100 for row in rows)
