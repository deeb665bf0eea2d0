"""Traces a trained detector, checks the graph and writes it."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from ..checkpoints import open_trained
from ..config_files import type_of
from ..datasets.tiling import Tiling
from ..errors import InputError
from ..files import written_whole
from ..inference.detector import load_model
from .graph import DetectorGraph
from .support import check_supported, refusal

_STOCK_EXTRACTORS = ("SingleRoIExtractor", "RotatedSingleRoIExtractor")


def export(
    config: str | os.PathLike | None,
    checkpoint: str | os.PathLike,
    out: str | os.PathLike,
    size: Sequence[int] | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a trained detector as an ONNX file of standard operators.

    Args:
        config: A config file, or the name of a shipped one, or None to go by the checkpoint alone.
        checkpoint: A file or URL.
        out: The file to write, ending in .onnx.
        size: The height and width of the images. The default is the model's tile.
        cfg_options: Changes to the config.
    """
    out = Path(out)
    if out.suffix != ".onnx" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .onnx, got {out}")
    trained = open_trained(config, checkpoint, cfg_options)
    _use_our_extractor(trained.cfg.model)
    model = load_model(trained, checkpoint, "cpu")
    check_supported(model, [type_of(step) for step in trained.steps])
    tiling = None if trained.cfg.tiling is None else Tiling(**trained.cfg.tiling)
    if size is None:
        if tiling is None:
            raise InputError("This model has no tile size. Give the images' size with `--size HEIGHT WIDTH`")
        size = (tiling.size, tiling.size)
    if len(size) != 2 or min(size) < 1:
        raise InputError(f"--size must be a positive height and width, got {tuple(size)}")
    out.parent.mkdir(parents=True, exist_ok=True)

    image = torch.zeros(*size, 3, dtype=torch.uint8)
    program = _trace(model, image)
    program.model.metadata_props["classes"] = json.dumps(trained.classes)
    if trained.cfg.bands is not None:
        program.model.metadata_props["bands"] = json.dumps(trained.cfg.bands)
    if tiling is not None:
        program.model.metadata_props["scale"] = json.dumps(tiling.scale)
    contents = program.model_proto.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
        session.run(None, {"image": image.numpy()})
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise refusal(model, f"ONNX Runtime cannot run its graph ({error})") from error
    with written_whole(out) as partial:
        partial.write_bytes(contents)
    print(f"Wrote {out}. It takes {size[0]}×{size[1]}×3 uint8 pixels in BGR order.")
    if tiling is not None and tiling.scale != 1:
        print(f"Resize images by {tiling.scale:g} first, as in training.")


def _use_our_extractor(model: Mapping[str, Any]) -> None:
    """The stock extractors branch on the RoIs of each level. Ours computes the same and can be traced."""
    extractor = model.get("roi_head", {}).get("bbox_roi_extractor")
    if isinstance(extractor, dict) and type_of(extractor) in _STOCK_EXTRACTORS:
        extractor["type"] = "mmrot_ops.PyramidRoIExtractor"


def _trace(model: Any, image: Tensor) -> Any:
    try:
        with torch.no_grad(), _without_opencv(model):
            return torch.onnx.export(
                DetectorGraph(model).eval(),
                (image,),
                input_names=["image"],
                output_names=["boxes", "scores", "labels"],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise refusal(model, f"a part of it cannot be traced ({cause})") from error


@contextmanager
def _without_opencv(model: Any) -> Iterator[None]:
    """Oriented R-CNN's coder asks OpenCV for the rectangle around four points that are already one."""
    if not any(
        type(getattr(part, "bbox_coder", None)).__name__ == "MidpointOffsetCoder" for part in model.modules()
    ):
        yield
        return
    from mmrotate.models.task_modules.coders import delta_midpointoffset_rbbox_coder as coder

    stock, coder.qbox2rbox = coder.qbox2rbox, _box_of_rectangle
    try:
        yield
    finally:
        coder.qbox2rbox = stock


def _box_of_rectangle(corners: Tensor) -> Tensor:
    a, b, c, _ = corners.unflatten(-1, (4, 2)).unbind(-2)
    sides = torch.stack([b - a, c - b], -2)
    first, second = sides.square().sum(-1, keepdim=True).sqrt().unbind(-2)
    # The longer side gives the more exact angle.
    x, y = torch.where(first >= second, sides[..., 0, :], sides[..., 1, :]).split(1, -1)
    return torch.cat(
        [(a + c) / 2, torch.maximum(first, second), torch.minimum(first, second), y.atan2(x)], -1
    )
