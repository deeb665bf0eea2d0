"""Seeded ways to spoil a call's arguments. Set FUZZ_ROUNDS for a long run."""

import math
import os
import random
import re
import traceback
from pathlib import Path

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 25))

NOT_FINITE = [math.nan, math.inf, -math.inf]
WILD = [1e30, -1e30, 3e38, 1e-30, 1e-45, 0.0, -1.0, -7.5, 2.0**31, 1e6]
INTEGERS = [-(2**31), -2, -1, 0, 1, 9, 1000, 2**31 - 1]
ATTRIBUTES = [*NOT_FINITE, -1, 0, 1, 3, 0.5, 1e30, 1e-30, 2**31, 2**70, None, "x", (), (2, 1), (1, 2, 3)]
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float64]
# A RuntimeError that says one of these comes from a broken assumption, not from a check.
INTERNAL = re.compile(r"INTERNAL ASSERT|_M_\w+|std::(vector|bad_[a-z_]*access)|max_size\(\)|illegal memory")


def assert_allowed(error, kinds):
    if not isinstance(error, kinds) or INTERNAL.search(str(error).partition("\n")[0]):
        raise error


def raised_in(error):
    """The file of the last Python code on the way to the error, torch's own aside."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    return [file for file in files if not file.is_relative_to(Path(torch.__file__).parent)][-1]


def rounds(name):
    return (random.Random(f"{name} {index}") for index in range(ROUNDS))


def poison(tensor, rng, values=NOT_FINITE + WILD):
    """Overwrite one element, some, or all."""
    flat = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
    count = min(len(flat), rng.choice([1, 1, 3, 12, 200]))
    choices = rng.sample(values if flat.is_floating_point() else INTEGERS, rng.choice([1, 3]))
    new = torch.tensor(rng.choices(choices, k=count), dtype=torch.float64)
    flat[rng.sample(range(len(flat)), count)] = new.to(flat)
    return flat.view(tensor.shape)


def deform(tensor, rng):
    """Change a shape, the strides or the dtype."""
    if tensor.dim() == 0:
        return tensor[None]
    dim = rng.randrange(tensor.dim())
    first = tensor.narrow(dim, 0, min(1, tensor.shape[dim]))
    return rng.choice(
        [
            lambda: tensor.narrow(dim, 0, 0),
            lambda: first,
            lambda: first.expand_as(tensor),
            lambda: torch.cat([tensor, first], dim),
            lambda: torch.cat([first, tensor], dim).narrow(dim, first.shape[dim], tensor.shape[dim]),
            lambda: tensor.transpose(0, dim),
            lambda: tensor.unsqueeze(dim),
            lambda: tensor.flatten(),
            lambda: tensor.new_zeros(()),
            lambda: tensor.to(rng.choice(DTYPES)),
        ]
    )()


def spoil(arguments, rng):
    """Damage one to three of the leaves of a nest of arguments."""
    leaves, layout = tree_flatten(arguments)
    for index in rng.choices(range(len(leaves)), k=rng.choice([1, 1, 2, 3])):
        if not isinstance(leaves[index], torch.Tensor):
            leaves[index] = rng.choice(ATTRIBUTES)
        else:
            leaves[index] = rng.choice([poison, deform])(leaves[index], rng)
    return tree_unflatten(leaves, layout)


def run_with_backward(function, arguments, differentiable):
    for tensor in tree_leaves([arguments.get(name) for name in differentiable]):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            tensor.requires_grad_()
    outputs = [o for o in tree_leaves(function(**arguments)) if isinstance(o, torch.Tensor)]
    if tracked := [output.sum() for output in outputs if output.requires_grad]:
        torch.autograd.backward(tracked)
    return outputs
