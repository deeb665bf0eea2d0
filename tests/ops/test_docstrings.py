import doctest

import pytest
import torch

from mmrot_ops import ops


@pytest.mark.parametrize("name", ops.__all__)
def test_the_example_runs_as_shown(name):
    function = getattr(ops, name)
    test = doctest.DocTestParser().get_doctest(
        function.__doc__, {"torch": torch, name: function}, name, None, 0
    )
    assert test.examples
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
