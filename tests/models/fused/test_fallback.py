"""What the user is told where a twin cannot be used as meant."""

import pytest

from mmrot_ops.models.fused import fallback, fuse
from mmrot_ops.ops.box_coders import BoxCoder
from mmrot_ops.ops.training_targets import Sampling
from tests.support.detectors import feature_maps, heads_only, samples, stock_and_fused

BOX_HEAD = "model.roi_head.bbox_head"
KLD = {f"{BOX_HEAD}.loss_bbox": dict(_delete_=True, type="GDLoss_v1", loss_type="kld")}


@pytest.mark.parametrize(
    "options", [{}, KLD | {f"{BOX_HEAD}.reg_decoded_bbox": True}], ids=["fused", "stock"]
)
def test_a_twin_that_runs_the_stock_code_says_so_once(options, monkeypatch):
    said = []
    monkeypatch.setattr(fallback, "print_log", lambda text, logger: said.append(text))
    fallback.note_stock_code.cache_clear()
    _, model = stock_and_fused(heads_only("oriented_rcnn", options))
    for _ in range(2):
        model.loss(feature_maps(model), samples(3))
    assert [text.split()[0] for text in said] == ["FusedStandardRoIHead"] * bool(options)


def test_slips_in_the_arguments_are_named():
    with pytest.raises(ValueError, match=r"fuse\(cfg.model\)"):
        fuse(heads_only("oriented_rcnn"))
    with pytest.raises(ValueError, match="not fractions"):
        Sampling(256, 0.5)
    for slip in (dict(angle_unit=None), dict(stds=(1, 1, 1, 1, 0))):
        with pytest.raises(ValueError, match="other than 0"):
            BoxCoder("xywht", **slip)
