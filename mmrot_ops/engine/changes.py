"""Says in words how one config differs from another."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from ..config_files import type_of


def list_changes(old: Mapping[str, Any], new: Mapping[str, Any], path: str = "") -> Iterator[str]:
    """A line for each dict, and each list of dicts, that has changed."""
    parts: list[str] = []
    below: list[str] = []
    for key, value in new.items():
        was: Any = old.get(key)
        if value == was or key == "_scope_":
            continue
        where = f"{path}.{key}" if path else key
        if _are(dict, was, value):
            below += list_changes(was, value, where)
        elif _are(list, was, value) and _are(dict, *was, *value):
            below += _list_steps(was, value, where)
        else:
            parts.append(f"{key}={value!r}" + ("" if was is None else f" (was {was!r})"))
    if removed := [key for key in old if key not in new and key != "_scope_"]:
        parts.append(f"removed {', '.join(removed)}")
    if parts:
        yield (f"{path}: " if path else "") + "; ".join(parts)
    yield from below


def _list_steps(old: list[dict], new: list[dict], path: str) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(None, list(map(type_of, old)), list(map(type_of, new)), autojunk=False)
    removed: list[str] = []
    added: list[str] = []
    below: list[str] = []
    for tag, i1, i2, j1, j2 in matcher.get_opcodes():
        if tag == "equal":
            for i, j in zip(range(i1, i2), range(j1, j2), strict=True):
                below += list_changes(old[i], new[j], f"{path}.{j}")
        else:
            removed += map(type_of, old[i1:i2])
            added += map(type_of, new[j1:j2])
    verbs = {"removed": removed, "added": added}
    if parts := [f"{verb} {', '.join(steps)}" for verb, steps in verbs.items() if steps]:
        yield f"{path}: {'; '.join(parts)}"
    yield from below


def _are(kind: type, *values: Any) -> bool:
    return all(isinstance(value, kind) for value in values)
