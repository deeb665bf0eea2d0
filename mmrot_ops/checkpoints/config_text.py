"""Reads the config that mmengine stores in a checkpoint as text, without running it."""

import ast
import contextlib
import math
from collections.abc import Mapping
from typing import Any

_NAMES = {"inf": math.inf, "nan": math.nan}


def stored_config(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """The top-level keys of `meta.cfg` whose values are plain data. None if it has no such text.

    Nothing in it has been checked: a `type` in it must not be built until `unknown_types` has passed it.
    """
    text = checkpoint["meta"].get("cfg")
    if not isinstance(text, str):
        return None
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    values = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    values[name] = _literal(value)
    return values


def _literal(node: ast.expr | None) -> Any:
    """`ast.literal_eval`, and what else mmengine prints: `dict(...)`, `dict({...})`, `inf` and `nan`."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=args, keywords=keywords) if all(k.arg for k in keywords):
            return dict(*map(_literal, args), **{str(k.arg): _literal(k.value) for k in keywords})
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_literal, keys), map(_literal, values), strict=True))
        case ast.List(elts=items):
            return list(map(_literal, items))
        case ast.Tuple(elts=items):
            return tuple(map(_literal, items))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.Constant(value=value):
            return value
    raise ValueError("not plain data")
