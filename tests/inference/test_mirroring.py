import cv2
import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmrot_ops import ops
from mmrot_ops.datasets.geometry import boxes_of, corners_of
from mmrot_ops.inference.mirroring import Mirrored
from mmrot_ops.inference.tiled import TiledModel


class SeesOnlyOnTheLeft(torch.nn.Module):
    def __init__(self, box):
        super().__init__()
        self.box = box

    def test_step(self, data):
        count = int(data["inputs"][0][0, 0, 0])
        boxes = torch.tensor([self.box])[:count]
        (sample,) = data["data_samples"]
        sample.pred_instances = InstanceData(
            bboxes=boxes, scores=torch.ones(count), labels=torch.zeros(count).long()
        )
        return [sample]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ([10.0, 5, 30, 15], [170, 5, 190, 15]),
        ([20.0, 10, 20, 6, 0.25], [180, 10, 20, 6, -0.25]),
        ([10.0, 5, 30, 6, 29, 15, 9, 14], [190, 5, 191, 14, 171, 15, 170, 6]),
    ],
    ids=["horizontal", "rotated", "quadrilateral"],
)
def test_what_only_the_mirror_shows_comes_back_in_place(seen, expected):
    pixels = torch.zeros(3, 50, 100)
    pixels[..., -1] = 1
    data = dict(inputs=[pixels], data_samples=[DetDataSample(metainfo=dict(scale_factor=(0.5, 0.5)))])
    (sample,) = Mirrored(SeesOnlyOnTheLeft(seen)).test_step(data)
    assert sample.pred_instances.bboxes.tolist() == [pytest.approx(expected)]
    assert sample.pred_instances.scores.tolist() == [0.5]


class FindsTheBrightBar(torch.nn.Module):
    """Its box is always a pixel too far right and down, in whatever it is shown."""

    calls = 0

    def test_step(self, data):
        self.calls += 1
        for pixels, sample in zip(data["inputs"], data["data_samples"], strict=True):
            boxes = boxes_of([cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(pixels[0].numpy())))])
            sample.pred_instances = InstanceData(
                bboxes=torch.tensor(boxes + np.array([1.5, 1.5, 0, 0, 0])),  # Half a pixel is OpenCV's.
                scores=torch.ones(1),
                labels=torch.zeros(1).long(),
            )
        return data["data_samples"]


@pytest.mark.parametrize("angle", [0, 0.4, -1.2, np.pi / 2 - 0.001])
@pytest.mark.parametrize("tta", [False, True])
def test_four_views_of_a_tile_cancel_an_error(angle, tta):
    bar, image, model = (
        np.array([[60, 45, 50, 20, angle]]),
        np.zeros((100, 160, 3), "u1"),
        FindsTheBrightBar(),
    )
    cv2.fillConvexPoly(image, corners_of(bar)[0].round().astype(np.int32), (255, 255, 255))
    given = Mirrored(model) if tta else model
    plain = TiledModel(FindsTheBrightBar(), ["bar"], [], dict(size=160, overlap=0))
    mirrored = TiledModel(given, ["bar"], [], dict(size=160, overlap=0, mirrors=True))
    for network in (plain.model, model):
        network.weight = torch.nn.Parameter(torch.ones(1))
    expected, found = plain(image), mirrored(image)
    expected.boxes[:, :2] -= 1
    ious = ops.box_iou_rotated(torch.from_numpy(found.boxes), torch.from_numpy(expected.boxes))
    assert ious.item() > 0.999 and found.scores.tolist() == [1] and model.calls == 4
