"""The folder of one training run."""

import contextlib
import fcntl
import itertools
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ..errors import InputError

LAST_CHECKPOINT = "last_checkpoint"


@contextlib.contextmanager
def claim(given: Path | None, default: Path, resume: bool) -> Iterator[Path]:
    """Yield the run's folder, and keep other runs out of it.

    A new run refuses a given folder that holds checkpoints. If none is given, it takes the first free one
    of `default`, `default_2` and so on, and a resumed run takes the last that is there.
    """
    if given is not None:
        candidates: Iterator[Path] = iter([given])
    else:
        candidates = (
            default.with_name(default.name + (f"_{n}" if n > 1 else "")) for n in itertools.count(1)
        )
        if resume:
            candidates = iter([default, *itertools.takewhile(Path.is_dir, candidates)][-1:])

    for folder in candidates:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            if not _take(lock):
                obstacle = "another run is training there. Wait for it"
            elif not resume and any(folder.glob("*.pth")):
                obstacle = "holds the checkpoints of an earlier run. Add `--resume` to go on with it"
            else:
                try:
                    yield folder.absolute()
                finally:
                    # A run that bad input stopped must not count as the newest.
                    if given is None and os.listdir(folder) == [".lock"]:
                        shutil.rmtree(folder)
                return
    raise InputError(f"{folder}: {obstacle}, or choose another `--work-dir`")


def _take(lock: TextIO) -> bool:
    try:
        # Unlike `flock`, this lock does not pass to data workers, which can outlive a killed run.
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # Some cluster file systems have no locks.
        pass
    return True


def last_whole_checkpoint(folder: Path) -> Path | None:
    """The one that `last_checkpoint` names, or failing that the latest whole one. None in a new folder."""
    steps = {path: re.fullmatch(r"(?:epoch|iter)_(\d+)", path.stem) for path in folder.glob("*.pth")}
    numbered = {path: int(match[1]) for path, match in steps.items() if match}
    candidates = sorted(numbered, key=numbered.__getitem__, reverse=True)
    if (folder / LAST_CHECKPOINT).exists():
        named = Path((folder / LAST_CHECKPOINT).read_text().strip())
        # The folder may have been moved or copied since, and the hook may save outside it.
        candidates = [folder / named.name, *candidates, named]
    found = next((path for path in candidates if zipfile.is_zipfile(path)), None)
    if found is None and steps:
        raise InputError(f"{folder}: holds no whole checkpoint to resume from. Choose another `--work-dir`")
    return found
