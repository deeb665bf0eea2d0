"""Values and gradients of a function, in a form that `assert_close` can compare."""

import torch
from torch.utils._pytree import tree_leaves


def mixed_gradients(outputs, inputs, prepare=lambda tensor: tensor):
    """The gradients of a fixed random mix of the outputs. Unlike a sum, it tells the elements apart."""
    tracked = [output for output in tree_leaves(outputs) if output.requires_grad]
    generator = torch.Generator().manual_seed(1)
    # Eighths are exact in every dtype. None is zero, which would hide its element.
    eighths = torch.cat([torch.arange(-8, 0), torch.arange(1, 9)]) / 8
    mix = [prepare(eighths[torch.randint(16, o.shape, generator=generator)].to(o)) for o in tracked]
    return torch.autograd.grad(tracked, inputs, mix, materialize_grads=True)


def with_mixed_gradients(function, *args, **kwargs):
    """The output, then a gradient for each argument that asks for one and each parameter of a module."""
    inputs = [t for t in tree_leaves([args, kwargs]) if isinstance(t, torch.Tensor) and t.requires_grad]
    if isinstance(function, torch.nn.Module):
        inputs += [parameter for _, parameter in sorted(function.named_parameters())]
    output = function(*args, **kwargs)
    return output, *mixed_gradients(output, inputs)


def with_sum_gradients(function, *args, leading=1, **kwargs):
    """The output, then the gradient of its sum for each of the `leading` arguments."""
    inputs = [tensor.detach().requires_grad_() for tensor in args[:leading]]
    output = function(*inputs, *args[leading:], **kwargs)
    return output.detach(), *torch.autograd.grad(output, inputs, torch.ones_like(output))
