import doctest

import pytest
import torch

from mmrot_ops import ops

WITH_EXAMPLES = [name for name in ops.__all__ if ">>>" in getattr(ops, name).__doc__]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs_as_shown(name):
    function = getattr(ops, name)
    test = doctest.DocTestParser().get_doctest(
        function.__doc__, {"torch": torch, name: function}, name, None, 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
