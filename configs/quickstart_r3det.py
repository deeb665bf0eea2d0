"""A small R3Det: the small S2A-Net with R3Det's heads and feature refinement."""

_base_ = "quickstart_s2anet.py"

model = dict(
    bbox_head_init=dict(type="R3Head"),
    bbox_head_refine=[
        dict(
            _base_.model.bbox_head_refine[0],
            oriented_filters=False,
            frm_cfg=dict(
                type="mmrot_ops.FeatureRefineModule", feat_channels=64, strides=[8, 16], box_order="xy"
            ),
        )
    ],
)
