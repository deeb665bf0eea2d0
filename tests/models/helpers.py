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


def outputs_and_gradients(module, features, *args, call=None):
    outputs = (module if call is None else call)(features, *args)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    loss = sum((output * torch.arange(output.numel()).view(output.shape).sin()).sum() for output in outputs)
    parameters = [parameter for _, parameter in sorted(module.named_parameters())]
    return outputs, torch.autograd.grad(loss, [*features, *parameters])
