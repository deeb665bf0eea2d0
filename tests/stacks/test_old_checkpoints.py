"""Files that mmrotate 0.3.4 itself saves, against the detections that it makes with them."""

import gzip
import json

import pytest
import torch

from mmrot_ops.engine import Detector
from mmrot_ops.errors import InputError
from tests.stacks.install import install
from tests.zoo.mmrotate0 import KEPT, PAIRS, RECORDS
from tests.zoo.test_mmrotate0 import RECORDED, REFUSED, files, matches  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    install("mmrotate0").output("-m", "tests.zoo.mmrotate0", folder)
    return folder


def test_the_records_are_what_0x_detects(saved):
    live = json.loads(gzip.decompress((saved / RECORDS.name).read_bytes()))
    for name in PAIRS:
        now, then = (torch.tensor(records[name]["detections"]) for records in (live, RECORDED))
        torch.testing.assert_close(now, then, rtol=1e-4, atol=1e-3, msg=name)


@pytest.mark.parametrize("name", PAIRS)
def test_a_saved_file_gives_them_or_is_refused(name, saved, files):  # noqa: F811
    config, checkpoint = files(name)[0], saved / f"{name}.pth"
    if name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name]):
            Detector(config, checkpoint)
    else:
        assert matches(name, config, checkpoint) == KEPT
