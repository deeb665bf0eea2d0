"""The scale of training is recorded, and prediction keeps to it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from mmrot_ops import config_files
from mmrot_ops.checkpoints import make_record
from mmrot_ops.datasets import Tiling
from mmrot_ops.datasets.images import write_image
from mmrot_ops.engine import Detector
from tests.support.checkpoints import old, old_with_text
from tests.support.commands import TINY

RESIZE = "train_dataloader.dataset.pipeline.3"
TEST_RESIZE = "test_dataloader.dataset.pipeline.1"


def trained_on(sizes, options):
    """A checkpoint of a run on the config's own dataset. The config's `tiling` played no part in it."""
    cfg = config_files.load(TINY, {"model.roi_head.bbox_head.num_classes": 2} | options)
    torch.save(old(mmrot_ops=make_record(cfg, Counter(sizes))), "a.pth")
    return Detector.load("a.pth")


def fed(detector, height, width):
    """The shapes that the network gets for such an image."""
    shapes, step = [], detector.model.test_step
    detector.model.test_step = lambda batch: (
        shapes.extend(x.shape[1:] for x in batch["inputs"]) or step(batch)
    )
    detector(np.zeros((height, width), np.uint8))
    del detector.model.test_step
    return shapes


def test_one_scale_holds_for_every_image():
    detector = trained_on({(256, 256): 99, (100, 100): 1}, {f"{RESIZE}.scale": (64, 64)})
    assert (detector.tiling.size, detector.tiling.scale) == (64, 0.25)
    assert fed(detector, 256, 256) == [(64, 64)]
    assert fed(detector, 128, 128) == [(32, 32)]
    assert fed(detector, 256, 600) == [(64, 64)] * 3


def test_images_of_many_sizes_are_resized_as_they_were_and_scenes_tiled():
    detector = trained_on({(64, 64): 1, (128, 128): 1, (256, 256): 1}, {f"{RESIZE}.scale": (64, 64)})
    assert fed(detector, 40, 40) == fed(detector, 256, 256) == [(64, 64)]
    assert fed(detector, 128, 640) == [(64, 64)] * 6


def test_photographs_of_many_sizes_are_never_tiled():
    options = {f"{RESIZE}.scale": (64, 64), "test_dataloader.dataset.type": "CocoDataset"}
    assert fed(trained_on({(64, 64): 1, (256, 256): 1}, options), 1024, 2048) == [(32, 64)]


def test_a_scale_that_augmentation_varies_is_taken_from_the_test_pipeline():
    options = {f"{RESIZE}.type": "mmdet.RandomResize", f"{TEST_RESIZE}.scale": (128, 128)}
    assert trained_on({(256, 256): 1}, options).tiling.scale == 0.5


def test_tiles_that_the_config_resizes_again():
    options = {
        f"{RESIZE}.scale": (64, 64),
        "train_dataloader.dataset.tiling": dict(size=128, overlap=8, scale=0.5),
    }
    assert fed(trained_on({(128, 128): 1}, options), 256, 256) == [(64, 64)]


@pytest.mark.parametrize(
    ("size", "shapes", "note"),
    [
        ((160, 160), [(128, 128)], "go whole through the model's Resize"),
        ((128, 300), [(128, 128)] * 3, "are tiled at scale 1"),
    ],
)
def test_without_a_record_only_images_of_about_the_configs_size_are_resized(size, shapes, note, capsys):
    checkpoint = torch.load(old_with_text("1024", "128"), weights_only=True)
    del checkpoint["meta"]["mmrot_ops"]
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(
        "mmrot_ops.DOTAFolderDataset", "DOTADataset"
    )
    torch.save(checkpoint, "stock.pth")
    assert fed(Detector.load("stock.pth"), *size) == shapes
    assert note in capsys.readouterr().err


def test_an_option_may_change_the_resize():
    trained_on({(256, 256): 1}, {f"{RESIZE}.scale": (64, 64)})
    detector = Detector(TINY, "a.pth", cfg_options={f"{TEST_RESIZE}.scale": (128, 128)})
    assert fed(detector, 256, 256) == [(128, 128)] and detector.tiling.scale == 0.5


def test_a_stock_runner_on_our_dataset_leaves_its_tiling_in_the_config():
    checkpoint = old()
    del checkpoint["meta"]["mmrot_ops"]
    torch.save(checkpoint, "stock.pth")
    assert Detector.load("stock.pth").tiling == Tiling(64, 16, 0.5)


@pytest.mark.parametrize("record", [{}, {"tiling": {"scale": 1}}, {"tiling": {"scale": "auto"}}, None])
def test_a_scale_that_was_not_recorded_is_measured_on_the_training_images(record, capsys):
    options = {f"{RESIZE}.scale": (64, 64), f"{TEST_RESIZE}.scale": (64, 64)}
    options |= {"model.roi_head.bbox_head.num_classes": 2, "train_dataloader.dataset.data_root": "chips"}
    cfg = config_files.load(TINY, options)
    checkpoint = old(cfg=cfg.pretty_text, mmrot_ops={"format": 1, **(record or {})})
    if record is None:  # mmrotate's own script wrote it.
        del checkpoint["meta"]["mmrot_ops"]
    torch.save(checkpoint, "a.pth")
    if not record:
        assert Detector.load("a.pth").tiling.scale == 1

    images = Path("chips", cfg.train_dataloader.dataset.data_prefix.img_path)
    images.mkdir(parents=True)
    write_image(images / "a.png", np.zeros((256, 256), np.uint8))
    detector = Detector.load("a.pth")
    assert fed(detector, 256, 256) == [(64, 64)]
    assert fed(detector, 256, 600) == [(64, 64)] * 3
    assert "tiling.scale=0.25" in capsys.readouterr().err
    assert Detector.load("a.pth", cfg_options={"tiling.scale": 2}).tiling.scale == 2
