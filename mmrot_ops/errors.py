"""The error for input that the user can correct."""

from collections.abc import Sequence

_SHOWN = 20


class InputError(ValueError):
    """Bad data, weights or options. The commands print its message without a traceback."""


def raise_problems(problems: Sequence[str], advice: str = "") -> None:
    """Raise one error that lists the first of these problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        rest = [f"... and {len(problems) - _SHOWN} more. {advice}"] if len(problems) > _SHOWN else []
        raise InputError("\n  ".join([f"{len(problems)} problems:", *problems[:_SHOWN], *rest]))
