"""A derivative that an op lacks raises. It is never a silent zero."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from mmrot_ops import ops
from tests.ops.table.sampling import convolving
from tests.ops.test_table import over_rows
from tests.support.compare import map_tensors

# These have second derivatives.
OF_ANY_ORDER = (ops.active_rotated_filter, ops.masked_conv2d)
with_kernels = over_rows(lambda row: row.differentiable and row.op not in OF_ANY_ORDER)


@with_kernels
def test_a_second_derivative_raises_and_the_first_is_unharmed(row, device):
    arguments = row.arguments(device=device)
    inputs = [t.requires_grad_() for t in row.sample.leaves(arguments)]
    loss = tree_leaves(row.op(**arguments))[0].square().sum()
    plain = torch.autograd.grad(loss, inputs, retain_graph=True)
    tracked = torch.autograd.grad(loss, inputs, create_graph=True)
    torch.testing.assert_close(
        tracked, plain, rtol=1e-5, atol=1e-5 * max(g.abs().max().item() for g in plain)
    )
    with pytest.raises(NotImplementedError, match="has no second derivative"):
        torch.autograd.grad(tracked[0].square().sum(), inputs[0])


def test_a_gradient_penalty_raises_even_where_the_incoming_gradient_is_constant():
    arguments = map_tensors(convolving(False, padding=1)(), torch.Tensor.requires_grad_)
    (gradient,) = torch.autograd.grad(
        ops.deform_conv2d(**arguments).sum(), arguments["input"], create_graph=True
    )
    with pytest.raises(NotImplementedError, match="deform_conv has no second derivative"):
        torch.autograd.grad(gradient.square().sum() + arguments["weight"].sum(), arguments["weight"])


@with_kernels
def test_a_forward_mode_derivative_raises(row, device):
    arguments = row.arguments(device=device)
    name = row.differentiable[0]
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        row.op(**arguments | {name: map_tensors(arguments[name], lambda t: forward_ad.make_dual(t, t))})
