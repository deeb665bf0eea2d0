"""Builds one CPU library per instruction level and, where nvcc exists, the CUDA library.

docs/install.md lists the environment variables that steer it.
"""

import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

CSRC = Path("csrc")
BRIDGE_PTH = "mmrot_ops_bridge.pth"
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"  # torch 2.10
CXX_FLAGS = [STABLE_ABI, "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-Wall", "-Wno-psabi"]
NVCC_FLAGS = [STABLE_ABI, "-DUSE_CUDA", "-O3", "-Xcompiler=-fvisibility=hidden", "-Xptxas=--verbose"]
OLDEST_GPU = 60  # Pascal, the first with atomicAdd on doubles
CPU_LEVELS = {"baseline": [], "avx2": ["-march=x86-64-v3"], "avx512": ["-march=x86-64-v4"]}


def sources(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in CSRC.glob(pattern))


def shared_options() -> dict:
    return dict(
        include_dirs=[str(CSRC.resolve())], depends=sources("**/*.h", "**/*.cuh"), py_limited_api=True
    )


def cpu_libraries() -> list[Extension]:
    default = ",".join(CPU_LEVELS) if platform.machine() == "x86_64" else "baseline"
    levels = os.environ.get("MMROT_OPS_CPU_LEVELS", default).split(",")
    if unknown := set(levels) - set(CPU_LEVELS):
        sys.exit(f"MMROT_OPS_CPU_LEVELS names {sorted(unknown)}; the levels are {list(CPU_LEVELS)}.")
    return [
        CppExtension(
            f"mmrot_ops._cpu_{level}",
            sources("**/*.cpp"),
            extra_compile_args=CXX_FLAGS + CPU_LEVELS[level],
            **shared_options(),
        )
        for level in levels
    ]


def check_nvcc(nvcc: Path, torch_cuda: str) -> None:
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    release = re.findall(r"release (\d+\.\d+)", banner)[0]
    if release.split(".")[0] != torch_cuda.split(".")[0]:
        sys.exit(
            f"{nvcc} is CUDA {release}, but torch {torch.__version__} was built with CUDA {torch_cuda}, and "
            "the major versions must match. Point CUDA_HOME at a matching toolkit, install a matching torch, "
            "or set MMROT_OPS_CUDA=0 to build for the CPU only."
        )


def cuda_library_dirs(nvcc: Path) -> list[str]:
    """Where nvcc itself links from. Torch guesses from nvcc's path, which a wrapper script defeats."""
    plan = subprocess.check_output([nvcc, "--dryrun", "any.cu"], text=True, stderr=subprocess.STDOUT)
    return sorted(set(re.findall(r'"-L([^"]+)"', plan)))


def default_architectures(nvcc: Path, only_one: bool) -> list[int]:
    """The visible GPUs'. With none, the machine that will run the library is unknown, so all of torch's."""

    def numbers(listing: str) -> set[int]:
        return {int(number) for number in re.findall(r"sm_(\d+)", listing)}

    compilable = numbers(subprocess.check_output([nvcc, "--list-gpu-code"], text=True))
    compilable = {number for number in compilable if number >= OLDEST_GPU}
    gpus = [torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())]
    # A GPU that is newer than nvcc runs the PTX of an older one.
    served = [{number for number in compilable if number <= 10 * major + minor} for major, minor in gpus]
    if any(served):
        return sorted({max(choices) for choices in served if choices})
    # torch.cuda.get_arch_list() is empty without a GPU in torch 2.10.
    shared = compilable & numbers(torch._C._cuda_getArchFlags() or "")
    return sorted(shared) if shared and not only_one else [75]


def cuda_architectures(nvcc: Path) -> str:
    """A value for TORCH_CUDA_ARCH_LIST. PTX serves newer GPUs."""
    names = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if names in ([], ["native"]):
        names = [f"{number // 10}.{number % 10}" for number in default_architectures(nvcc, bool(names))]
    listed = ";".join(names)
    return listed if "+PTX" in listed or not listed[-1].isdigit() else listed + "+PTX"


def cuda_libraries() -> list[Extension]:
    nvcc = Path(CUDA_HOME or "", "bin", "nvcc")
    if os.environ.get("MMROT_OPS_CUDA") == "0" or torch.version.cuda is None or not nvcc.exists():
        print("mmrot_ops: building for the CPU only (the CUDA library needs nvcc and a CUDA build of torch).")
        return []
    check_nvcc(nvcc, torch.version.cuda)
    os.environ["TORCH_CUDA_ARCH_LIST"] = cuda_architectures(nvcc)
    print(f"mmrot_ops: building the CUDA library for {os.environ['TORCH_CUDA_ARCH_LIST']}.")
    return [
        CUDAExtension(
            "mmrot_ops._cuda",
            sources("**/*.cu"),
            extra_compile_args={"cxx": [], "nvcc": NVCC_FLAGS},
            library_dirs=cuda_library_dirs(nvcc),
            **shared_options(),
        )
    ]


@contextmanager
def logged_to(log: Path) -> Iterator[None]:
    """Append what the compilers print to `log`, and then show all of it but ptxas's figures."""
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    terminal = os.dup(1)
    with log.open("a+", errors="replace") as file:
        start = file.tell()
        os.dup2(file.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(terminal, 1)
            os.close(terminal)
            file.seek(start)
            print(re.sub(r"^(ptxas info|\s+\d+ bytes stack frame).*\n", "", file.read(), flags=re.M), end="")


class BuildLibraries(BuildExtension):
    """The CPU libraries share their sources, so each needs its own folder of object files."""

    build_temp: str

    def build_extension(self, ext: Extension) -> None:
        self.build_temp = str(Path("build", "objects", ext.name))
        # The tests read the register spills from this log.
        with logged_to(Path(self.build_temp, "nvcc.log")) if ext.name.endswith("_cuda") else nullcontext():
            super().build_extension(ext)


class BuildWithBridge(build_py):
    """Puts the bridge's .pth file at the top of the wheel, which pip unpacks into site-packages."""

    def run(self) -> None:
        super().run()
        self.mkpath(self.build_lib)
        self.copy_file(BRIDGE_PTH, self.build_lib)


class EditableWithBridge(editable_wheel):
    """An editable wheel drops what `build_py` wrote, so there the .pth file travels as data."""

    def run(self) -> None:
        site_packages = os.path.relpath(sysconfig.get_path("purelib"), sysconfig.get_path("data"))
        self.distribution.data_files = [(site_packages, [BRIDGE_PTH])]
        self.distribution.has_data = self.distribution.has_data_files  # the name that this command asks for
        super().run()


if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit("mmrot_ops needs GCC or Clang, and MSVC cannot build it. On Windows, install it inside WSL.")
    setup(
        ext_modules=cpu_libraries() + cuda_libraries(),
        cmdclass={
            "build_ext": BuildLibraries,
            "build_py": BuildWithBridge,
            "editable_wheel": EditableWithBridge,
        },
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
