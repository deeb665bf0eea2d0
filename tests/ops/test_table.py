"""What holds for every op, on every device."""

import inspect

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from mmrot_ops import ops, reference
from tests.ops.table import all_rows
from tests.support.compare import assert_same, channels_last, evaluate, exact, map_tensors

ROWS = all_rows()


def over_rows(keep=lambda row: True):
    return pytest.mark.parametrize(
        "row, device", [pytest.param(r, d, id=f"{r.name}-{d}") for r in ROWS if keep(r) for d in r.devices]
    )


over_cases = pytest.mark.parametrize(
    "row, case, device",
    [pytest.param(r, c, d, id=f"{r.name}-{c}-{d}") for r in ROWS for c in r.cases for d in r.devices],
)


def test_every_public_op_has_a_sample_and_a_row():
    exported = [name for name, value in vars(ops).items() if inspect.isfunction(value)]
    assert sorted(row.name for row in ROWS) == sorted(exported) == ops.__all__ == reference.__all__


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_zeros_in_place_of_any_result_fail_the_loosest_comparison(row):
    expected = exact(row, row.arguments())
    for index, tensor in enumerate(expected):
        if not (tensor.is_floating_point() or tensor.any()):
            continue  # An index of 0 is right.
        zeroed = [*expected[:index], torch.zeros_like(tensor), *expected[index + 1 :]]
        with pytest.raises(AssertionError):
            assert_same(zeroed, expected, 2 * torch.finfo(torch.bfloat16).eps)


@over_cases
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
def test_values_and_gradients(row, case, device, dtype):
    arguments = row.arguments(case, device, dtype)
    tolerance = row.tolerance if dtype == torch.float32 else 1e-9
    assert_same(evaluate(row.op, row, arguments), exact(row, arguments), tolerance)


@over_rows(lambda row: row.differentiable)
def test_gradcheck(row, device):
    arguments = row.arguments(device=device, dtype=torch.float64)
    inputs, layout = tree_flatten(
        {n: arguments[n] for n in row.differentiable if arguments.get(n) is not None}
    )

    def function(*tensors):
        return row.op(**arguments | tree_unflatten(tensors, layout))

    noise = 0.0 if device == "cpu" else 1e-10  # atomic sums have no fixed order
    assert torch.autograd.gradcheck(
        function, [t.requires_grad_() for t in inputs], fast_mode=True, nondet_tol=noise
    )


@over_rows()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("everything", [False, True], ids=["features", "everything"])
def test_half_precision_only_rounds_the_result(row, device, dtype, everything):
    arguments = row.arguments(device=device)
    floats = [n for n, v in arguments.items() if isinstance(v, torch.Tensor) and v.is_floating_point()]
    for name in {*row.features, *(floats if everything else floats[: 0 if row.features else 1])} & {
        *arguments
    }:
        arguments[name] = map_tensors(arguments[name], lambda t: t.to(dtype))
    actual = evaluate(row.op, row, arguments)
    assert_same(actual, exact(row, arguments), 2 * torch.finfo(dtype).eps)
    if row.features:
        assert actual[0].dtype == dtype


def sliced(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


def reversed_strides(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


@over_cases
@pytest.mark.parametrize("layout", [sliced, channels_last, reversed_strides])
def test_strides_do_not_matter(row, case, device, layout):
    arguments = row.arguments(case, device)
    assert_same(evaluate(row.op, row, arguments, layout), evaluate(row.op, row, arguments), row.tolerance)


def takes_maps(row):
    """Attention's value has four axes too, but they are not an image's."""
    first = row.features[0] if row.features else "value"
    return first != "value" and tree_leaves(row.arguments()[first])[0].dim() == 4


@over_rows(takes_maps)
def test_output_keeps_the_memory_format(row, device):
    arguments = row.arguments(device=device)
    assert row.op(**arguments).is_contiguous()
    assert row.op(**map_tensors(arguments, channels_last)).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("row, case", [pytest.param(r, c, id=f"{r.name}-{c}") for r in ROWS for c in r.cases])
def test_thread_count_does_not_change_a_bit(row, case):
    arguments, before, results = row.arguments(case), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(evaluate(row.op, row, arguments))
    finally:
        torch.set_num_threads(before)
    assert_same(*results, row.tolerance if "weight" in row.features else 0)  # torch's products may differ


@over_rows()
def test_bad_arguments_are_named(row, device):
    assert row.bad
    for change, pattern in row.bad:
        arguments = row.arguments(device=device) | map_tensors(change, lambda t: t.to(device))
        with pytest.raises((TypeError, ValueError), match=pattern):
            row.op(**arguments)


@over_rows(lambda row: sum(isinstance(v, torch.Tensor) for v in row.arguments().values()) > 1)
def test_mixed_devices_are_refused(row, device):
    arguments = row.arguments(device=device)
    last = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)][-1]
    arguments[last] = arguments[last].to("meta" if device == "cpu" else "cpu")
    with pytest.raises(ValueError, match="must be on"):
        row.op(**arguments)


class RecordOurOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "mmrot_ops":
            self.calls.setdefault(op, (args, kwargs))
        return op(*args, **(kwargs or {}))


@over_rows()
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_opcheck(row, device, layout):
    with RecordOurOps() as record:
        evaluate(row.op, row, row.arguments(device=device), layout)
    for op, call in record.calls.items():
        forward = "backward" not in op.name()
        args, kwargs = tree_map_only(
            torch.Tensor, lambda t, f=forward: t.detach().requires_grad_(f and t.requires_grad), call
        )
        torch.library.opcheck(op, args, kwargs)


@over_rows()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
def test_autocast_lowers_only_convolutions(row, device, dtype):
    arguments = row.arguments(device=device)
    with torch.autocast(device, dtype):
        actual = evaluate(row.op, row, arguments)
    lowered = "weight" in row.features
    assert (actual[0].dtype == dtype) == lowered
    assert_same(
        actual, evaluate(row.op, row, arguments), 2 * torch.finfo(dtype).eps if lowered else row.tolerance
    )
