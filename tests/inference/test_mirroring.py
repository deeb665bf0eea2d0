import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmrot_ops.inference.mirroring import Mirrored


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
