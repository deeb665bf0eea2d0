"""Tells a mistake in a config from a fault in the code, where mmengine's builders raise for both."""

import difflib
import inspect
import traceback

_BUILDERS = ("build_from_cfg", "build_scheduler_from_cfg", "build_runner_from_cfg")


def explain(error: KeyError | TypeError) -> str | None:
    """A message, if the error is that a config's node names a type or an argument that does not exist."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    builders = [frame for frame in frames if frame.f_code.co_name in _BUILDERS]
    if not builders:
        return None
    scope, raised_there = builders[-1].f_locals, builders[-1] is frames[-1]
    kind = scope.get("obj_type", scope.get("scheduler_type"))
    if isinstance(error, TypeError):
        # A constructor often passes the arguments that it does not know on to its base class.
        in_constructors = all(
            f.f_code.co_name == "__init__" for f in frames[frames.index(builders[-1]) + 1 :]
        )
        about_arguments = "unexpected keyword argument" in str(error) or "required" in str(error)
        if in_constructors and about_arguments and inspect.isclass(scope.get("obj_cls")):
            return f"The config's arguments for {scope['obj_cls'].__name__} do not fit: {error}"
        return None
    if not raised_there:
        return None
    registry = scope["registry"]
    if not isinstance(kind, str):
        return f"A {registry.name} in the config has no type: {dict(scope['cfg'])}"
    names = [
        f"{child.scope}.{name}" for child in registry.root.children.values() for name in child.module_dict
    ]
    by_bare_name = {name.rpartition(".")[2]: name for name in [*registry.root.module_dict, *names]}
    close = difflib.get_close_matches(kind.rpartition(".")[2], by_bare_name, n=1, cutoff=0.7)
    advice = (
        f"Did you mean {by_bare_name[close[0]]!r}?" if close else "One of your own needs `custom_imports`"
    )
    return f"The config names the type {kind!r}, but there is no such {registry.name}. {advice}"
