import pytest
import torch
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from tests.support.gradients import with_mixed_gradients
from tests.support.models import build, pyramid, randomise

STRIDES = [8, 16]
META = [{"img_shape": (64, 96), "pad_shape": (64, 96)}] * 2
TRUTH = [InstanceData(bboxes=RotatedBoxes([[41.0, 30, 30, 20, 0.2]]), labels=torch.tensor([1]))] * 2
R3DET = {"type": "mmrot_ops.FeatureRefineModule", "box_order": "yx"}
S2ANET = {"type": "mmrot_ops.OrientedAlignConv", "kernel_size": 3}


def head(alignment, kind="mmrot_ops.AlignRefineHead", loss="mmdet.SmoothL1Loss", **options):
    assigner = {"type": "mmdet.MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4}
    assigner["iou_calculator"] = {"type": "RBboxOverlaps2D"}
    return build(
        kind,
        num_classes=2,
        in_channels=8,
        feat_channels=8,
        stacked_convs=1,
        frm_cfg={"feat_channels": 8, "strides": STRIDES, **alignment},
        anchor_generator={"type": "PseudoRotatedAnchorGenerator", "strides": STRIDES},
        bbox_coder={"type": "DeltaXYWHTRBBoxCoder", "angle_version": "le90"},
        loss_cls={"type": "mmdet.FocalLoss"},
        loss_bbox={"type": loss},
        train_cfg=ConfigDict(assigner=assigner, allowed_border=-1, pos_weight=-1),
        **options,
    )


def make_rois():
    centres = [
        torch.cartesian_prod(torch.arange(0.0, 64, s), torch.arange(0.0, 96, s)).flip(1) for s in STRIDES
    ]
    return [[torch.cat([xy, torch.tensor([28, 22, 0.1]).expand(len(xy), 3)], 1) for xy in centres]] * 2


def losses(module, features, rois):
    terms = module.loss_by_feat(*module(module.feature_refine(features, rois)), TRUTH, META, rois=rois)
    return {name: sum(levels) for name, levels in terms.items()}


@pytest.mark.parametrize(
    ("alignment", "stock_alignment", "stock_kind"),
    [(R3DET, {"type": "FRM"}, "R3RefineHead"), (S2ANET, {**S2ANET, "type": "AlignConv"}, "S2ARefineHead")],
)
def test_equals_the_stock_head(alignment, stock_alignment, stock_kind):
    ours = head(alignment, oriented_filters=stock_kind == "S2ARefineHead")
    stock = randomise(head(stock_alignment, stock_kind))
    ours.load_state_dict(stock.state_dict())
    args = pyramid(STRIDES), make_rois()
    torch.testing.assert_close(losses(ours, *args), losses(stock, *args))


@pytest.mark.parametrize("loss", ["mmrot_ops.RotatedGIoULoss", "mmrot_ops.RotatedDIoULoss", "RotatedIoULoss"])
def test_an_overlap_loss_gets_boxes(loss):
    ours = head(R3DET, loss=loss)
    stock = head({"type": "FRM"}, "R3RefineHead", loss, reg_decoded_bbox=True)
    ours.load_state_dict(stock.state_dict())
    args = pyramid(STRIDES), make_rois()
    torch.testing.assert_close(losses(ours, *args), losses(stock, *args))
    with pytest.raises(ValueError, match="remove reg_decoded_bbox=False"):
        head(R3DET, loss=loss, reg_decoded_bbox=False)


def test_its_boxes_feed_a_further_stage():
    module, features, rois = head(S2ANET), pyramid(STRIDES), make_rois()
    module.init_weights()
    refined = module.refine_bboxes(*module(module.feature_refine(features, rois)), rois)
    torch.testing.assert_close(refined, rois, atol=0.5, rtol=0)
    assert losses(module, features, refined)["loss_bbox"] > 0


@pytest.mark.parametrize("alignment", [R3DET, S2ANET], ids=["r3det", "s2anet"])
class TestBothAlignments:
    def test_alignment_compiles_to_one_graph(self, fresh_compiler, alignment):
        module = head(alignment)
        args = pyramid(STRIDES), make_rois()
        compiled = torch.compile(module.feature_refine, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(
            with_mixed_gradients(compiled, *args), with_mixed_gradients(module.feature_refine, *args)
        )

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_autocast_keeps_deltas_in_float32(self, alignment, dtype):
        module = head(alignment, loss="mmrot_ops.RotatedGIoULoss", oriented_filters=alignment is S2ANET)
        module.init_weights()
        features, rois = pyramid(STRIDES), make_rois()
        with torch.autocast("cpu", dtype):
            deltas = module(module.feature_refine(features, rois))[1]
            mixed = losses(module, features, rois)
        sum(mixed.values()).backward()
        assert {level.dtype for level in deltas} == {torch.float32}
        torch.testing.assert_close(mixed, losses(module, features, rois), atol=0, rtol=0.02)
        assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
