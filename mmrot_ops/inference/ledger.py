"""Keeps a record of the files that we wrote in a folder, so that we replace no others."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from ..files import written_whole

LEDGER = ".mmrot_ops_results"


class Ledger:
    """A line per write, with the file's name and hash. A file that was edited since is no longer ours."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hashes: dict[str, set[str]] = defaultdict(set)
        self._read()

    def _read(self) -> None:
        path = self.folder / LEDGER
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with contextlib.suppress(ValueError, TypeError):  # A killed run may leave half a line.
                name, digest = json.loads(line)
                self._hashes[name].add(digest)

    def __len__(self) -> int:
        return len(self._hashes)

    def is_ours(self, name: str) -> bool:
        path = self.folder / name
        return name in self._hashes and path.is_file() and _hash(path.read_bytes()) in self._hashes[name]

    def check(self, name: str) -> None:
        if not os.path.lexists(self.folder / name) or self.is_ours(name):
            return
        self._read()  # Another run, or another rank, may have written it since.
        if not self.is_ours(name):
            cause = (
                "has been changed since it was written" if name in self._hashes else "is no earlier result"
            )
            raise InputError(
                f"{self.folder / name}: would be overwritten, and {cause}; choose another folder"
            )

    def enter(self, name: str, contents: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        digest = _hash(contents)
        if digest not in self._hashes[name]:
            self._hashes[name].add(digest)
            with (self.folder / LEDGER).open("a") as file:
                file.write(f"\n{json.dumps([name, digest])}")

    def write(self, name: str, contents: bytes) -> None:
        self.check(name)
        self.enter(name, contents)  # First, so that no crash leaves a file of ours unlisted.
        (self.folder / name).parent.mkdir(exist_ok=True)
        with written_whole(self.folder / name) as partial:
            partial.write_bytes(contents)

    def remove(self, name: str) -> None:
        if self.is_ours(name):
            (self.folder / name).unlink()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for the other runs that share the folder, and learn what they wrote."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / LEDGER).open("a") as lock:
            with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._read()
            yield


def _hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
