"""`mmrot-ops predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..datasets.images import IMAGE_SUFFIXES, list_files, open_image
from ..errors import InputError, notify, raise_problems
from .detector import Detector
from .mirroring import MIRRORS_NOTE
from .results import ResultFolder


def predict(
    config: str | None,
    checkpoint: str,
    images: Path,
    out: Path,
    score_thr: float = 0.3,
    merge_classes: bool = False,
    draw: bool = True,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    bands: str | None = None,
) -> None:
    """Detect objects in an image or a folder of them. An unreadable image fails the run after the others."""
    if not 0 <= score_thr <= 1:
        raise InputError(f"--score-thr must be from 0 to 1, but is {score_thr}")
    paths = _find_images(images)
    options = {**(cfg_options or {}), **({} if bands is None else {"bands": bands})}
    detector = Detector(config, checkpoint, device, options)
    results = ResultFolder(out, detector.classes)
    results.claim(paths)
    if detector.tiling is not None and detector.tiling.mirrors:
        notify(MIRRORS_NOTE)

    records, problems = [], []
    try:
        for name, path in tqdm(paths.items(), unit="image", disable=len(paths) == 1):
            image = None  # Two scenes at once would double the memory.
            try:
                image = open_image(path, detector.bands)
                found = detector(image, score_thr, merge_classes, progress=True)
                records.append(results.save_rows(name, path, image, found))
                if draw:
                    results.save_drawing(name, image, found)
            except InputError as error:
                problems.append(str(error))
    finally:  # After Ctrl-C too, the summary lists the images that are done.
        results.save_summary(records, keep_earlier=True)
    count = sum(len(record["detections"]) for record in records)
    print(f"Objects: {count}. Images: {len(records)}. Results: {out}")
    raise_problems(problems)


def _find_images(source: Path) -> dict[str, Path]:
    if source.is_file():
        return {source.stem: source}
    if not source.is_dir():
        raise InputError(f"{source}: no such image or folder")
    images, others, clashes = list_files(source, IMAGE_SUFFIXES)
    raise_problems(clashes)
    if not images:
        raise InputError(
            f"{source}: holds no image ({', '.join(IMAGE_SUFFIXES)}); subfolders are not searched"
        )
    if others:
        print(f"Skipped {len(others)} entries that are not images, such as {others[0].name}")
    return images
