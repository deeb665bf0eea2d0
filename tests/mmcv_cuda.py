"""Makes a peer of mmcv's CUDA kernels, on a machine that has torch and nvcc but no OpenMMLab package.

    python -m tests.mmcv_cuda stage DIR    where mmcv-lite is installed
    python -m tests.mmcv_cuda build DIR    where the GPU is

DIR then holds a small `mmcv` package, for the benchmark's `--peer-path`.
"""

import argparse
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.utils.cpp_extension import CUDA_HOME, load

# The op's name in C++ -> its Python module and its CUDA file, where they are named otherwise.
OPS = {
    "active_rotated_filter": {},
    "box_iou_quadri": {},
    "box_iou_rotated": {},
    "chamfer_distance": {},
    "convex_iou": {"cuda": "convex_iou.cu"},
    "deform_conv": {},
    "deform_roi_pool": {},
    "focal_loss": {},
    "min_area_polygons": {"cuda": "min_area_polygons.cu"},
    "modulated_deform_conv": {},
    "nms": {},
    "nms_quadri": {"python": "nms"},
    "nms_rotated": {"python": "nms"},
    "points_in_polygons": {},
    "riroi_align_rotated": {},
    "roi_align": {},
    "roi_align_rotated": {},
    "rotated_feature_align": {},
}
ENTRY = re.compile("|".join([*OPS, "convex_giou", "(modulated_)?deformable_", r"\w+_focal_loss", "softnms"]))
CLASHING = ["BLOCK_DIM_X", "BLOCK_DIM_Y", "divideUP", "threadsPerBlock"]

# All that those Python modules take from mmengine and from the rest of mmcv.
STAND_INS = {
    "mmcv/__init__.py": "from .version import __version__\n",
    "mmcv/utils/__init__.py": "",
    "mmengine/__init__.py": "",
    "mmengine/logging.py": "print_log = print\n",
    "mmengine/registry.py": "class MODELS:\n    register_module = lambda *a, **k: lambda cls: cls\n",
    "mmengine/utils.py": (
        "deprecated_api_warning = lambda *a, **k: lambda function: function\n"
        "is_tuple_of = lambda values, kind: all(isinstance(value, kind) for value in values)\n"
    ),
}


def stage(folder: Path) -> None:
    spec = find_spec("mmcv")
    if not (spec and spec.origin):
        sys.exit(
            "The peer's sources come from mmcv-lite, which is not installed. Install the mmrotate extra."
        )
    installed = Path(spec.origin).parent
    modules = sorted({names.get("python", op) for op, names in OPS.items()})
    shutil.copytree(installed / "ops/csrc", folder / "csrc", dirs_exist_ok=True)
    files = STAND_INS | {"mmcv/ops/__init__.py": "".join(f"from .{name} import *\n" for name in modules)}
    for name in ["version.py", "utils/ext_loader.py", *(f"ops/{module}.py" for module in modules)]:
        files[f"mmcv/{name}"] = (installed / name).read_text(encoding="utf-8")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _only_our_entries(source: Path, statement: str) -> str:
    """The file without its registrations of other ops. The linker then drops what only they called."""
    text = source.read_text(encoding="utf-8")
    return re.sub(statement, lambda found: found[0] if ENTRY.match(found[1]) else "", text)


def _toolkit_flags() -> tuple[list[str], list[str]]:
    """For nvcc and for the linker. A slim toolkit lacks cuBLAS's headers, which torch's wheels carry."""
    wheels = sorted(Path(torch.__file__).parents[1].glob("nvidia/*/include"))
    plan = subprocess.check_output(
        [f"{CUDA_HOME}/bin/nvcc", "--dryrun", "any.cu"], text=True, stderr=subprocess.STDOUT
    )
    return [f"-Xcompiler=-idirafter,{folder}" for folder in wheels], re.findall(r'"(-L[^"]+)"', plan)


def build(folder: Path) -> None:
    csrc, work = (folder / "csrc").resolve(), folder / "build"
    if not csrc.is_dir():
        sys.exit(f"{folder} holds no sources. Run `stage` first, where mmcv-lite is installed.")
    kernels = {
        op: f'#include "pytorch/cuda/{names.get("cuda", op + "_cuda.cu")}"\n' for op, names in OPS.items()
    }
    # Torch's headers take most of the time, so the files are joined. These two share too many names for that.
    units = {f"{op}.cu": kernels.pop(op) for op in ["convex_iou", "min_area_polygons"]}
    units["kernels.cu"] = '#include "pytorch_cuda_helper.hpp"\n' + "".join(
        "".join(f"#undef {name}\n#define {name} {name}_{op}\n" for name in CLASHING) + include
        for op, include in kernels.items()
    )
    units["entries.cpp"] = "".join(
        [
            *(f'#include "pytorch/{op}.cpp"\n' for op in OPS),
            # These two entries call their CPU kernels by name.
            *(f'#include "pytorch/cpu/{op}.cpp"\n' for op in ["nms_quadri", "nms_rotated"]),
            _only_our_entries(csrc / "pytorch/cuda/cudabind.cpp", r"REGISTER_DEVICE_IMPL\(\s*(\w+)[^)]*\);?"),
            _only_our_entries(csrc / "pytorch/pybind.cpp", r'm\.def\(\s*"(\w+)[^;]*;'),
        ]
    )
    work.mkdir(exist_ok=True)
    for name, text in units.items():
        if not (work / name).exists() or (work / name).read_text(encoding="utf-8") != text:
            (work / name).write_text(text, encoding="utf-8")
    headers, libraries = _toolkit_flags()
    load(
        "_ext",
        [str(work / name) for name in units],
        extra_cflags=["-O2", "-w", "-DMMCV_WITH_CUDA", "-fvisibility=hidden", "-ffunction-sections"],
        extra_cuda_cflags=["-O3", "-w", "-DMMCV_WITH_CUDA", *headers],
        extra_ldflags=["-Wl,--gc-sections", *libraries],
        extra_include_paths=[str(csrc / part) for part in ("", "common", "common/cuda")],
        build_directory=str(work),
    )
    shutil.copy(work / "_ext.so", folder / "mmcv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["stage", "build"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    options = parser.parse_args()
    (stage if options.step == "stage" else build)(options.folder)
