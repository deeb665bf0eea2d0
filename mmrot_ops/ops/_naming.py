"""Lets a function name only those of an op's arguments that it uses."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

Result = TypeVar("Result")


class ByName(Generic[Result]):
    """Calls a function with the values that its parameters name. A `NamedTuple` names its fields."""

    def __init__(self, function: Callable[..., Result], known: Collection[str] | None = None) -> None:
        self.function = function
        self.parameters = [
            (name, parameter.annotation if hasattr(parameter.annotation, "_fields") else None)
            for name, parameter in inspect.signature(function).parameters.items()
        ]
        self.names = [n for name, group in self.parameters for n in (group._fields if group else [name])]
        if known is not None and (unknown := [name for name in self.names if name not in known]):
            raise TypeError(f"{function.__name__} asks for {unknown}, but can have only {list(known)}")

    def __call__(self, values: Mapping[str, object]) -> Result:
        return self.function(
            *[
                group._make([values[field] for field in group._fields]) if group else values[name]
                for name, group in self.parameters
            ]
        )
