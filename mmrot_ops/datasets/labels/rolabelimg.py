"""roLabelImg: PASCAL VOC's XML file per image, with rotated boxes. Its `path` is never followed."""

from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from .record import Annotations, box_outline, difficulty_of, number, read_text

MARK = "<annotation"


def read(path: Path) -> Annotations:
    text = read_text(path)
    if "<!ENTITY" in text:  # One may name another file, or grow without end.
        raise InputError(f"{path}: declares XML entities, which a label file never needs")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path}: is not valid XML ({error})") from error
    if root.tag != "annotation":
        raise InputError(f"{path}: holds no <annotation>")
    found = Annotations(path)
    found.state_size(root.findtext("size/width"), root.findtext("size/height"))
    for count, entry in enumerate(root.iter("object"), start=1):
        with found.row(place := f": object {count}"):
            found.add(
                _outline(entry), entry.findtext("name"), difficulty_of(entry.findtext("difficult")), place
            )
    return found


def _outline(entry: ElementTree.Element) -> list[float]:
    def values(box: str, *tags: str) -> list[float]:
        return [number(entry.findtext(f"{box}/{tag}"), f"<{tag}> of <{box}>") for tag in tags]

    if entry.find("robndbox") is not None:
        return box_outline(*values("robndbox", "cx", "cy", "w", "h", "angle"))
    if entry.find("bndbox") is None:
        raise InputError("has neither <robndbox> nor <bndbox>")
    if number(entry.findtext("attributes/attribute[name='rotation']/value") or 0, "rotation"):
        raise InputError("this is CVAT's rotated box; export as COCO or YOLO-OBB")
    left, top, right, bottom = values("bndbox", "xmin", "ymin", "xmax", "ymax")
    return [left, top, right, top, right, bottom, left, bottom]
