"""Writes objects, each as (points, class, difficulty), the way that labelling tools do."""

import json
import math


def dota(rows, size=None):
    return "".join(f"{' '.join(map(str, _flat(points)))} {name} {hard}\n" for points, name, hard in rows)


def yolo(rows, size, names):
    def shares(points):
        return " ".join(f"{x / size[0]:.9f} {y / size[1]:.9f}" for x, y in points)

    return "".join(f"{names.index(name)} {shares(points)}\n" for points, name, _ in rows)


def coco(images, size, names):
    """Category 0 is the parent that Roboflow adds, and no object has."""
    categories = [dict(id=i, name=name) for i, name in enumerate(["things", *names])]
    annotations = [
        dict(
            image_id=i,
            category_id=names.index(name) + 1,
            segmentation=[_flat(points)],
            bbox=[0, 0, 5, 5],
            iscrowd=0,
            attributes=dict(difficult=hard),
        )
        for i, rows in enumerate(images.values())
        for points, name, hard in rows
    ]
    listed = [dict(id=i, file_name=name, width=size[0], height=size[1]) for i, name in enumerate(images)]
    return json.dumps(dict(images=listed, annotations=annotations, categories=categories), indent=1)


def labelme(rows, size):
    shapes = [
        dict(label=name, points=points, group_id=None, difficult=hard, shape_type="rotation", flags={})
        for points, name, hard in rows
    ]
    content = dict(shapes=shapes, imagePath="..\\gone.png", imageWidth=size[0], imageHeight=size[1])
    return json.dumps(content, indent=2, ensure_ascii=False)


def rolabelimg(rows, size):
    text = f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    for (a, b, c, d), name, hard in rows:
        along, across = (
            complex(*q) - complex(*p) + complex(*s) - complex(*r)
            for p, q, r, s in [(a, b, d, c), (a, d, b, c)]
        )
        longer = along if abs(along) > abs(across) else across / 1j
        box = dict(cx=(a[0] + c[0]) / 2, cy=(a[1] + c[1]) / 2, w=abs(along) / 2, h=abs(across) / 2)
        box["angle"] = math.atan2(longer.imag, longer.real) % math.tau
        tags = "".join(f"<{tag}>{value:.7f}</{tag}>" for tag, value in box.items())
        text += (
            f"<object><name>{name}</name><difficult>{hard}</difficult><robndbox>{tags}</robndbox></object>\n"
        )
    return text + "</annotation>\n"


def _flat(points):
    return [value for point in points for value in point]
