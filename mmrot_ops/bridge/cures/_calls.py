"""Changes one tensor method inside one upstream function, so that the function need not be copied."""

import functools
from collections.abc import Callable
from typing import Any


def with_method(
    function: Callable[..., Any], name: str, substitute: Callable[..., Any]
) -> Callable[..., Any]:
    """`function`, with `substitute` standing for `Tensor.<name>` in its own thread while it runs."""
    import torch

    method = getattr(torch.Tensor, name)

    class Substitution(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return (substitute if func is method else func)(*args, **(kwargs or {}))

    @functools.wraps(function)
    def substituted(*args: Any, **kwargs: Any) -> Any:
        with Substitution():
            return function(*args, **kwargs)

    return substituted
