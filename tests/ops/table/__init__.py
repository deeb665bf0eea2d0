"""The test table: one row per public op. Each module here holds the `ROWS` of one family."""

import importlib
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

from mmrot_ops import reference
from mmrot_ops.ops.samples import SAMPLES
from tests.support.compare import map_tensors

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
torch.backends.cudnn.allow_tf32 = False  # TF32 would hide small errors. test_tf32.py covers that default.
# Under `python -m tests.emulator`, CPU tensors run the CUDA kernels.
EMULATED = "MMROT_OPS_EMULATED" in os.environ


@dataclass
class Row:
    op: Callable
    # Changes to the typical case, each with a pattern that its error must match.
    bad: list[tuple[dict, str]]
    # Cases besides "typical" and "empty". Each is options for the op's sample maker, or a maker of its own.
    more: dict[str, dict | Callable[[], dict]] = field(default_factory=dict)
    # The arguments that are feature maps or weights. The output takes the first one's dtype.
    features: tuple[str, ...] = ()
    # The largest float32 error, as a share of the largest expected value of the same tensor.
    tolerance: float = 1e-5
    # The arguments whose first axis varies together in a compiled graph, where tracing.py would guess wrong.
    counted: tuple[str, ...] = ()
    # It selects boxes: the host waits to learn how many, and the first result may hold them as they came.
    selects: bool = False
    passes_nan: bool = False  # It only transforms boxes, so NaN and overflow go through it.
    onnx: bool = True  # False if an export is refused
    compiles: bool = True  # False if values decide the number of its results, or a list counts its rows
    devices: list[str] = field(default_factory=lambda: DEVICES)

    def __post_init__(self):
        self.name = self.op.__name__
        self.reference = getattr(reference, self.name)
        self.sample = SAMPLES[self.name]
        self.differentiable = self.sample.differentiable
        cases = {"typical": {}, **self.more, "empty": dict(count=0)}
        self.cases = {n: c if callable(c) else partial(self.sample.make, **c) for n, c in cases.items()}

    def arguments(self, case=None, device="cpu", dtype=torch.float32):
        torch.manual_seed(0)
        made = self.cases[case or "typical"]()
        return map_tensors(made, lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype))


def all_rows():
    families = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return [row for family in families for row in family.ROWS]
