"""What a step costs the host of a GPU, counted on any device: operators dispatched, and waits."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_LAUNCH_NOTHING = frozenset(
    [
        "empty",
        "empty_like",
        "empty_strided",
        "new_empty",
        "new_empty_strided",
        "lift_fresh",
        "promote_types",
        "_unsafe_view",
    ]
)
_SUPPRESSIONS = frozenset({"nms", "nms_rotated", "nms_quadri", "soft_nms"})


@dataclass
class HostCost:
    """Both by name. One of our ops counts once, whatever it launches."""

    operators: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)


@contextmanager
def host_cost() -> Iterator[HostCost]:
    cost = HostCost()
    with _Operators(cost), _Copies(cost):
        yield cost


def _waits(operator: Any, name: str, arguments: tuple) -> bool:
    """Whether the host needs the result, or its size."""
    if name in ("index", "index_put", "index_put_"):
        by_mask = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        return by_mask and (name == "index" or arguments[2].numel() > 1)  # One value is a masked fill.
    by_data = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return name in _SUPPRESSIONS or bool(by_data.intersection(operator.tags))


class _Operators(TorchDispatchMode):
    def __init__(self, cost: HostCost) -> None:
        super().__init__()
        self.cost = cost

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in _LAUNCH_NOTHING:
            self.cost.operators[name] += 1
        if _waits(operator, name, args):
            self.cost.waits[name] += 1
        return operator(*args, **(kwargs or {}))


class _Copies(TorchFunctionMode):
    """Copies to the host, which dispatch no operator on a CPU."""

    def __init__(self, cost: HostCost) -> None:
        super().__init__()
        self.cost = cost

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.tolist, torch.Tensor.cpu):
            self.cost.waits[function.__name__] += 1
        return function(*args, **(kwargs or {}))
