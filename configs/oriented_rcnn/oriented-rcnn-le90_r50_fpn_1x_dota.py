"""Oriented R-CNN on DOTA. It computes what the stock config does, and loads its checkpoints."""

_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"

# Both are read by mmrot-ops train, test and predict.
channels_last = True
fuse = True

model = dict(
    roi_head=dict(bbox_roi_extractor=dict(type="mmrot_ops.PyramidRoIExtractor")),
    train_cfg=dict(
        rpn=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner")),
        rcnn=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner")),
    ),
)
