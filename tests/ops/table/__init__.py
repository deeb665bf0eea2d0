"""The test table: one row per public op. Each module here holds the `ROWS` of one family."""

import importlib
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
torch.backends.cudnn.allow_tf32 = False  # TF32 would hide small errors. test_tf32.py covers that default.
# Under `python -m tests.emulator`, CPU tensors run the CUDA kernels.
EMULATED = "MMROT_OPS_EMULATED" in os.environ


@dataclass
class Row:
    op: Callable
    reference: Callable
    # Name -> maker of keyword arguments, called after torch.manual_seed. Floats are float32 on the CPU.
    # The first case is the typical one, and small enough for gradcheck. Each row has an "empty" case.
    cases: dict[str, Callable[[], dict]]
    # Changes to the first case, each with a pattern that its error must match.
    bad: list[tuple[dict, str]]
    differentiable: tuple[str, ...] = ()
    # The arguments that are feature maps or weights. The output takes the first one's dtype.
    features: tuple[str, ...] = ()
    # The largest float32 error, as a share of the largest expected value (or of 1).
    tolerance: float = 1e-5
    devices: list[str] = field(default_factory=lambda: DEVICES)

    @property
    def name(self):
        return self.op.__name__

    def arguments(self, case=None, device="cpu", dtype=torch.float32):
        torch.manual_seed(0)
        made = self.cases[case or next(iter(self.cases))]()
        return map_tensors(made, lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype))


def map_tensors(value, change):
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(item, change) for item in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def all_rows():
    families = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return [row for family in families for row in family.ROWS]
