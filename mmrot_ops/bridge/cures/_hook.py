"""Declares cures, and applies each when its module is imported and has the fault."""

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from operator import attrgetter
from types import ModuleType
from typing import Any

from .. import CureFinder, supplies_ext

Patch = Callable[[Any], AbstractContextManager[None] | None]
"""Changes a module. One that comes before its body may return a context for the body to run in."""
Symptom = Callable[[Any], bool]
"""Whether a module needs a cure. Not by its version: forks and checkouts number themselves freely."""


def defines(*names: str) -> Symptom:
    """The module has these, such as `"Class.method"`. For a cure that changes no right result."""

    def symptom(module: Any) -> bool:
        try:
            attrgetter(*names)(module)
        except AttributeError:
            return False
        return True

    return symptom


def mentions(text: str) -> Symptom:
    """The module's source holds this text. It can be asked before the module has run."""
    return lambda module: text in (module.__loader__.get_source(module.__name__) or "")


@dataclass
class Cure:
    module: str
    fault: str
    symptom: Symptom
    patch: Patch
    before: bool
    needs_our_ext: bool
    """Whether to leave the fault alone beside a compiled mmcv. That holds for all of `mmcv.ops`."""
    applied: bool = False

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def apply_if_due(self, module: ModuleType) -> AbstractContextManager[None] | None:
        if (self.needs_our_ext and not supplies_ext()) or not self.symptom(module):
            return None
        self.applied = True
        return self.patch(module)

    def applies(self) -> bool:
        """Whether what is installed gets the cure. This imports its module."""
        parts = self.module.split(".")
        if all(find_spec(".".join(parts[: depth + 1])) for depth in range(len(parts))):
            importlib.import_module(self.module)
        return self.applied

    def __str__(self) -> str:
        return f"{self.package}: {self.fault}"


CURES: list[Cure] = []


def cure(
    module: str, fault: str, symptom: Symptom, before: bool = False, needs_our_ext: bool = False
) -> Callable[[Patch], Patch]:
    """Have the decorated function called with `module` just after its body runs, or just `before`."""

    def declare(patch: Patch) -> Patch:
        in_a_wrapper = module.startswith("mmcv.ops.")
        CURES.append(Cure(module, fault, symptom, patch, before, needs_our_ext or in_a_wrapper))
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
        with ExitStack() as contexts:
            for cure in self._cures:
                if cure.before and (context := cure.apply_if_due(module)):
                    contexts.enter_context(context)
            self._loader.exec_module(module)
        for cure in self._cures:
            if not cure.before:
                cure.apply_if_due(module)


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


def cure_imported_modules() -> None:
    """Cure the modules that were imported before the hooks were there."""
    for cure in CURES:
        if not cure.before and (module := sys.modules.get(cure.module)):
            cure.apply_if_due(module)
