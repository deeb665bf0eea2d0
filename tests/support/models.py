"""Builds modules as a config would, and feeds them."""

import torch
from mmengine import DefaultScope
from mmrotate.registry import MODELS


def build(kind, **options):
    with DefaultScope.overwrite_default_scope("mmrotate"):
        return MODELS.build({"type": kind, **options})


def randomise(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return module


def pyramid(strides, channels=8, height=64, width=96, dtype=torch.float32):
    return [
        torch.randn(2, channels, height // s, width // s, dtype=dtype, requires_grad=True) for s in strides
    ]
