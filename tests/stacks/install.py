"""Builds a stack from its lines in docs/install.md, and keeps it under build/stacks for the next run.

Two things are not done again: torch is this environment's, and our libraries are the ones built in place.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tests.support.commands import ROOT

CACHE = ROOT / "build/stacks"
TITLES = {
    "onedl": "The onedl forks",
    "mmdet33": "mmdet 3.3.0 with mmrotate",
    "compiled": "A compiled mmcv",
    "mmrotate0": "mmrotate 0.3.4",
}
TORCH = re.compile(r"torch|torchvision|triton|(nvidia|cuda)[-_].*", re.IGNORECASE)
# Without a setup.py, pip finds the same requirements and compiles nothing.
PROJECT_FILES = ["pyproject.toml", "README.md", "mmrot_ops/__init__.py"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
# A wheel that pip built earlier would hide a line that can no longer build it.
ENVIRONMENT |= {"PIP_NO_CACHE_DIR": "1", "PIP_COMPILE": "0"}


@dataclass(frozen=True)
class Stack:
    folder: Path
    path: tuple[Path, ...] = ()
    """Folders of packages that stand before the stack's own."""

    @property
    def python(self):
        return self.folder / "build/env/bin/python"

    @property
    def packages(self):
        return next(self.folder.glob("build/env/lib/python3.[0-9][0-9]/site-packages"))

    @property
    def environment(self):
        return ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, self.path))}

    def output(self, *arguments, cwd=ROOT):
        command = [self.python, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
        return done.stdout

    def but_with(self, requirement):
        """This stack with another release of one package."""
        target = self.folder / requirement
        if not target.exists():
            self.output("-m", "pip", "install", "--no-deps", "--target", target, requirement)
        return Stack(self.folder, (target, *self.path))


def documented_lines(name):
    page = (ROOT / "docs/install.md").read_text()
    return re.search(rf"^### {re.escape(TITLES[name])}\n\n```sh\n(.*?)```", page, re.MULTILINE | re.DOTALL)[1]


def lend_torch(stack):
    """From outside the new environment, where pip sees it and will never uninstall it."""
    lent = stack.folder / "lent"
    lent.mkdir()
    for found in metadata.distributions():
        if TORCH.fullmatch(found.name):
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__", *os.listdir(lent)}:
                (lent / top).symlink_to(found.locate_file(top))
    (stack.packages / "lent.pth").write_text(f"{lent}\n")


def install(name):
    stack, lines = Stack(CACHE / name), documented_lines(name)
    requirements = (ROOT / "pyproject.toml").read_text().partition("[project.scripts]")[0]
    recipe = [lines, requirements, sys.prefix, metadata.version("torch")]
    stamp = stack.folder / hashlib.sha256(repr(recipe).encode()).hexdigest()
    if stamp.exists():
        return stack

    shutil.rmtree(stack.folder, ignore_errors=True)
    (stack.folder / "mmrot_ops").mkdir(parents=True)
    for file in PROJECT_FILES:
        shutil.copy(ROOT / file, stack.folder / file)
    if "micromamba create" not in lines:
        venv.create(stack.python.parents[1], symlinks=True, with_pip=True)
        lend_torch(stack)
    activated = ENVIRONMENT | {"PATH": f"{stack.python.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", lines], cwd=stack.folder, env=activated, check=True)

    shutil.rmtree(stack.packages / "mmrot_ops")
    for entry in ("mmrot_ops", "mmrot_ops_bridge.pth"):
        (stack.packages / entry).symlink_to(ROOT / entry)
    stack.output("-m", "pip", "install", "pytest", "hypothesis")
    stamp.touch()
    return stack
