"""By default a GPU convolves in TF32, which keeps 10 bits of each operand. The other tests turn that off."""

import dataclasses
import functools

import pytest
import torch

from mmrot_ops import doctor
from tests.ops.table import DEVICES, EMULATED, all_rows
from tests.support.compare import channels_last, evaluate, exact

CONVOLUTIONS = [row for row in all_rows() if "weight" in row.features]
over_convolutions = pytest.mark.parametrize("row", CONVOLUTIONS, ids=lambda row: row.name)

# cuDNN may leave narrow convolutions in float32.
WIDE = dict(channels=128, outputs=128, size=(16, 16))


def cut_to_tf32(tensor):
    return (tensor.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)


def in_tf32(row, gain):
    """The op as tensor cores would run it at their worst: cutting the operands off, not rounding them."""

    @functools.wraps(row.op)
    def cut(**arguments):
        for name in (row.features[0], "weight"):
            value = arguments[name]
            arguments[name] = value + (cut_to_tf32(value.detach()) - value.detach())
        output = row.op(**arguments) * gain
        output.register_hook(cut_to_tf32)
        return output

    return cut


@over_convolutions
def test_doctor_allows_tf32_and_no_more(row):
    def fault(gain):
        return doctor.fault(dataclasses.replace(row.sample, op=in_tf32(row, gain)), row.reference, "cpu")

    assert fault(gain=1.0) is None
    assert "not close" in fault(gain=1.01)


@pytest.mark.skipif(EMULATED, reason="the products are torch's, which the emulator does not run")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("allowed", [True, False], ids=["default", "off"])
@over_convolutions
def test_a_wide_convolution_is_as_exact_as_its_mode(row, allowed, layout, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
    torch.manual_seed(0)
    made = row.sample.make(**WIDE)
    arguments = {name: v.to(device) if isinstance(v, torch.Tensor) else v for name, v in made.items()}
    limit = 2 * 2**-10 if allowed and device == "cuda" else 2e-5
    for got, want in zip(evaluate(row.op, row, arguments, layout), exact(row, arguments), strict=True):
        assert (got.cpu() - want).norm() < limit * want.norm()
