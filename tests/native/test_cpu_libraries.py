"""The op tests again, on the CPU libraries that this interpreter has not loaded."""

import pytest
import torch

from mmrot_ops.ops import native
from tests import libraries

CAPABILITIES = {"baseline": "default", "avx2": "avx2", "avx512": "avx512"}
OTHER_LEVELS = [level for level in native.usable_cpu_levels() if level != native.CPU_LEVEL]


def test_the_library_matches_the_level_that_torch_uses():
    level = {"AVX2": "avx2", "AVX512": "avx512"}.get(torch.backends.cpu.get_cpu_capability(), "baseline")
    if level not in native.usable_cpu_levels():
        pytest.skip(f"the {level} library was not built")
    assert torch.ops.mmrot_ops.vector_bytes() == {"baseline": 16, "avx2": 32, "avx512": 64}[level]


@pytest.mark.parametrize("level", OTHER_LEVELS)
@pytest.mark.parametrize(
    "tests",
    [
        pytest.param(["tests/ops/test_table.py::test_values_and_gradients"], id="values"),
        pytest.param(libraries.KERNEL_TESTS, id="all", marks=pytest.mark.slow),
    ],
)
def test_every_level_that_runs_here(level, tests):
    loaded = f"{__file__}::test_the_library_matches_the_level_that_torch_uses"
    assert (
        libraries.run_pytest([loaded, *tests], {"ATEN_CPU_CAPABILITY": CAPABILITIES[level]}).returncode == 0
    )


@pytest.mark.slow
def test_under_the_sanitizers():
    # The widest vectors reach furthest past the end of an array.
    level = {"avx2": ["-march=x86-64-v3"], "avx512": ["-march=x86-64-v4"]}.get(native.CPU_LEVEL, [])
    sources = dict.fromkeys(sorted(libraries.CSRC.rglob("*.cpp")), libraries.SANITIZE + level)
    library = libraries.build(libraries.ROOT / "build/sanitized", sources)
    environment = libraries.sanitizer_environment() | {"MMROT_OPS_LIBRARY_DIR": str(library)}
    assert libraries.run_pytest(libraries.KERNEL_TESTS, environment).returncode == 0
