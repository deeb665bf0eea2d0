"""A row of the table as a module, and the same call with another number of boxes."""

import torch
from torch.utils._pytree import tree_leaves

from tests.support.compare import map_tensors

# These keep their size, but for the weights of a loss on boxes.
_WEIGHTS = ("weight", "bias", "indices")


class Call(torch.nn.Module):
    def __init__(self, op, arguments):
        super().__init__()
        self.op = op
        self.options = {name: value for name, value in arguments.items() if name not in tensors_of(arguments)}

    def forward(self, tensors):
        return self.op(**tensors, **self.options)


def tensors_of(arguments):
    return {n: v for n, v in arguments.items() if any(isinstance(x, torch.Tensor) for x in tree_leaves(v))}


def counted(row, arguments):
    """The arguments with a row for each box. An op that takes no list of boxes counts images instead."""
    if row.counted:
        return row.counted
    names = tensors_of(arguments)
    if "rois" in names:
        return [name for name in names if name not in row.features]
    per_box = "pred" in names
    return [name for name in names if per_box or name not in _WEIGHTS]


def resized(row, arguments, count):
    """The tensors with `count` rows, drawn from their own and moved a little."""
    generator = torch.Generator().manual_seed(count)
    tensors = tensors_of(arguments)
    draws = torch.randint(1 << 30, (count,), generator=generator)

    def redrawn(tensor, name):
        tensor = tensor[draws % len(tensor)]
        if tensor.is_floating_point():
            first = int(name == "rois")  # the batch index
            tensor[..., first:] += 0.5 * torch.rand(tensor[..., first:].shape, generator=generator).to(tensor)
        return tensor

    return tensors | {name: redrawn(tensors[name], name) for name in counted(row, arguments)}


def dynamic_shapes(row, arguments):
    shapes = map_tensors(tensors_of(arguments), lambda tensor: None)
    return (shapes | {name: {0: torch.export.Dim.DYNAMIC} for name in counted(row, arguments)},)
