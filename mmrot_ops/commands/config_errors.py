"""Tells a mistake in a config from a fault in the code, where mmengine's builders raise for both."""

import difflib
import traceback
from typing import Any

_BUILDERS = ("build_from_cfg", "build_scheduler_from_cfg", "build_dataloader")


def explain(error: KeyError | TypeError) -> str | None:
    """A message, if the error is that a config's node names a type or an argument that does not exist."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in frames:  # The optimizer's constructor does not check its look-up.
        if frame.f_locals.get("optimizer_cls", "") is None and "OPTIMIZERS" in frame.f_globals:
            return _no_such_type(frame.f_locals["optimizer_cfg"]["type"], frame.f_globals["OPTIMIZERS"])

    # A constructor often passes the arguments that it does not know on to its base class.
    builder = next((frame for frame in reversed(frames) if frame.f_code.co_name != "__init__"), None)
    if builder is None or builder.f_code.co_name not in _BUILDERS:
        return None
    names = builder.f_locals
    if isinstance(error, TypeError):
        if "unexpected keyword argument" not in str(error) and "required positional" not in str(error):
            return None
        built = getattr(names.get("obj_cls", names.get("scheduler_cls")), "__name__", "a data loader")
        return f"The config's arguments for {built} do not fit: {error}"
    if builder is not frames[-1] or "registry" not in names:
        return None
    if (kind := names.get("obj_type", names.get("scheduler_type"))) is None:
        return f"A {names['registry'].name} in the config has no type: {dict(names['cfg'])}"
    return _no_such_type(kind, names["registry"])


def _no_such_type(kind: str, registry: Any) -> str:
    scoped = [
        f"{scope}.{name}" for scope, child in registry.root.children.items() for name in child.module_dict
    ]
    given_scope, _, given_name = kind.rpartition(".")
    # Packages share names. The one that the config gave comes last, and so wins.
    known = sorted([*registry.root.module_dict, *scoped], key=lambda n: n.rpartition(".")[0] == given_scope)
    folded = {name.rpartition(".")[2].casefold(): name for name in known}
    close = difflib.get_close_matches(given_name.casefold(), folded, n=1, cutoff=0.7)
    advice = f"Did you mean {folded[close[0]]!r}?" if close else "One of your own needs `custom_imports`"
    return f"The config names the type {kind!r}, but there is no such {registry.name}. {advice}"
