"""Hypothesis, seeded and quick. As for the other fuzzers, set FUZZ_ROUNDS for a long run."""

import os

import pytest

hypothesis = pytest.importorskip("hypothesis")  # The tests of the ops also run beside torch alone.
st = hypothesis.strategies

_SETTINGS = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_ROUNDS", 25)),
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)


def given(*args, **kwargs):
    return lambda test: _SETTINGS(hypothesis.given(*args, **kwargs)(test))
