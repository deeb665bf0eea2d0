"""The benchmark's bookkeeping. Nothing here asserts a time."""

import operator
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.benchmark import agreement, command, inputs, main, meters, report
from mmrot_ops.benchmark.catalogue import WORKLOADS
from mmrot_ops.benchmark.interpreter import Interpreter
from mmrot_ops.benchmark.race import PeerResult, Result
from mmrot_ops.benchmark.workload import Peer


@pytest.fixture(autouse=True)
def same_threads_after():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def test_every_public_op_is_timed():
    assert {workload.ours().func.__name__ for workload in WORKLOADS.values()} == set(ops.__all__)


def test_a_run_rewrites_its_section_alone_and_names_the_absent_peer(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("before\n<!-- begin cpu: written by the benchmark -->\nstale\n<!-- end cpu -->\nafter\n")
    assert main(["--only", "iou-small", "conv-small", "--rounds", "1", "--out", str(tmp_path)]) == 0
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert "`iou-small`" in text and "`conv-small`" in text and "| torchvision |" in text
    assert "Left out: mmcv (no compiled mmcv" in text


def test_a_peer_that_disagrees_gets_no_ratio_and_fails_the_run(tmp_path, monkeypatch):
    wrong = Peer("wrong", lambda: lambda *boxes: ops.box_iou_rotated(*boxes).T)
    monkeypatch.setitem(command.WORKLOADS, "iou-small", replace(WORKLOADS["iou-small"], peers=[wrong]))
    assert main(["--only", "iou-small", "--rounds", "1", "--out", str(tmp_path)]) == 1
    text = (tmp_path / "speed.md").read_text()
    assert "Failed: wrong on `iou-small` (results disagree" in text and "×**" not in text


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
        peers = [PeerResult(peer, peer_seconds) for peer in WORKLOADS[name].peers]
        return Result(WORKLOADS[name], seconds, seconds, seconds, 60_000_000, 0, peers)

    results = [
        result("nms-rotated-x10", 0.01, 4),
        result("nms-rotated-x100", 0.12),
        result("assigner", 1, 70),
    ]
    text = report.tables(results, "cpu")
    assert "**400×** | 500×: **missed**" in text
    assert "12.0× `nms-rotated-x10`, at most 15×: met" in text
    assert "(timed on 1/200) | ≈ 70,000 |  | **≈ 70.0×** | 50×: met; under 50 MB: **missed**" in text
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
def test_whole_steps(tmp_path):
    small = ["--size", "128", "--objects", "5", "--rounds", "1"]
    assert main(["--steps", "--only", "s2anet", *small, "--out", str(tmp_path)]) == 0
    rows = [
        line.split(" | ") for line in (tmp_path / "speed.md").read_text().splitlines() if "S2A-Net" in line
    ]
    assert [row[1:3] for row in rows] == [["training step", "absent"], ["prediction", "absent"]]
    assert all(0 < float(row[-1].strip("% |")) < 100 for row in rows)
