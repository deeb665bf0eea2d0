"""Recovers the scale of training for a checkpoint that does not record it, from the training images."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config_files import datasets_of
from ..datasets.images import IMAGE_SUFFIXES, list_files, open_image
from .config_text import stored_config
from .resizing import Sizes, as_trained

_MEASURED = 12  # images of each dataset; most types must be decoded to be measured


def measure_resizing(checkpoint: Mapping[str, Any], steps: list) -> tuple[dict[str, Any], Path] | None:
    """The record's "resizing" and the folder that it was measured in, if the stored config's images exist."""
    try:
        cfg = Config({"train_dataloader": (stored_config(checkpoint) or {})["train_dataloader"]})
        datasets = datasets_of(cfg.train_dataloader)
        folders = [Path(d.get("data_root") or "", d["data_prefix"]["img_path"]) for d in datasets]
        fed, _ = as_trained(cfg, steps, sum(map(_sizes_in, folders), Counter()))
        return fed["resizing"], folders[0]
    except (OSError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None  # The images have gone, or the config, which can hold anything, names none.


def _sizes_in(folder: Path) -> Sizes:
    paths = list(list_files(folder, IMAGE_SUFFIXES)[0].values())
    chosen = paths[:: len(paths) // _MEASURED + 1]
    return Counter((image.height, image.width) for image in map(open_image, filter(Path.is_file, chosen)))
