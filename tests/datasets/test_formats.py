"""Each tool's export gives the objects of its DOTA form."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from mmrot_ops.datasets import DOTAFolderDataset
from mmrot_ops.datasets.folder import Split
from mmrot_ops.datasets.images import write_image
from mmrot_ops.datasets.selection import locate, select
from mmrot_ops.errors import InputError
from tests.support import exports

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

SIZE, NAMES = (160, 100), ["van", "Dry Cargo Ship", "unused"]
VAN = ([(4, 8), (44, 8), (44, 28), (4, 28)], "van", 0)
SHIP = ([(90, 30), (120, 60), (100, 80), (70, 50)], "Dry Cargo Ship", 0)
SCENES = {"train": {"a.b": [VAN, SHIP], "empty": []}, "val": {"港口": [SHIP]}}
YAML = f"path: /gone\ntrain: ../train/images\nval: ../valid/images\ndownload: exit(1)\nnames: {NAMES}\n"
WRITERS = {
    "DOTA": (".txt", exports.dota),
    "YOLO-OBB": (".txt", lambda rows, size: exports.yolo(rows, size, NAMES)),
    "LabelMe": (".json", exports.labelme),
    "roLabelImg": (".xml", exports.rolabelimg),
}
# The format, the folder of images, that of labels or COCO's file, and the name of the val split.
LAYOUTS = [
    ("DOTA", "{}/images", "{}/labelTxt", "valid"),
    ("DOTA", "images/{}", "labels/{}", "val"),
    ("YOLO-OBB", "images/{}", "labels/{}", "val"),
    ("YOLO-OBB", "{}/images", "{}/labels", "valid"),
    ("COCO", "{}2017", "annotations/instances_{}2017.json", "val"),
    ("COCO", "{}", "{}/_annotations.coco.json", "valid"),
    ("COCO", "images", "annotations/{}.json", "val"),
    ("COCO", "images/{}", "annotations/instances_{}.json", "Validation"),
    ("COCO", "{}", "{}.json", "val"),
    ("COCO", "{}", "annotations/coco_{}.json", "val"),
    ("YOLO-OBB", "Images/{}", "Labels/{}", "val"),
    ("roLabelImg", "{}", "{}_xml", "val"),
    ("LabelMe", "{}", "{}", "val"),
    ("LabelMe", "{}/images", "{}/my jsons", "val"),
    ("roLabelImg", "{}/images", "{}/images", "val"),
    ("roLabelImg", "{}/JPEGImages", "{}/Annotations", "val"),
]


def put(path, text):
    path = Path("data", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def export(kind, images, labels, scenes):
    Path("data", images).mkdir(parents=True, exist_ok=True)
    for name, rows in scenes.items():
        pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (*SIZE[::-1], 3), "uint8")
        write_image(Path("data", images, f"{name}.png"), pixels)
        if kind != "COCO":
            put(f"{labels}/{name}{WRITERS[kind][0]}", WRITERS[kind][1](rows, SIZE))
    if kind == "COCO":
        put(labels, exports.coco({f"{name}.png": rows for name, rows in scenes.items()}, SIZE, NAMES))
    put("data.yaml", YAML)


def read(name="train", **options):
    root, part = locate(Path("data"), name, options.pop("holdout", False))
    split = select(Split.read(root), part, **options)
    split.check()
    return split


def objects(split):
    return {
        scene.name: [
            (list(map(tuple, corners.round(3).tolist())), label.name, label.difficulty)
            for corners, label in zip(scene.corners, scene.labels, strict=True)
        ]
        for scene in split.scenes
    }


@pytest.mark.parametrize(("kind", "images", "labels", "val"), LAYOUTS)
def test_each_layout_gives_the_same_objects(kind, images, labels, val):
    for name, scenes in zip(("train", val), SCENES.values(), strict=True):
        export(kind, images.format(name), labels.format(name), scenes)
        folder = Path(labels.format(name)).parent if kind == "COCO" else Path(labels.format(name))
        for side, text in [("classes.txt", "van\n"), ("notes.json", "{}"), ("a.b.png.aux.xml", "<PAM/>")]:
            put(folder / side, text)
    for name, scenes in SCENES.items():
        assert objects(split := read(name, holdout=True)) == scenes
        assert split.report()[0].startswith(f"Found {kind} labels in ")
        assert DOTAFolderDataset(split.root).metainfo["classes"] == ("Dry Cargo Ship", "van")


@pytest.mark.parametrize(
    ("kind", "images", "labels"),
    [
        ("DOTA", "images", "labelTxt"),
        ("YOLO-OBB", "images", "labels"),
        ("YOLO-OBB", "images/train", "labels/train"),
        ("COCO", "images", "annotations/instances_default.json"),
        ("COCO", "images", "result.json"),
        ("LabelMe", ".", "."),
        ("LabelMe", "images", "annotations"),
        ("roLabelImg", "images", "xml"),
        ("roLabelImg", "photos", "xml"),
        ("DOTA", "trainval/images", "trainval/annfiles"),
        ("YOLO-OBB", "images/harbour", "labels/harbour"),
        ("COCO", "images/harbour", "annotations/instances_harbour.json"),
    ],
)
def test_a_flat_folder_gives_up_a_fifth(kind, images, labels):
    scenes = {f"train{i}": [VAN] for i in range(20)}
    export(kind, images, labels, scenes)
    train, val = (read(name, holdout=True) for name in ("train", "val"))
    assert objects(train) | objects(val) == objects(read()) == scenes
    assert len(train.scenes) + len(val.scenes) == 20 and 2 <= len(val.scenes) <= 6
    assert f"{len(val.scenes)} of the 20 images are held out" in val.report()[-1]


@pytest.mark.parametrize(
    ("kind", "labels"), [("YOLO-OBB", "labels/train"), ("COCO", "annotations/instances_train.json")]
)
def test_the_subfolders_that_cvat_keeps_are_read(kind, labels):
    scenes = {"north/a": [VAN], "south/a": [SHIP]}
    for name in scenes:
        Path("data/images/train", name).parent.mkdir(parents=True)
    export(kind, "images/train", labels, scenes)
    assert objects(read()) == scenes and not read().skipped


def test_a_path_beside_the_export_says_where_it_is():
    export("DOTA", "v1/train/images", "v1/train/labelTxt", {"a": [VAN]})
    with pytest.raises(InputError, match=r"Did you mean \S+data/v1\?"):
        read()
    with pytest.raises(InputError, match="is a file; give the folder"):
        locate(Path("data/data.yaml"), "train")


def test_cocos_crowds_are_masks_and_x_anylabelings_names_have_no_suffix():
    export("COCO", "images", "result.json", {"a.b": [VAN]})
    content = json.loads(Path("data/result.json").read_text())
    content["images"][0]["file_name"] = "a.b"
    mask = dict(counts=[16000], size=SIZE[::-1])
    content["annotations"][0].update(iscrowd=1, segmentation=mask, bbox=[4, 8, 40, 20])
    put("result.json", json.dumps(content))
    assert objects(read()) == {"a.b": [(VAN[0], "van", 101)]}


def test_the_held_out_images_stay_so_and_take_no_class_or_copy_from_training():
    export("DOTA", "images", "labelTxt", {f"s{i}": [VAN] for i in range(30)})
    held = set(objects(read("val", holdout=True)))
    rare, copied, *_ = sorted(held)
    more = {f"t{i}": [VAN] for i in range(30)} | {rare: [SHIP], f"{copied}.rf.0a1b": [VAN]}
    export("DOTA", "images", "labelTxt", more)
    now = {name for name in objects(read("val", holdout=True)) if name.startswith("s")}
    assert now == held - {rare} | {f"{copied}.rf.0a1b"}


def test_one_image_cannot_be_split():
    export("DOTA", "images", "labelTxt", {"a": [VAN]})
    with pytest.raises(InputError, match="--no-holdout"):
        read(holdout=True)


def test_two_sets_of_labels_are_both_named():
    export("YOLO-OBB", "train/images", "train/labels", SCENES["train"])
    export("LabelMe", "train/images", "train/images", SCENES["train"])
    with pytest.raises(
        InputError, match=r"LabelMe labels in \S+images and also YOLO-OBB labels in \S+labels"
    ):
        read()
    export("DOTA", "train/images", "train/labelTxt", {"a.b": [VAN], "empty": []})
    assert objects(read())["a.b"] == [VAN]
    assert re.search(r"LabelMe labels .* are not used, because there are DOTA", read().report()[1])


def test_what_is_left_out_is_counted():
    export("DOTA", "train/images", "train/labelTxt", {"a": [VAN, SHIP], "b": [VAN], "c": [VAN], "d": []})
    put("train/labelTxt/d.txt", "1 2 van")
    put("train/labelTxt/b.txt", exports.dota([VAN]) + "1 2 van\n200 8 240 8 240 28 200 28 van")
    Path("data/train/labelTxt/c.txt").write_bytes(b"\xff")
    with pytest.raises(InputError, match=r"(?s)b\.txt:2: .*c\.txt:1: .*--skip-bad-labels"):
        read()
    notes = "\n".join(read(classes=["van"], skip_bad=True).notes)
    assert "other classes: 1 Dry Cargo Ship" in notes and "Skipped 3 bad labels" in notes
    dataset = DOTAFolderDataset("data/train", only_classes=["van"], skip_bad_labels=True)
    assert [dataset.get_cat_ids(i) for i in range(len(dataset))] == [[0], [0]]


@pytest.mark.parametrize(("kind", "kept"), [("YOLO-OBB", True), ("LabelMe", False)])
def test_an_image_with_no_label_file_is_background_only_where_the_tool_says_so(kind, kept):
    export(kind, "images", "labels", SCENES["train"])
    next(Path("data/labels").glob("empty.*")).unlink()
    assert ("empty" in objects(read())) == kept and "no label file" in read().notes[0]


@pytest.mark.parametrize(
    "name", ["../../secret.png", "{}/secret.png", "..\\..\\secret.png", "file://{}/secret.png"]
)
def test_a_path_in_a_label_file_never_leaves_the_folder(name):
    export("COCO", "train", "train/_annotations.coco.json", {"a": [VAN]})
    Path("secret.png").write_bytes(Path("data/train/a.png").read_bytes())
    put("train/_annotations.coco.json", exports.coco({name.format(Path.cwd()): [VAN]}, SIZE, NAMES))
    with pytest.raises(InputError, match=r"secret\.png' is not in"):
        read()
    put("train/_annotations.coco.json", exports.coco({name.replace("secret", "a"): [VAN]}, SIZE, NAMES))
    assert read().scenes[0].image == Path("data/train/a.png").absolute()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: !!python/object/apply:os.mkdir [ran]", "not plain YAML"),
        ("names: [van, no]", "Quote a name"),
        ("names: {0: van}", r"a\.b\.txt:2: class 1 has no name"),
        ("nc: 2", "no data.yaml with `names`"),
    ],
)
def test_a_yaml_file_is_data(text, cause):
    export("YOLO-OBB", "images/train", "labels/train", SCENES["train"])
    put("data.yaml", text)
    with pytest.raises(InputError, match=cause):
        read()
    assert not Path("ran").exists()


def test_xml_entities_and_labels_of_a_resized_image_are_refused():
    export("roLabelImg", "train", "train", {"a": [VAN]})
    put("train/a.xml", exports.rolabelimg([VAN], (320, 200)))
    with pytest.raises(InputError, match="made for an image of 320×200"):
        DOTAFolderDataset("data/train")
    put("train/a.xml", '<!DOCTYPE a [<!ENTITY x "van">]>' + exports.rolabelimg([VAN], SIZE))
    with pytest.raises(InputError, match="XML entities"):
        read()


def corners_of_one(split):
    ((corners, _, _),) = objects(split)["a"]
    return sorted(corners)


@pytest.mark.parametrize(
    ("kind", "outlines", "expected"),
    [
        ("rectangle", [[[44, 28], [4, 8]]], VAN[0]),
        ("rectangle", [VAN[0]], VAN[0]),
        ("ellipse", [SHIP[0]], SHIP[0]),
        ("circle", [[[20, 20], [23, 24]]], [(15, 15), (25, 15), (25, 25), (15, 25)]),
        ("polygon", [[*SHIP[0], SHIP[0][0]]], SHIP[0]),
        ("polygon", [[*SHIP[0], [95, 55]]], SHIP[0]),
        ("polygon", [[[4, 8], [9, 8], [4, 28]], [[44, 8], [44, 28], [39, 28]]], VAN[0]),
    ],
)
def test_labelmes_shapes(kind, outlines, expected):
    export("LabelMe", ".", ".", {"a": []})
    shapes = [dict(label="van", shape_type=kind, points=points, group_id=1) for points in outlines]
    put("a.json", json.dumps(dict(shapes=shapes)))
    assert corners_of_one(read()) == sorted(expected)


def test_cvats_rotation_is_clockwise_about_the_centre():
    export("COCO", "images", "result.json", {"a": [VAN]})
    content = json.loads(Path("data/result.json").read_text())
    width, height = 30 * math.sqrt(2), 20 * math.sqrt(2)
    box = [95 - width / 2, 55 - height / 2, width, height]
    content["annotations"][0].update(segmentation=[], bbox=box, attributes=dict(rotation=45))
    put("result.json", json.dumps(content))
    assert corners_of_one(read()) == sorted(SHIP[0])
    content["annotations"][0]["bbox"].append(0.5)
    put("result.json", json.dumps(content))
    with pytest.raises(InputError, match=r"annotations\[0\]: .*export polygons"):
        read()
