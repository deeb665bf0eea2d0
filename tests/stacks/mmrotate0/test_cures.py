"""Each fault of the 0.3.4 stack. No GPU is used: a stand-in and gloo show the faults that GPU runs meet."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from mmcv.parallel import DataContainer, MMDistributedDataParallel, scatter
from mmcv.runner import auto_fp16, wrap_fp16_model
from mmdet.core import IoUBalancedNegSampler, MlvlPointGenerator
from mmrotate.core import (
    CSLCoder,
    RotatedAnchorGenerator,
    SASAssigner,
    eval_rbbox_map,
    imshow_det_rbboxes,
)
from mmrotate.datasets import build_dataset
from mmrotate.models import build_detector

from mmrot_ops.bridge.cures import CURES
from tests.bridge.cures_off import assert_the_faults_show, needs_a_cure

from .tiny import tiny_config

OF_THIS_STACK = [cure for cure in CURES if cure.patch.__module__.endswith("mmrotate0")]
without_a_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="the fault needs a machine without a GPU"
)


@without_a_gpu
@pytest.mark.parametrize("cure", OF_THIS_STACK, ids=lambda cure: cure.patch.__name__)
def test_each_cure_finds_its_fault(cure):
    assert cure.applies()


@needs_a_cure
def test_a_batch_is_copied_on_a_stream_of_its_gpu(monkeypatch):
    cuda = mock.MagicMock(device=contextlib.nullcontext)
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda self, device, non_blocking: self + device)
    monkeypatch.setattr(torch.Tensor, "record_stream", mock.Mock())
    for _ in range(2):
        assert scatter(DataContainer([torch.zeros(1)]), [3]) == (3,)
    cuda.Stream.assert_called_once_with(3)
    cuda.stream.assert_called_with(cuda.Stream.return_value)
    cuda.current_stream().wait_stream.assert_called_with(cuda.Stream.return_value)


@needs_a_cure
def test_a_distributed_model_predicts():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        layer = torch.nn.Linear(1, 1)
        assert MMDistributedDataParallel(layer)(torch.zeros(1)) == layer.bias
    finally:
        torch.distributed.destroy_process_group()


def test_two_launched_processes_average_their_gradients():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.launch", "--nproc_per_node=2", f"--master_port={port}"]
    command = [*launch, "--master_addr=127.0.0.1", Path(__file__).with_name("ranks.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and done.stdout.count("is done") == 2, done.stderr
    command = [sys.executable, command[-1], "--local-rank=0"]
    uncured = subprocess.run(command, capture_output=True, env=os.environ | {"MMROT_OPS_BRIDGE": "0"})
    assert b"unrecognized arguments: --local-rank=0" in uncured.stderr


@needs_a_cure
def test_drawing():
    box = np.array([[32, 32, 40, 20, 0, 0.9]])
    assert imshow_det_rbboxes(np.zeros((64, 64, 3), np.uint8), box, np.array([0]), show=False)[42, 32].any()


@needs_a_cure
def test_the_balanced_sampler():
    sampler = IoUBalancedNegSampler(4, 0.5, num_bins=2)
    assert sorted(sampler.sample_via_interval(np.array([0.1, 0.4]), {0, 1}, 2)) == [0, 1]


@needs_a_cure
def test_scoring_starts_no_process(monkeypatch):
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    truth = {"bboxes": np.array([[20, 20, 10, 6, 0.3], [50, 50, 10, 6, 0.3]]), "labels": np.zeros(2)}
    found = [np.array([[20, 20, 10, 6, 0.3, 0.9]])]
    assert eval_rbbox_map([found], [truth], use_07_metric=False, logger="silent")[0] == pytest.approx(0.5)


@needs_a_cure
def test_a_csl_target_peaks_on_its_angle():
    target = CSLCoder("le90", omega=4, radius=3).encode(torch.tensor([[-20.0]]).deg2rad())
    assert target[0, [14, 17, 18]].tolist() == pytest.approx([0.606531, 1, 0.945959])


@needs_a_cure
def test_sasm_assigns_on_levels_smaller_than_topk():
    square = torch.tensor([[0.0, 0, 8, 0, 8, 8, 0, 8]])
    points = torch.cartesian_prod(*[torch.tensor([0.0, 4, 8])] * 2).view(1, 18)
    priors = torch.cat([points + shift for shift in (0, 20, 40, 60)])
    assert SASAssigner(topk=9).assign(priors, [3, 1], square).gt_inds.tolist() == [1, 0, 0, 0]


@needs_a_cure
def test_fcos_with_csl_has_a_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = build_detector(tiny_config("rotated_fcos_csl_gaussian_r50_fpn_1x_dota_le90").model).bbox_head
    levels, box = [torch.randn(1, head.in_channels, 4, 4)] * 5, torch.tensor([[16.0, 16, 20, 12, 0.3]])
    assert head.forward_train(levels, [{}], [box], [torch.tensor([0])])["loss_angle"] > 0


@needs_a_cure
def test_the_hrsc_configs_find_their_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(build_dataset(tiny_config("redet_re50_refpn_3x_hrsc_le90").data.train)) == 2


@without_a_gpu
@needs_a_cure
def test_anchors_without_a_gpu():
    (anchors,) = RotatedAnchorGenerator([8], [1], [2]).grid_priors([(1, 1)])
    assert anchors.tolist() == [[0, 0, 16, 16, 0]]


@without_a_gpu
@needs_a_cure
def test_points_without_a_gpu():
    assert MlvlPointGenerator([8]).valid_flags([(1, 2)], (8, 8))[0].tolist() == [True, False]


@without_a_gpu
@needs_a_cure
def test_fp16_without_a_gpu():
    class Layer(torch.nn.Linear):
        fp16_enabled = False

        @auto_fp16()
        def forward(self, x):
            return super().forward(x)

    layer = Layer(1, 1)
    wrap_fp16_model(layer)
    assert layer(torch.zeros(1)) == layer.bias


def test_the_faults_show_with_the_cures_off():
    assert_the_faults_show(__file__)
