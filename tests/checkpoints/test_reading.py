"""Files are read as torch reads them, whatever the process's settings, and damage is noticed."""

import contextlib
import io
import pickle
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import URLError

import pytest
import torch
from torch.utils.serialization import config

from mmrot_ops.checkpoints import read_checkpoint, unpickling
from mmrot_ops.checkpoints.sources import read_source
from mmrot_ops.errors import InputError
from tests.support.checkpoints import MakesAFolder, old
from tests.support.commands import OLD_CHECKPOINT

WEIGHT = "backbone.conv1.weight"


@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (True, 4), (False, 2)])
def test_every_kind_of_tensor_comes_back(zipped, protocol):
    base = torch.arange(120.0)
    tensors = {
        "view": base[7:31].view(2, 3, 4).permute(2, 0, 1),
        "strided": base[::7],
        "channels last": base.view(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "expanded": torch.ones(1).expand(3),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 5),
        "parameter": torch.nn.Parameter(base[:3].clone()),
        "annotated": base[:2].clone(),
    } | {str(t): base.to(t) for t in (torch.half, torch.bfloat16, torch.double, torch.bool, torch.uint8)}
    tensors["annotated"].note = "text"
    data = dict(steps=Counter([8, 11]), raw=b"\xff\0", empty=b"", names={"港"}, size=torch.Size([2]))
    contents = dict(state_dict=tensors, meta=data)
    torch.save(contents, "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    read = read_checkpoint("a.pth")
    torch.testing.assert_close(read["state_dict"], tensors, rtol=0, atol=0, check_stride=True)
    assert read["meta"] == data


@pytest.mark.parametrize("variable", ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_WEIGHTS_ONLY_LOAD"])
def test_torchs_settings_change_nothing(variable, monkeypatch):
    expected = old()["state_dict"]
    torch.save(old(note=Path("a")), "path.pth")
    monkeypatch.setenv(variable, "1")
    torch.testing.assert_close(read_checkpoint(OLD_CHECKPOINT)["state_dict"], expected, rtol=0, atol=0)
    with torch.serialization.safe_globals([type(Path())]), pytest.raises(InputError, match="could run code"):
        read_checkpoint("path.pth")


def test_threads_do_not_unguard_each_other():
    torch.save(old(note=MakesAFolder()), "bad.pth")
    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(read_checkpoint, path) for path in [OLD_CHECKPOINT, "bad.pth"] * 12]
    assert all(WEIGHT in read.result()["state_dict"] for read in reads[::2])
    assert all("could run code" in str(read.exception()) for read in reads[1::2])
    assert not Path("ran").exists()


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_weight_that_is_not_finite_is_refused(value):
    checkpoint = old()
    checkpoint["state_dict"][WEIGHT][0, 0, 0, 0] = value
    torch.save(checkpoint, "a.pth")
    with pytest.raises(InputError, match=f"not finite, such as {WEIGHT}"):
        read_checkpoint("a.pth")


@pytest.mark.parametrize("part", ["weights", "text"])
def test_one_changed_bit_is_refused(part):
    contents = bytearray(OLD_CHECKPOINT.read_bytes())
    marker = old()["state_dict"][WEIGHT].numpy().tobytes() if part == "weights" else b"boat"
    contents[contents.index(marker)] ^= 1
    Path("a.pth").write_bytes(contents)
    with pytest.raises(InputError, match=r"a\.pth: the file is damaged.*CRC"):
        read_checkpoint("a.pth")


def test_a_file_saved_without_checksums_opens():
    with config.patch("save.compute_crc32", False):
        torch.save(old(), "a.pth")
    assert read_checkpoint("a.pth")["state_dict"][WEIGHT].equal(old()["state_dict"][WEIGHT])


def test_downloads_are_guarded_and_not_confused(monkeypatch, tmp_path):
    for run, note in (("one", 1), ("two", 2), ("bad", MakesAFolder())):
        torch.save(old(note=note), f"{run}.pth")
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(
        torch.hub,
        "download_url_to_file",
        lambda url, path, progress: shutil.copy(f"{url.split('/')[3]}.pth", path),
    )
    address = "https://example.org/{}/epoch_1.pth".format
    assert [read_checkpoint(address(run))["meta"]["note"] for run in ("one", "two")] == [1, 2]
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(address("bad"))


@pytest.mark.parametrize("state", [{"planted": 1}, (None, {"planted": 1})])
def test_a_file_cannot_change_what_later_files_are_read_with(state):
    for name, entry in unpickling._GLOBALS.items():
        reference = pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode()
        opcodes = reference + pickle.dumps(state, 2)[:-1] + pickle.BUILD + pickle.STOP
        with contextlib.suppress(InputError):
            unpickling.unpickle(io.BytesIO(opcodes))
        assert not hasattr(entry, "planted"), name


def test_a_failed_download_gives_the_address_and_the_option(monkeypatch, tmp_path):
    def offline(url, path, progress):
        raise URLError("no network")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(
        InputError, match=r"https://.*/resnet18-\w+.pth \(no network.*init_cfg.checkpoint=FILE"
    ):
        read_source("torchvision://resnet18", pretrained=True)
