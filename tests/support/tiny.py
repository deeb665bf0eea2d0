"""The smallest detector that exercises the engine. It must go on fitting `format_1.pth`."""

_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"

tiling = dict(size=64, overlap=16, scale=0.5)
model = dict(
    backbone=dict(
        depth=18,
        base_channels=2,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=-1,
        norm_eval=False,
        init_cfg=None,
    ),
    neck=dict(in_channels=[4, 8], out_channels=4, num_outs=2),
    rpn_head=dict(in_channels=4, feat_channels=4, anchor_generator=dict(scales=[2.5], strides=[8, 16])),
    roi_head=dict(
        bbox_roi_extractor=dict(
            type="mmrot_ops.PyramidRoIExtractor", out_channels=4, featmap_strides=[8, 16]
        ),
        bbox_head=dict(in_channels=4, fc_out_channels=8),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=20), rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(max_per_img=20)),
)
train_dataloader = dict(num_workers=0, persistent_workers=False)
train_cfg = dict(max_epochs=1)
randomness = dict(seed=0)
