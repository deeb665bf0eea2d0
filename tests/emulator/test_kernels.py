"""The real CUDA sources, run in the emulator."""

import shutil
import subprocess

import pytest

from tests import emulator, libraries

TABLE = "tests/ops/test_table.py"
VALUES = f"{TABLE}::test_values_and_gradients"


@pytest.fixture(scope="module")
def library():
    return emulator.build()


def test_values_and_gradients_under_every_schedule(library):
    assert emulator.run_pytest(library, [VALUES, "-k", "float32"]).returncode == 0


@pytest.mark.slow
def test_every_route_of_the_sampling_kernels(library):
    arguments = ["tests/ops/test_sampling_routes.py::test_values_and_gradients", "-k", "float32"]
    assert emulator.run_pytest(library, [*arguments, "--schedule=descending"]).returncode == 0


def test_dtypes_layouts_and_repeatable_bits(library):
    tests = [
        VALUES,
        f"{TABLE}::test_half_precision_only_rounds_the_result",
        f"{TABLE}::test_strides_do_not_matter",
        "tests/emulator/check_repeatable.py",
    ]
    chosen = "not (float32 or sliced or reversed_strides)"
    assert emulator.run_pytest(library, [*tests, "-k", chosen, "--schedule=descending"]).returncode == 0


@pytest.mark.slow
def test_every_op_test_under_the_sanitizers():
    library = emulator.build(sanitize=True)
    arguments = [*libraries.KERNEL_TESTS, "--schedule=descending"]
    assert emulator.run_pytest(library, arguments, sanitize=True).returncode == 0


@pytest.fixture
def run_mutant(tmp_path):
    """Change the first match in a folder's cuda.cu, and return what the table's tests of `op` then print."""

    def run(folder, old, new, op, sanitize=False):
        csrc = shutil.copytree(libraries.CSRC, tmp_path / "csrc")
        source = csrc / "ops" / folder / "cuda.cu"
        text = source.read_text()
        assert old in text
        source.write_text(text.replace(old, new, 1))
        library = emulator.build([folder], sanitize, csrc, tmp_path / "build")
        arguments = [VALUES, "-x", "-k", f"{op} and float32"]
        result = emulator.run_pytest(
            library, arguments, sanitize, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert result.returncode != 0
        return result.stdout

    return run


def test_a_removed_barrier_fails(run_mutant):
    report = run_mutant("polygons", "__syncthreads();", "", "box_iou_quadri")
    assert "Tensor-likes are not close" in report or "Fatal Python error: Segmentation fault" in report


def test_a_bound_one_too_low_fails(run_mutant):
    report = run_mutant("chamfer_distance", "(batch * s.n))", "(batch * s.n - 1))", "chamfer")
    assert "Tensor-likes are not close" in report


@pytest.mark.slow
def test_a_bound_one_too_high_fails_under_the_sanitizers(run_mutant):
    report = run_mutant("chamfer_distance", "j < s.m", "j <= s.m", "chamfer", sanitize=True)
    assert "AddressSanitizer: heap-buffer-overflow" in report and "search_kernel" in report
