"""Declares cures, and applies each when its module is imported."""

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .. import CureFinder, supplies_ext

Patch = Callable[[Any], None]


@dataclass(frozen=True)
class Cure:
    module: str
    versions: str
    """The releases of the module's package that have the fault, as a version specifier."""
    fault: str
    patch: Patch
    before: bool
    needs_our_ext: bool
    """Whether to leave the fault alone beside a compiled mmcv. That holds for all of mmcv's own."""

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def applies(self) -> bool:
        """Whether the cure is due with what is installed. This imports the package."""
        from packaging.specifiers import SpecifierSet

        if self.needs_our_ext and not supplies_ext():
            return False
        # Not from metadata: these packages are often run from a checkout, and mmcv has two names.
        version = importlib.import_module(f"{self.package}.version").__version__
        return SpecifierSet(self.versions).contains(version, prereleases=True)

    def __str__(self) -> str:
        return f"{self.package}{self.versions}: {self.fault}"


CURES: list[Cure] = []


def cure(
    module: str, versions: str, fault: str, before: bool = False, needs_our_ext: bool = False
) -> Callable[[Patch], Patch]:
    """Have the decorated function called with `module` just after its body runs, or just `before`."""

    def declare(patch: Patch) -> Patch:
        CURES.append(
            Cure(module, versions, fault, patch, before, needs_our_ext or module.startswith("mmcv."))
        )
        return patch

    return declare


class _CuringLoader:
    def __init__(self, loader: Any, cures: list[Cure]) -> None:
        self._loader = loader
        self._cures = cures

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        due = [cure for cure in self._cures if cure.applies()]
        for cure in due:
            if cure.before:
                cure.patch(module)
        self._loader.exec_module(module)
        for cure in due:
            if not cure.before:
                cure.patch(module)


def find_cured_spec(name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
    """The spec that the other finders give, with a loader that also cures. None if `name` has no cure."""
    cures = [cure for cure in CURES if cure.module == name]
    if not cures:
        return None
    for finder in sys.meta_path:
        if finder is not CureFinder and (spec := finder.find_spec(name, path, target)):
            spec.loader = _CuringLoader(spec.loader, cures)  # type: ignore[assignment]
            return spec
    return None
