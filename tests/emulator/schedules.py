"""A pytest plugin that repeats each test under each of the emulator's schedules."""

import pytest

WIDE = 2**31 - 1
# Name -> whether threads and blocks run last to first, and the largest grid.
# A narrow grid sends each block round its stride loop, where it meets its own stale shared memory.
SCHEDULES = {"wide": (False, WIDE), "narrow": (False, 1), "descending": (True, 2)}


def apply(monkeypatch, descending, max_blocks):
    monkeypatch.setenv("SIMT_DESCENDING", str(int(descending)))
    monkeypatch.setenv("SIMT_MAX_BLOCKS", str(max_blocks))


def pytest_addoption(parser):
    parser.addoption("--schedule", action="append", choices=list(SCHEDULES), help="default: all of them")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("schedule", metafunc.config.getoption("schedule") or list(SCHEDULES), indirect=True)


@pytest.fixture(autouse=True)
def schedule(request, monkeypatch):
    apply(monkeypatch, *SCHEDULES[request.param])
