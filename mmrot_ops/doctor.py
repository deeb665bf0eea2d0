"""`mmrot-ops doctor`: what is installed, and whether it works. It needs torch alone."""

import importlib
import itertools
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from . import __version__, bridge
from .bridge import known_answers
from .bridge.cures import CURES

if TYPE_CHECKING:  # Importing the ops may fail, and then the report must say so.
    from .ops.samples import Sample

# Each package, and the distributions that install it.
_OPENMMLAB = {
    "mmengine": ("mmengine", "mmengine-lite", "onedl-mmengine"),
    "mmcv": ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv"),
    "mmdet": ("mmdet", "onedl-mmdetection"),
    "mmrotate": ("mmrotate", "onedl-mmrotate"),
}
_TESTED = {
    "mmengine": ("0.11.0rc3", "0.10.12"),
    "mmcv": ("1.7.2", "2.0.1", "2.1.0", "2.2.0", "2.3.6"),
    "mmdet": ("2.28.2", "3.1.0", "3.3.0", "3.5.1"),
    "mmrotate": ("0.3.4", "1.0.0rc1", "1.2.1"),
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
        from . import reference
        from .ops import library, native, samples
    except (ImportError, OSError) as error:
        yield f"The compiled library does not load: {error} {_REINSTALL}."
        return
    _say("CPU level", f"{native.CPU_LEVEL} (usable here: {', '.join(native.usable_cpu_levels())})")
    built = native.CUDA_PROBLEM or f"compute capabilities {', '.join(library.cuda_architectures())}"
    _say("CUDA build", built)

    devices = {"cpu": f"{torch.get_num_threads()} threads"}
    if torch.cuda.is_available() and native.CUDA_PROBLEM:
        nvcc = f"the nvcc of CUDA {torch.version.cuda}"
        yield f"There is a GPU, but {native.CUDA_PROBLEM}. Put {nvcc} on PATH, then {native.REBUILD}."
    elif accelerator := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            about = torch.cuda.get_device_name(index) if accelerator.type == "cuda" else "plain-torch path"
            devices[f"{accelerator.type}:{index}"] = about

    for device, about in devices.items():
        found = {
            name: fault(sample, getattr(reference, name), device) for name, sample in samples.SAMPLES.items()
        }
        faults = {name: text for name, text in found.items() if text}
        _say(device, f"{about}; {len(found) - len(faults)} of {len(found)} ops match their references")
        cure = native.REBUILD
        if device.startswith("cuda"):
            major, minor = torch.cuda.get_device_capability(device)
            cure = f"set TORCH_CUDA_ARCH_LIST={major}.{minor} and {cure}"
        if faults:
            lines = [f"{name}: {text}" for name, text in faults.items()]
            yield "\n  ".join([f"Some ops fail on {device}. To rebuild them, {cure}.", *lines])


def fault(sample: "Sample", reference: Callable, device: str) -> str | None:
    """Compare an op's results and gradients on a device with its reference's on the CPU."""
    # By default a GPU convolves in TF32, which takes up to 2⁻¹⁰ off each of the four factors of a gradient.
    tolerance = 1e-3 + 4 * 2**-10 * ("weight" in sample.differentiable)
    try:
        for got, want in zip(_run(sample, sample.op, device), _run(sample, reference, "cpu"), strict=True):
            limit = tolerance * want.abs().max().item() if want.is_floating_point() else 0
            torch.testing.assert_close(got.cpu(), want, rtol=0, atol=limit)
    except Exception as error:
        return " ".join(str(error).split())[:300]
    return None


def _run(sample: "Sample", function: Callable, device: str) -> list[torch.Tensor]:
    arguments = sample.arguments(device)
    leaves = [tensor.requires_grad_() for tensor in sample.leaves(arguments)]
    outputs = function(**arguments)
    results = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    return [*results, *(torch.autograd.grad(results[0].square().sum(), leaves) if leaves else ())]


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
        _say("cured", str(cure))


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
            # conda's mmcv brings mmengine-lite, which is mmengine with fewer requirements.
            if first != second and place == other_place and (first, second) != ("mmengine", "mmengine-lite"):
                yield f"{first} and {second} have overwritten each other. Uninstall both, then install one."


def _check_mmcv_ops() -> Iterator[str]:
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        faults, count = known_answers.wrong_answers(device), len(known_answers.QUESTIONS)
        _say("mmcv.ops", f"{count - len(faults)} of {count} known answers are right on {device}")
        lines = [f"{name}: {text}" for name, text in faults.items()]
        if not bridge.supplies_ext():  # A compiled mmcv's faults are its own, and no reinstall changes them.
            for line in lines:
                _say("note", f"mmcv's own {line}")
            if lines:
                advice = "Stock configs use these as they are; `--fuse` and mmrot_ops.ops use our kernels"
                _say("note", f"The faults above are mmcv's, and not the installation's. {advice}")
        elif faults:
            yield "\n  ".join([f"Through mmcv.ops, some ops fail or are wrong on {device}.", *lines])
