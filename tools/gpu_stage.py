"""Gathers what tools/gpu_check.py needs on a machine with no network. Run it where mmrotate is installed."""

import argparse
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAGE = ROOT / "build/gpu-stage"
WHEELS = STAGE / "wheels"
BACKBONE = STAGE / "backbone.safetensors"
PYTHONS = ["3.10", "3.11", "3.12", "3.13"]

AS_INSTALLED = ["mmengine", "mmcv-lite", "mmdet", "mmrotate"]  # mmcv-lite holds the peer's sources too
# What those and the check need, beyond the usual packages that docs/cuda.md asks of the machine.
NEWEST = [
    *["addict", "e2cnn", "platformdirs", "pycocotools", "shapely", "six", "termcolor", "terminaltables"],
    *["execnet", "hypothesis", "pytest-xdist", "sortedcontainers", "yapf"],
    "setuptools>=77,<82",  # torch 2.11 refuses a later one
]


def gather_wheels(python: str) -> None:
    shutil.rmtree(WHEELS, ignore_errors=True)  # Two versions of a package would stop the install.
    platforms = [f"--platform=manylinux{glibc}_x86_64" for glibc in ("2014", "_2_17", "_2_28")]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    packages = [f"{name}=={version(name)}" for name in AS_INSTALLED] + NEWEST
    subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", WHEELS, *packages], check=True)


def gather_backbone() -> None:
    """The pretrained stages that the quickstart uses, which are a quarter of the whole network."""
    from huggingface_hub import hf_hub_download
    from mmengine.config import Config
    from safetensors.torch import load_file, save_file

    backbone = Config.fromfile(ROOT / "configs/quickstart.py").model.backbone
    name = backbone.init_cfg.checkpoint.removeprefix("hf://")
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    parts = ("conv1.", "bn1.", *(f"layer{stage + 1}." for stage in range(backbone.num_stages)))
    save_file({key: tensor for key, tensor in weights.items() if key.startswith(parts)}, BACKBONE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", choices=PYTHONS, help="the GPU machine's (default: 3.12)")
    python = parser.parse_args().python
    gather_wheels(python)
    gather_backbone()
    size = sum(path.stat().st_size for path in STAGE.rglob("*") if path.is_file())
    print(f"Staged {size / 1e6:.0f} MB in {STAGE}, for Python {python} on Linux x86-64.")
