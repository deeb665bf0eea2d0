"""A small S2A-Net on the quickstart's backbone, data and schedule, refined under `RotatedGIoULoss`."""

_base_ = "quickstart.py"

strides = [8, 16]
head = dict(
    num_classes=15,
    in_channels=64,
    feat_channels=64,
    stacked_convs=1,
    norm_cfg=dict(type="GN", num_groups=8),
    loss_cls=dict(type="mmdet.FocalLoss", use_sigmoid=True),
)
coder = dict(type="DeltaXYWHTRBBoxCoder", angle_version="le135", norm_factor=1, proj_xy=True)
matching = dict(
    type="mmrot_ops.FusedMaxIoUAssigner", min_pos_iou=0, iou_calculator=dict(type="RBboxOverlaps2D")
)
stage = dict(allowed_border=-1, pos_weight=-1)

model = dict(
    _delete_=True,
    type="RefineSingleStageDetector",
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
    neck=_base_.model.neck,
    bbox_head_init=dict(
        head,
        type="S2AHead",
        anchor_generator=dict(
            type="FakeRotatedAnchorGenerator",
            angle_version="le135",
            scales=[3.5],
            ratios=[1.0],
            strides=strides,
        ),
        bbox_coder=dict(coder, use_box_type=False),
        loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=0.11),
    ),
    bbox_head_refine=[
        dict(
            head,
            type="mmrot_ops.AlignRefineHead",
            oriented_filters=True,
            frm_cfg=dict(
                type="mmrot_ops.OrientedAlignConv", feat_channels=64, kernel_size=3, strides=strides
            ),
            anchor_generator=dict(type="PseudoRotatedAnchorGenerator", strides=strides),
            bbox_coder=coder,
            loss_bbox=dict(type="mmrot_ops.RotatedGIoULoss"),
        )
    ],
    train_cfg=dict(
        init=dict(stage, assigner=dict(matching, pos_iou_thr=0.4, neg_iou_thr=0.3)),
        refine=[dict(stage, assigner=dict(matching, pos_iou_thr=0.5, neg_iou_thr=0.4))],
        stage_loss_weights=[1.0],
    ),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.02,
        nms=dict(type="nms_rotated", iou_threshold=0.1),
        max_per_img=500,
    ),
)

# A shorter schedule, with flips as its only augmentation.
train_dataloader = dict(
    dataset=dict(pipeline=[s for s in _base_.train_pipeline if "RandomRoll" not in s.type])
)
train_cfg = dict(max_epochs=8, val_interval=4)
