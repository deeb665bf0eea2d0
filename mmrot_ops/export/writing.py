"""Traces a trained detector, checks the graph and writes it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from ..checkpoints import open_trained
from ..config_files import type_of
from ..datasets.tiling import LONGEST_SIDE, Tiling
from ..errors import InputError
from ..files import written_whole
from ..inference.detector import load_model
from .graph import DetectorGraph
from .portable import scans_to_loops
from .support import check_supported, refusal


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
    trained.cfg.fuse = True  # The stock extractors branch on the RoIs of each level, which no trace can.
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
        program.model.metadata_props["overlap"] = json.dumps(tiling.overlap)
        program.model.metadata_props["halvings"] = json.dumps(tiling.halvings)
        program.model.metadata_props["mirrors"] = json.dumps(tiling.mirrors)
    proto = program.model_proto
    scans_to_loops(proto.graph)
    contents = proto.SerializeToString()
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
    if tiling is not None and tiling.halvings:
        scales = ", ".join(f"{scale:g}" for scale in tiling.scales[1:])
        print(
            f"Objects over {LONGEST_SIDE / tiling.scale:g} pixels long need more passes, at scale {scales}."
        )
    if tiling is not None and tiling.mirrors:
        print("It sees an image once. `test` and `predict` average four mirror images, and score higher.")


def _trace(model: Any, image: Tensor) -> Any:
    try:
        with torch.no_grad():
            DetectorGraph(model)(image)
    except RuntimeError as error:
        size = f"{image.shape[0]}×{image.shape[1]}"
        raise refusal(
            model, f"it cannot run on {size} pixels ({error}). Try a --size in multiples of 32"
        ) from error
    try:
        with torch.no_grad():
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
