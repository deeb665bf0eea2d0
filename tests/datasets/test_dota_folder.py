import itertools
import re
import unicodedata

import cv2
import numpy as np
import pytest

from mmrot_ops.cli import main
from mmrot_ops.datasets import DOTAFolderDataset, LoadTile, RandomRoll, Tiling
from mmrot_ops.datasets.geometry import boxes_of, corners_of
from mmrot_ops.datasets.images import read_image, write_image
from mmrot_ops.datasets.tiling import choose_scale
from mmrot_ops.errors import InputError

VAN = "4 8 44 8 44 28 4 28 van 0\n"


def add(root, file_name, text=VAN, image=None):
    for folder in ("images", "labelTxt"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    path = root / "images" / file_name
    if image is None:
        image = np.random.default_rng(list(f"{root.name}{file_name}".encode())).integers(
            0, 256, (48, 64, 3), "uint8"
        )
    write_image(path, image)
    if text is not None:
        (root / "labelTxt" / f"{path.stem}.txt").write_text(text, encoding="utf-8")


def items(dataset):
    return [dataset.get_data_info(i) for i in range(len(dataset))]


def test_awkward_names_backgrounds_and_hidden_files(tmp_path):
    root = tmp_path / "train"
    for name in ("a.b.c.PNG", "two words.JPeG", "港口.tif"):
        add(root, name)
    add(root, "empty.bmp", "")
    add(root, unicodedata.normalize("NFD", "é.png"), None)
    (root / "labelTxt" / "é.TXT").write_text(VAN)
    for hidden in ("images/._a.png", "images/.DS_Store", "labelTxt/._a.txt", "images/Thumbs.db"):
        (root / hidden).write_bytes(b"\0\xff")

    found = {item["img_id"]: item for item in items(DOTAFolderDataset(root))}
    assert found.keys() == {"a.b.c", "two words", "港口", "empty", "é"}
    assert found["empty"]["instances"] == []
    assert found["港口"]["instances"] == [
        dict(bbox=[4, 8, 44, 8, 44, 28, 4, 28], bbox_label=0, ignore_flag=0)
    ]
    assert (found["é"]["height"], found["é"]["width"]) == (48, 64)


def test_splits_number_their_classes_alike(tmp_path):
    add(tmp_path / "train", "a.png", VAN + VAN.replace("van 0", "bus 1"))
    add(tmp_path / "val", "b.png")
    val = DOTAFolderDataset(tmp_path / "val")
    assert val.metainfo["classes"] == ("bus", "van") and val.get_cat_ids(0) == [1]
    listed = DOTAFolderDataset(tmp_path / "train", diff_thr=0, metainfo=dict(classes=["van", "bus"]))
    assert [(i["bbox_label"], i["ignore_flag"]) for i in items(listed)[0]["instances"]] == [(0, 0), (1, 1)]


FAULTS = {
    r"b\.txt:2: expected 9 or 10": lambda root: add(root, "b.png", VAN + "1 2 3 van"),
    r"c\.png: no label file": lambda root: add(root, "c.png", None),
    r"d\.txt: no image": lambda root: (root / "labelTxt/d.txt").write_text(VAN),
    r"a\.png: has the same name as a\.jpg": lambda root: add(root, "a.jpg"),
    r"e\.png: cannot be read": lambda root: (add(root, "e.png"), (root / "images/e.png").write_text("html")),
    r"f\.txt:1: class 'bus'": lambda root: add(root, "f.png", VAN.replace("van", "bus")),
    r"g\.txt:1: the box lies outside": lambda root: add(root, "g.png", "70 8 90 8 90 28 70 28 van"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_stops_the_build(tmp_path, message):
    add(tmp_path / "val", "a.png")
    FAULTS[message](tmp_path / "val")
    with pytest.raises(InputError, match=message):
        DOTAFolderDataset(tmp_path / "val", metainfo=dict(classes=["van"]))


def test_inspect_lists_every_fault_at_once(tmp_path, capsys):
    add(tmp_path / "train", "first.png")
    add(tmp_path / "val", "a.png")
    command = ["inspect", str(tmp_path), "--out", str(tmp_path / "sheet.png")]
    assert main(command) == 0
    assert "| van   | 1     | 1   | 20 / 20 / 20 | 40 / 40 / 40 |" in capsys.readouterr().out
    assert read_image(tmp_path / "sheet.png").shape[1] > 128

    for spoil in FAULTS.values():
        spoil(tmp_path / "val")
    add(tmp_path / "val", "copy.bmp", image=read_image(tmp_path / "train/images/first.png"))
    assert main(command) == 1
    report = capsys.readouterr().out
    for message in [*FAULTS, r"copy\.bmp: the same image is in both train and val", "Problems: 8"]:
        assert re.search(message, report)


@pytest.mark.parametrize("scale", [0.37, 0.5, 1, 2])
def test_windows_cover_a_scene_with_the_overlap(scale):
    tiling = Tiling(64, 16, scale)
    for length in range(1, 700, 3):
        spans = [(window.left, window.right) for window in tiling.windows(1, length)]
        assert spans[0][0] == 0 and spans[-1][1] == length
        assert {end - start for start, end in spans} == {min(length, round(64 / scale))}
        assert all(end - start >= int(16 / scale) for (_, end), (start, _) in itertools.pairwise(spans))


@pytest.mark.parametrize("cached", [False, True])
def test_a_tiles_labels_lie_on_its_objects(tmp_path, cached):
    boxes = np.array([[100 + 150 * i, 90 + 130 * j, 70, 30, i + j / 2] for i in range(4) for j in range(3)])
    scene = np.zeros((500, 700), np.uint8)
    cv2.fillPoly(scene, np.round(corners_of(boxes) - 0.5).astype(np.int32), 255)
    rows = "".join(" ".join(map(str, quad.ravel())) + " van\n" for quad in corners_of(boxes))
    add(tmp_path / "train", "scene.png", rows, scene)
    loader = LoadTile(tmp_path / "cache" if cached else None)
    dataset = DOTAFolderDataset(
        tmp_path / "train", tiling=dict(size=96, overlap=40, scale=0.5), pipeline=[loader]
    )

    whole = set()
    for tile in (dataset[i] for i in range(len(dataset))):
        assert tile["img"].shape == (96, 96, 3)
        labelled = np.zeros((96, 96), np.uint8)
        for instance in tile["instances"]:
            mask = np.zeros_like(labelled)
            cv2.fillPoly(mask, [np.round(np.reshape(instance["bbox"], (4, 2)) - 0.5).astype(np.int32)], 1)
            labelled |= mask
            box = boxes_of(instance["bbox"])[0]
            if not instance["ignore_flag"]:
                assert tile["img"][mask > 0].mean() > 170
            if box[2] * box[3] == pytest.approx(35 * 15):
                whole.add(tuple(np.round(box[:2] * 2 + tile["window"][:2], -1)))
        assert (tile["img"][cv2.dilate(labelled, np.ones((3, 3))) == 0] > 128).sum() <= 3
    assert whole == set(map(tuple, boxes[:, :2]))


@pytest.mark.parametrize("seed", range(5))
def test_rolling_moves_objects_whole_with_their_labels(seed):
    np.random.seed(seed)
    image = np.zeros((40, 60, 3), np.uint8)
    instances = []
    for shade, (x, y) in enumerate([(0, 0), (25, 14), (44, 30)], start=1):
        image[y : y + 10, x : x + 16] = shade
        instances.append(dict(bbox=[x, y, x + 16, y, x + 16, y + 10, x, y + 10], bbox_label=shade))
    rolled = RandomRoll(prob=1)(dict(img=image, instances=instances))
    assert not np.array_equal(rolled["img"], image)
    for instance in rolled["instances"]:
        rows, columns = np.nonzero(rolled["img"][..., 0] == instance["bbox_label"])
        assert instance["bbox"][:2] == [columns.min(), rows.min()]
        assert instance["bbox"][4:6] == [columns.max() + 1, rows.max() + 1]
    assert RandomRoll(prob=1)(dict(img=image, instances=[]))["instances"] == []


def test_empty_tiles_are_thinned_but_background_images_stay(tmp_path):
    add(tmp_path / "train", "sparse.png", image=np.zeros((640, 640), np.uint8))
    for i in range(3):
        add(tmp_path / "train", f"background{i}.png", "")
    found = items(DOTAFolderDataset(tmp_path / "train", tiling=dict(size=64, overlap=0)))
    assert sorted((item["img_id"][0], len(item["instances"])) for item in found) == [
        *[("b", 0)] * 3,
        ("s", 0),
        ("s", 1),
    ]


@pytest.mark.parametrize(("side", "scale"), [(4, 1), (20, 1), (38, 0.5), (100, 0.125)])
def test_the_automatic_scale_keeps_objects_visible(side, scale):
    assert choose_scale(corners_of(np.array([[0, 0, 3 * side, side, 0.3]])), ["van"]) == scale
