"""Compiles the kernels that we have twins of from the sources in mmcv-lite: `python -m tools.mmcv_peer DIR`.

DIR then holds an `mmcv` package with a compiled `_ext`, for the benchmark's `--peer-path`.
"""

import argparse
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import mmcv
import torch
from torch.utils.cpp_extension import CUDA_HOME, load

from setup import cuda_architectures, cuda_library_dirs

PACKAGE = Path(mmcv.__file__).parent
CSRC = PACKAGE / "ops/csrc"

ON_BOTH = [
    "active_rotated_filter",
    "box_iou_quadri",
    "box_iou_rotated",
    "deform_conv",
    "modulated_deform_conv",
    "nms",
    "nms_quadri",
    "nms_rotated",
    "roi_align",
    "roi_align_rotated",
    "rotated_feature_align",
]
ON_GPU = ["chamfer_distance", "deform_roi_pool", "focal_loss", "points_in_polygons", "riroi_align_rotated"]
APART = ["convex_iou", "min_area_polygons"]  # These share too many names to be joined.
OPS = [*ON_BOTH, *ON_GPU, *APART]
ENTRY = re.compile("|".join([*OPS, "convex_giou", "(modulated_)?deformable_", r"\w+_focal_loss", "softnms"]))
CUDA_CLASHES = ["BLOCK_DIM_X", "BLOCK_DIM_Y", "divideUP", "threadsPerBlock"]
CPU_CLASHES = ["PreCalc", "add", "bilinear_interpolate_gradient", "pre_calc_for_bilinear_interpolate"]

# mmcv.ops asserts at import that each of its kernels exists.
OTHER_ENTRIES = """
m.def("__getattr__", [](const std::string& name) {
  if (name[0] == '_') throw pybind11::attribute_error(name);
  return pybind11::none();
});
"""


def joined(header: str, pattern: str, ops: Iterable[str], clashes: Iterable[str] = ()) -> str:
    """One unit from a file of each op, since torch's headers take most of the time of each unit."""
    return f'#include "{header}"\n' + "".join(
        "".join(f"#undef {name}\n#define {name} {name}_{op}\n" for name in clashes)
        + f'#include "pytorch/{pattern.format(op)}"\n'
        for op in ops
    )


def only_our_entries(source: str, statement: str) -> str:
    """The file without its registrations of other ops. The linker then drops what only they called."""
    text = (CSRC / "pytorch" / source).read_text(encoding="utf-8")
    return re.sub(statement, lambda found: found[0] if ENTRY.match(found[1]) else "", text)


def units() -> dict[str, str]:
    module = only_our_entries("pybind.cpp", r'm\.def\(\s*"(\w+)[^;]*;')
    return {
        "entries.cpp": joined("pytorch_cpp_helper.hpp", "{}.cpp", OPS)
        + only_our_entries("cuda/cudabind.cpp", r"REGISTER_DEVICE_IMPL\(\s*(\w+)[^)]*\);?")
        + re.sub(r"PYBIND11_MODULE.*\{", lambda opening: opening[0] + OTHER_ENTRIES, module),
        "cpu.cpp": joined("pytorch_cpp_helper.hpp", "cpu/{}.cpp", ON_BOTH, CPU_CLASHES),
        "kernels.cu": joined("pytorch_cuda_helper.hpp", "cuda/{}_cuda.cu", ON_BOTH + ON_GPU, CUDA_CLASHES),
        **{f"{op}.cu": f'#include "pytorch/cuda/{op}.cu"\n' for op in APART},
    }


def build(folder: Path) -> None:
    work, sources = folder / "build", units()
    work.mkdir(parents=True, exist_ok=True)
    for name, text in sources.items():
        if not (work / name).exists() or (work / name).read_text(encoding="utf-8") != text:
            (work / name).write_text(text, encoding="utf-8")
    nvcc = Path(CUDA_HOME or "", "bin/nvcc")
    os.environ["TORCH_CUDA_ARCH_LIST"] = cuda_architectures(nvcc)
    # A slim toolkit lacks cuBLAS's headers, which torch's wheels carry.
    wheels = sorted(Path(torch.__file__).parents[1].glob("nvidia/*/include"))
    load(
        "_ext",
        [str(work / name) for name in sources],
        extra_cflags=["-O2", "-w", "-DMMCV_WITH_CUDA", "-fvisibility=hidden", "-ffunction-sections"],
        extra_cuda_cflags=["-O3", "-w", "-DMMCV_WITH_CUDA", *(f"-Xcompiler=-idirafter,{w}" for w in wheels)],
        extra_ldflags=["-Wl,--gc-sections", *(f"-L{path}" for path in cuda_library_dirs(nvcc))],
        extra_include_paths=[str(CSRC / part) for part in ("", "common", "common/cuda")],
        build_directory=str(work),
        verbose=True,
    )
    shutil.copytree(PACKAGE, folder / "mmcv", ignore=shutil.ignore_patterns("csrc"), dirs_exist_ok=True)
    shutil.copy(work / "_ext.so", folder / "mmcv")
    print(f"Compiled mmcv {mmcv.__version__} for {os.environ['TORCH_CUDA_ARCH_LIST']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    build(parser.parse_args().folder.resolve())
