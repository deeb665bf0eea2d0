"""`mmrot-ops doctor`: what is installed, and whether it works. It needs torch alone."""

import importlib
import inspect
import itertools
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import torch

from . import __version__, bridge
from .bridge import known_answers
from .bridge.cures import CURES

# Each package, and the distributions that install it.
_OPENMMLAB = {
    "mmengine": ("mmengine", "mmengine-lite", "onedl-mmengine"),
    "mmcv": ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv"),
    "mmdet": ("mmdet", "onedl-mmdetection"),
    "mmrotate": ("mmrotate", "onedl-mmrotate"),
}
_TESTED = {
    "mmengine": ("0.11.0rc3", "0.10.12"),
    "mmcv": ("2.0.1", "2.1.0", "2.3.6"),
    "mmdet": ("3.1.0", "3.3.0", "3.5.1"),
    "mmrotate": ("1.0.0rc1", "1.2.1"),
}
_REINSTALL = 'In the mmrot_ops source, run `pip install --no-build-isolation ".[mmrotate]"`'


def doctor() -> int:
    """Print the report. Return 1 if something is broken."""
    _say("mmrot_ops", f"{__version__} in {os.path.dirname(__file__)}")
    _say("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in itertools.chain(("torch", "torchvision"), *_OPENMMLAB.values()):
        for found in itertools.islice(metadata.distributions(name=name), 1):
            _say(name, found.version)
    problems = [*_check_kernels(), *_check_bridge()]
    print(
        "\n".join(["", *(f"PROBLEM: {problem}" for problem in problems)])
        if problems
        else "\nNo problem found."
    )
    return 1 if problems else 0


def _say(topic: str, text: str) -> None:
    print(f"{topic:<13} {text}", flush=True)


def _check_kernels() -> Iterator[str]:
    try:
        from . import ops, reference
        from .ops import _library, _native
    except (ImportError, OSError) as error:
        yield f"The compiled library does not load: {error} {_REINSTALL}."
        return
    _say("CPU level", f"{_native.CPU_LEVEL} (usable here: {', '.join(_native.usable_cpu_levels())})")
    built = _native.CUDA_PROBLEM or f"compute capabilities {', '.join(_library.cuda_architectures())}"
    _say("CUDA build", built)

    devices = {"cpu": f"{torch.get_num_threads()} threads"}
    if torch.cuda.is_available() and _native.CUDA_PROBLEM:
        nvcc = f"the nvcc of CUDA {torch.version.cuda}"
        yield f"There is a GPU, but {_native.CUDA_PROBLEM}. Put {nvcc} on PATH, then {_native.REBUILD}."
    elif accelerator := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            about = torch.cuda.get_device_name(index) if accelerator.type == "cuda" else "plain-torch path"
            devices[f"{accelerator.type}:{index}"] = about

    for device, about in devices.items():
        faults = {name: _fault(getattr(ops, name), getattr(reference, name), device) for name in ops.__all__}
        faults = {name: fault for name, fault in faults.items() if fault}
        _say(
            device,
            f"{about}; {len(ops.__all__) - len(faults)} of {len(ops.__all__)} ops match their references",
        )
        cure = _native.REBUILD
        if device.startswith("cuda"):
            major, minor = torch.cuda.get_device_capability(device)
            cure = f"set TORCH_CUDA_ARCH_LIST={major}.{minor} and {cure}"
        if faults:
            lines = [f"{name}: {fault}" for name, fault in faults.items()]
            yield "\n  ".join([f"Some ops fail on {device}. To rebuild them, {cure}.", *lines])


def _fault(op: Callable, reference: Callable, device: str) -> str | None:
    """Compare an op's results and gradients on a device with its reference's on the CPU."""
    # By default a GPU convolves in TF32, which takes up to 2⁻¹⁰ off each of the four factors of a gradient.
    rtol = 1e-3 + 4 * 2**-10 * ("weight" in inspect.signature(op).parameters)
    try:
        torch.testing.assert_close(*_run(op, reference, device), rtol=rtol, atol=1e-3, check_device=False)
    except Exception as error:
        return " ".join(str(error).split())[:300]
    return None


def _run(op: Callable, reference: Callable, device: str) -> tuple[list, list]:
    results: tuple[list, list] = [], []
    for function, place, result in zip((op, reference), (device, "cpu"), results, strict=True):
        arguments = _arguments(op, place)
        first = next(iter(arguments.values()))
        first = (first[0] if isinstance(first, list) else first).requires_grad_()
        outputs = function(**arguments)
        result += outputs if isinstance(outputs, tuple) else [outputs]
        if results[0][0].requires_grad:
            result += torch.autograd.grad(result[0].square().sum(), first)
    return results


def _arguments(op: Callable, device: str) -> dict[str, Any]:
    """A small input for each required argument, chosen by its name. Only unusual ops need an entry here."""
    generator = torch.Generator().manual_seed(0)

    def rand(*shape: int, low: float = 0, high: float = 1) -> torch.Tensor:
        return (torch.rand(shape, generator=generator) * (high - low) + low).to(device)

    def whole(*values: Any) -> torch.Tensor:
        return torch.tensor(values, device=device)

    def rotated(count: int = 6) -> torch.Tensor:
        return torch.cat([rand(count, 4, low=2, high=6), rand(count, 1, high=3)], dim=1)

    def upright() -> torch.Tensor:
        return torch.cat([rand(6, 2, high=3), rand(6, 2, low=4, high=7)], dim=1)

    def quads() -> torch.Tensor:
        return whole(0, 0, 4, 0, 4, 4, 0, 4) + rand(6, 8, high=2)

    def rois(boxes: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(boxes, (1, 0))

    maps = rand(1, 8, 8, 8)
    by_name = {
        **dict.fromkeys(("input", "features"), maps),
        **dict.fromkeys(("output_size", "out_size"), 2),
        **{name: rotated() for name in ("boxes1", "boxes2", "dets", "pred", "target")},
        **{name: quads() for name in ("bboxes1", "bboxes2", "polygons")},
        **{name: rand(1, 6, 2) for name in ("xyz1", "xyz2")},
        "boxes": upright(),
        "rois": rois(rotated()),
        "scores": rand(6),
        "iou_threshold": 0.3,
        "spatial_scale": 1.0,
        "pointsets": rand(6, 18, high=6),
        "points": rand(6, 2, high=6),
        "offset": rand(1, 18, 6, 6),
        "mask": rand(1, 9, 6, 6),
        "weight": rand(2, 8, 3, 3),
    }
    unusual: dict[str, dict[str, Any]] = {
        "active_rotated_filter": dict(input=rand(2, 2, 2, 1, 1), indices=whole([[[1, 2]]], [[[2, 1]]]).int()),
        "box_giou": dict(boxes1=upright(), boxes2=upright()),
        "deform_roi_pool": dict(offset=rand(6, 2, 2, 2)),
        "diff_iou_rotated_2d": dict(box1=rotated()[None], box2=rotated()[None]),
        "giou_loss": dict(pred=upright(), target=upright()),
        "max_iou_assign": dict(priors=upright(), pos_iou_thr=0.5, neg_iou_thr=0.3),
        "nms_quadri": dict(dets=quads()),
        "oriented_align_conv": dict(boxes=rotated(64), stride=1),
        "pyramid_roi_align": dict(features=[maps], levels=whole(*[0] * 6), spatial_scales=[1.0]),
        "roi_align": dict(rois=rois(upright())),
        "rotated_feature_align": dict(boxes=rotated(64)),
        "sigmoid_focal_loss": dict(input=rand(3, 2), target=whole(0, 1, 2)),
    }
    values = by_name | unusual.get(op.__name__, {})
    parameters = inspect.signature(op).parameters.values()
    return {p.name: values[p.name] for p in parameters if p.default is p.empty}


def _check_bridge() -> Iterator[str]:
    _say("bridge", _bridge_state())
    if find_spec("mmcv") is None:
        _say(
            "mmcv._ext",
            "no mmcv is installed. The ops work; train, test and predict need mmrot_ops[mmrotate]",
        )
        return
    yield from _check_overwriting()

    try:
        spec = find_spec("mmcv._ext")
        supplier = (
            "nobody" if spec is None else "mmrot_ops" if bridge.supplies_ext() else f"mmcv ({spec.origin})"
        )
        _say("mmcv._ext", f"supplied by {supplier}")
        if spec is None:
            yield "This mmcv has no ops of its own, and the bridge is off. Unset MMROT_OPS_BRIDGE."
            return
        for package in filter(find_spec, _OPENMMLAB):
            version = importlib.import_module(package).__version__
            if version not in _TESTED[package]:
                _say("untested", f"{package} {version}. It gets each cure whose fault it shows")
        for package in filter(find_spec, ("mmdet", "mmrotate")):
            importlib.import_module(f"{package}.models")
            _say(package, "its models import")
        cures = [cure for cure in CURES if bridge.is_installed() and cure.applies()]
    except Exception as error:
        yield f"OpenMMLab's packages do not import: {error!r}. {_REINSTALL}, in an environment of its own."
        return

    yield from _check_mmcv_ops()
    for cure in cures:
        _say("cure", str(cure))


def _bridge_state() -> str:
    if not bridge.is_installed():
        return "off, by MMROT_OPS_BRIDGE=0"
    # This process installed the hooks by importing us. Only a fresh one shows what the .pth file does.
    question = "import sys; sys.exit('mmrot_ops.bridge' not in sys.modules)"
    if subprocess.run([sys.executable, "-c", question], check=False).returncode:
        return (
            "active for our commands. No .pth file runs here, so other scripts must first `import mmrot_ops`"
        )
    return "both import hooks are active"


def _check_overwriting() -> Iterator[str]:
    for names in _OPENMMLAB.values():
        found = [(name, str(d.locate_file(""))) for name in names for d in metadata.distributions(name=name)]
        for (first, place), (second, other_place) in itertools.combinations(found, 2):
            if first != second and place == other_place:
                yield f"{first} and {second} have overwritten each other. Uninstall both, then install one."


def _check_mmcv_ops() -> Iterator[str]:
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        faults, count = known_answers.wrong_answers(device), len(known_answers.QUESTIONS)
        _say("mmcv.ops", f"{count - len(faults)} of {count} known answers are right on {device}")
        lines = [f"{name}: {fault}" for name, fault in faults.items()]
        if not bridge.supplies_ext():  # A compiled mmcv's faults are its own, and no reinstall changes them.
            for line in lines:
                _say("note", f"mmcv's own {line}")
        elif faults:
            yield "\n  ".join([f"Through mmcv.ops, some ops fail or are wrong on {device}.", *lines])
