"""What nvcc made of the CUDA sources."""

import re
import subprocess

import pytest
import torch

from mmrot_ops import ops  # noqa: F401 (declares the ops)
from mmrot_ops.ops import native
from tests.libraries import CSRC, ROOT

LOG = ROOT / "build/objects/mmrot_ops._cuda/nvcc.log"
KERNEL = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores")

pytestmark = pytest.mark.skipif(bool(native.CUDA_PROBLEM), reason=str(native.CUDA_PROBLEM))


def spills_by_source():
    """Source -> kernel -> bytes spilled. The log grows with each build, so a file's last entry counts."""
    _, *entries = re.split(r"^\[\d+/\d+\] .* -c '?.*?csrc/(\S+\.cu)'? .*$", LOG.read_text(), flags=re.M)
    return {
        source: [(kernel, int(spilled)) for kernel, _, spilled in KERNEL.findall(report)]
        for source, report in zip(entries[::2], entries[1::2], strict=True)
    }


def test_no_kernel_spills_registers():
    reports = spills_by_source()
    sources = [str(path.relative_to(CSRC)) for path in CSRC.rglob("*.cu") if path.parent.name != "common"]
    assert [source for source in sources if source not in reports] == []
    kernels = [kernel for source in sources for kernel in reports[source]]
    assert kernels
    spilling = "".join(f"{spilled} bytes: {name}\n" for name, spilled in kernels if spilled)
    assert not spilling, subprocess.check_output(["c++filt"], input=spilling, text=True)


def test_every_op_but_soft_nms_has_a_cuda_kernel():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("mmrot_ops::")]
    missing = {name for name in names if has_kernel(name, "CPU") and not has_kernel(name, "CUDA")}
    assert names and missing <= {"mmrot_ops::soft_nms"}
