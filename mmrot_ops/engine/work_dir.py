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
    of `default`, `default_2` and so on. `resume` is for a given folder.
    """
    numbered = (default.with_name(default.name + (f"_{n}" if n > 1 else "")) for n in itertools.count(1))
    candidates = numbered if given is None else [given]
    for folder in candidates:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            if not _take(lock):
                obstacle = "another run is training there. Wait for it"
            elif not (resume and given) and _checkpoints(folder):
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


def default_folders(default: Path) -> list[Path]:
    """Those of `default`, `default_2` and so on that hold checkpoints, from the last that was written to."""
    name = re.compile(re.escape(default.name) + r"(?:_(\d+))?")
    ages = {
        folder: (max(path.stat().st_mtime for path in _checkpoints(folder)), int(match[1] or 1))
        for folder in default.parent.glob("*")
        if (match := name.fullmatch(folder.name)) and _checkpoints(folder)
    }
    return sorted(ages, key=ages.__getitem__, reverse=True)


def _last_named(folder: Path) -> list[Path]:
    return [Path(path.read_text().strip()) for path in folder.glob(LAST_CHECKPOINT)]


def _checkpoints(folder: Path) -> list[Path]:
    """The hook's `out_dir` can put them outside the folder, in another of the same name."""
    outside = [path for path in _last_named(folder) if path.parent.name == folder.absolute().name]
    return [path for path in (*folder.glob("*.pth"), *outside) if path.is_file()]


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
    for named in _last_named(folder):
        # The folder may have been moved or copied since, and the hook may save outside it.
        candidates = [folder / named.name, *candidates, named]
    found = next((path for path in candidates if zipfile.is_zipfile(path)), None)
    if found is None and steps:
        raise InputError(f"{folder}: holds no whole checkpoint to resume from. Choose another `--work-dir`")
    return found
