"""`MMSyncBN` is torch's layer under mmcv's name and arguments."""

import mmcv.ops
import pytest
import torch
from mmcv.cnn import build_norm_layer


def test_a_config_builds_torchs_layer_with_mmcvs_keys():
    name, layer = build_norm_layer(dict(type="MMSyncBN", stats_mode="N", momentum=0.5), 3)
    assert (
        name == "bn" and isinstance(layer, torch.nn.SyncBatchNorm) and type(layer) is mmcv.ops.SyncBatchNorm
    )
    assert list(layer.state_dict()) == [
        "weight",
        "bias",
        "running_mean",
        "running_var",
        "num_batches_tracked",
    ]
    features = torch.randn(4, 3, 5, 5) + 2
    expected = torch.nn.functional.batch_norm(features, None, None, layer.weight, layer.bias, training=True)
    torch.testing.assert_close(layer(features), expected)
    torch.testing.assert_close(layer.running_mean, features.mean((0, 2, 3)) / 2)


def test_a_head_with_no_rois_leaves_the_statistics_alone():
    layer = mmcv.ops.SyncBatchNorm(3)
    layer(torch.zeros(0, 3, 7, 7)).sum().backward()
    assert layer.running_var.eq(1).all() and not layer.running_mean.any() and not layer.weight.grad.any()


def test_mmengine_converts_to_it_and_back():
    model = pytest.importorskip("mmengine.model", reason="mmcv 1 has no mmengine")
    converted = model.convert_sync_batchnorm(torch.nn.BatchNorm2d(3), implementation="mmcv")
    assert type(converted) is mmcv.ops.SyncBatchNorm
    assert not isinstance(model.revert_sync_batchnorm(converted), torch.nn.SyncBatchNorm)


def test_the_group_is_passed_on_and_an_unknown_mode_is_refused():
    group = object()
    assert mmcv.ops.SyncBatchNorm(3, group=group).process_group is group
    with pytest.raises(ValueError, match="stats_mode"):
        mmcv.ops.SyncBatchNorm(3, stats_mode="mean")
