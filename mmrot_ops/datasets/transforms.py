"""The pipeline step that loads a tile."""

import hashlib
import os
from pathlib import Path

import numpy as np

from ..registry import TRANSFORMS
from .images import read_image
from .tiling import Window, cut_tile


@TRANSFORMS.register_module()
class LoadTile:
    """Loads an item of `DOTAFolderDataset`, in place of `LoadImageFromFile` and `Resize`.

    Args:
        cache_dir: Where to keep the decoded pixels of scenes that have several tiles, so that a scene is
            decoded once and not once per tile. Workers and ranks share it.
    """

    def __init__(self, cache_dir: str | None = None) -> None:
        self.cache_dir = None if cache_dir is None else Path(cache_dir)

    def __call__(self, results: dict) -> dict:
        path = Path(results["img_path"])
        if self.cache_dir is None or results.get("whole", True):
            scene = read_image(path)
        else:
            scene = _read_cached(path, self.cache_dir)
        window = results.get("window") or Window(0, 0, scene.shape[1], scene.shape[0])
        tile = cut_tile(scene, window, results.get("tile_scale", 1))
        results.update(img=tile, img_shape=tile.shape[:2], ori_shape=tile.shape[:2], scale_factor=(1.0, 1.0))
        return results


def _read_cached(path: Path, cache_dir: Path) -> np.ndarray:
    status = path.stat()
    key = hashlib.sha256(ascii((path.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()
    cached = cache_dir / f"{key}.npy"
    if not cached.exists():
        cache_dir.mkdir(parents=True, exist_ok=True)
        partial = cache_dir / f"{key}.{os.uname().nodename}.{os.getpid()}.npy"
        np.save(partial, read_image(path))
        partial.replace(cached)
    return np.load(cached, mmap_mode="r")
