"""Supplies `mmcv._ext`, and cures upstream faults as their modules are imported.

Every interpreter runs `install` at start-up, so this module imports only what Python has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

CURED_PACKAGES = ("mmcv", "mmdet", "mmengine", "mmrotate")


class ExtFinder:
    """Stands last on `sys.meta_path`, and so loses to a compiled `mmcv._ext`."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "mmcv._ext":
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, EXT_SOURCE)


class CureFinder:
    """Stands first on `sys.meta_path`, and ignores every module that has no cure."""

    @classmethod
    def find_spec(
        cls, name: str, path: "list[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name.partition(".")[0] not in CURED_PACKAGES:
            return None
        from .cures import find_cured_spec

        return find_cured_spec(name, path, target)


EXT_SOURCE = os.path.join(os.path.dirname(__file__), "ext.py")
"""The `origin` in the spec of `mmcv._ext` when the bridge supplies it."""


def is_installed() -> bool:
    return ExtFinder in sys.meta_path


def supplies_ext() -> bool:
    """Whether `mmcv._ext` is ours, rather than compiled or missing. This imports mmcv."""
    from importlib.util import find_spec

    spec = find_spec("mmcv._ext")
    return spec is not None and spec.origin == EXT_SOURCE


def install() -> None:
    """Install the import hooks, unless `MMROT_OPS_BRIDGE=0`."""
    if os.environ.get("MMROT_OPS_BRIDGE") != "0" and not is_installed():
        sys.meta_path.insert(0, CureFinder)  # type: ignore[arg-type]
        sys.meta_path.append(ExtFinder)
        if any(package in sys.modules for package in CURED_PACKAGES):
            from .cures import cure_imported_modules

            cure_imported_modules()
