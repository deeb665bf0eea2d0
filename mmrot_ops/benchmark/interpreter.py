"""Calls functions of this package in another Python, which has its own torch and its own mmcv."""

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]


class Interpreter:
    """A child process, started by the first call. `path` comes first on its `sys.path`."""

    def __init__(self, python: str, path: Sequence[Path] = ()) -> None:
        self._python, self._path = python, path
        self._process: Any = None

    def _start(self) -> None:
        # A link shows it this package alone: the folder around it may hold another torch.
        self._folder = tempfile.TemporaryDirectory()
        Path(self._folder.name, PACKAGE.name).symlink_to(PACKAGE)
        path = [*(str(p.resolve()) for p in self._path), self._folder.name, os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "KMP_BLOCKTIME": "1",  # ms; by default LLVM's idle threads spin on into the next contender's turn
        }
        self._connection, theirs = Pipe()
        with theirs:  # What a peer prints goes to stderr, clear of our table.
            command = [self._python, "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
            self._process = subprocess.Popen(command, stdout=2, pass_fds=[theirs.fileno()], env=environment)

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
        """Return `function(*arguments)`. After `timeout` seconds the child is ended."""
        if self._process is None:
            self._start()
        try:
            # Not `send`, whose pickler would have torch move each tensor to shared memory.
            self._connection.send_bytes(pickle.dumps((function, arguments)))
            if not self._connection.poll(timeout):
                self.close()
                raise TimeoutError(f"no answer within {timeout:g} s")
            result, error = self._connection.recv()
        except (ConnectionError, EOFError):
            status = self._process.wait()
            self.close()
            raise RuntimeError(f"{self._python} ended with status {status}") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._folder.cleanup()
            self._process = None


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        reply: tuple[Any, Exception | None]
        try:
            reply = function(*arguments), None
        except ImportError as error:
            reply = None, ImportError(str(error))
        except Exception as error:
            # CUDA's errors go on with lines of advice, and reports quote the last line.
            headline = f"{type(error).__name__}: {error}".splitlines()[0]
            reply = None, RuntimeError(f"in {sys.executable}:\n{traceback.format_exc()}{headline}")
        connection.send_bytes(pickle.dumps(reply))
        del reply, arguments
