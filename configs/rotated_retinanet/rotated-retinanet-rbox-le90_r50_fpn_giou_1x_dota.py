"""Rotated RetinaNet on DOTA, regressing with the GIoU of rotated boxes."""

_base_ = "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"

# Both are read by mmrot-ops train, test and predict.
channels_last = True
fuse = True

model = dict(
    bbox_head=dict(reg_decoded_bbox=True, loss_bbox=dict(type="mmrot_ops.RotatedGIoULoss")),
    train_cfg=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner")),
)
