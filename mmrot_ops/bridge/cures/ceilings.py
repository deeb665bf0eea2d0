"""Lets mmdet and mmrotate import beside releases that they work with, but refuse by number."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ._hook import cure

# A package and its releases, then what they refuse. `make test-stacks` runs each pair.
_TESTED = [
    ("mmdet", ("3.1.0", "3.3.0"), "mmcv", "2.2.0"),
    # In this order, mmdet is imported while mmcv still has its true number.
    ("mmrotate", ("1.0.0rc1",), "mmdet", "3.3.0"),
    ("mmrotate", ("1.0.0rc1",), "mmcv", "2.2.0"),
]


def _bound(module: Any, needed: str, end: str) -> str | None:
    source = module.__loader__.get_source(module.__name__) or ""
    found = re.search(rf"^{needed}_{end}_version = ['\"](.+?)['\"]", source, re.MULTILINE)
    return found[1] if found else None


def _refuses(releases: tuple[str, ...], needed: str, release: str, module: Any) -> bool:
    ceiling = _bound(module, needed, "maximum")
    if not (ceiling and _bound(module, needed, "minimum")) or import_module(needed).__version__ != release:
        return False
    from mmengine.utils import digit_version

    own = import_module(f"{module.__name__}.version").__version__
    return own in releases and digit_version(ceiling) <= digit_version(release)


def _declare(package: str, releases: tuple[str, ...], needed: str, release: str) -> None:
    symptom = functools.partial(_refuses, releases, needed, release)

    @cure(package, f"refuses {needed} {release} by its number alone", symptom, before=True)
    @contextmanager
    def pass_for_the_oldest(module: Any) -> Iterator[None]:
        """Only while the package's `__init__`, which holds little but the checks, runs."""
        other: Any = import_module(needed)
        other.__version__ = _bound(module, needed, "minimum")
        try:
            yield
        finally:
            other.__version__ = release


for _row in _TESTED:
    _declare(*_row)
