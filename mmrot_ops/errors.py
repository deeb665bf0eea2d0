"""The error for input that the user can correct."""

import os
import sys
from collections.abc import Sequence

_SHOWN = 20


class InputError(ValueError):
    """Bad data, weights or options. The commands print its message without a traceback."""


def missing_extra(package: str, extra: str) -> str:
    """What to tell a user who lacks `package`. A `pip install` of our bare name would find nothing."""
    return (
        f"{package} is missing: this needs the extra mmrot_ops[{extra}]. In the mmrot_ops source, run "
        f'`pip install --no-build-isolation ".[{extra}]"`; from a wheel, `pip install "FILE.whl[{extra}]"`'
    )


def raise_problems(problems: Sequence[str], advice: str = "") -> None:
    """Raise one error that lists the first of these problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        rest = [f"... and {len(problems) - _SHOWN} more. {advice}"] if len(problems) > _SHOWN else []
        raise InputError("\n  ".join([f"{len(problems)} problems:", *problems[:_SHOWN], *rest]))


def notify(text: str) -> None:
    """Tell the user of a choice that was made for them. Of several processes, the first speaks."""
    if os.environ.get("RANK", "0") == "0":
        print(f"Note: {text}", file=sys.stderr)
