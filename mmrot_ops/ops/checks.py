"""Argument checks. Each error names the argument, what it is and what is expected."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INDICES = (torch.int64, torch.int32)


def check_tensor(
    name: str,
    value: Tensor,
    shape: Sequence[int | str],
    like: Tensor | None = None,
    dtypes: Sequence[torch.dtype] = FLOATS,
) -> None:
    """Require a shape, in which a string stands for any size, a dtype, and the device of `like`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} must have one of the dtypes {tuple(dtypes)}, got {value.dtype}")
    fits = value.dim() == len(shape)
    for size, expected in zip(value.shape, shape, strict=False):
        fits = fits and (isinstance(expected, str) or size == expected)
    if not fits:
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), got {tuple(value.shape)}")
    if like is not None and value.device != like.device:
        raise ValueError(f"{name} must be on {like.device} like the other arguments, got {value.device}")
    if unpack_dual(value).tangent is not None:  # torch would drop it in silence
        raise NotImplementedError(
            f"{name} has a forward-mode tangent, and the ops have reverse-mode derivatives only. "
            "Use the function in mmrot_ops.reference."
        )


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, got {value!r}")


def check_int(name: str, value: int, low: int, high: int = 2**31 - 1) -> int:
    if not isinstance(value, (int, torch.SymInt, Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {value}")
    return value


def check_number(name: str, value: float, positive: bool = False) -> float:
    if not isinstance(value, (float, int, torch.SymFloat, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (0 if positive else -math.inf) < value < math.inf:
        raise ValueError(f"{name} must be {'positive and ' if positive else ''}finite, got {value}")
    return value + 0.0  # torch refuses an integer beyond 64 bits


def check_pair(name: str, value: int | Sequence[int], low: int, high: int = 2**31 - 1) -> tuple[int, int]:
    """Return (height, width) from one integer or two."""
    pair = value if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be an integer or a pair of integers, got {value!r}")
    return check_int(name, pair[0], low, high), check_int(name, pair[1], low, high)


def check_counts(name: str, counts: Sequence[int], images: int | None, rows: int) -> None:
    """Require the lengths of runs that together make `rows`: one for each image, if their number is known."""
    if not isinstance(counts, Sequence):
        raise TypeError(f"{name} must be a list of integers, got {type(counts).__name__}")
    images = len(counts) if images is None else images
    if len(counts) != images or sum([check_int(name, count, 0) for count in counts]) != rows:
        raise ValueError(f"{name} must be {images} numbers that add up to {rows}, got {counts}")


def coordinate_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any tensor is, else float32: a half-precision box loses whole pixels."""
    for tensor in tensors:
        if tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32
