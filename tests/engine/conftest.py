import pytest


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(in_a_scratch_folder):
    pass
