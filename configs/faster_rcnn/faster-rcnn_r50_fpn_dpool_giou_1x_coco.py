"""Faster R-CNN on COCO with deformable pooling and a GIoU loss. It needs mmdet, but not mmrotate."""

_base_ = "mmdet::dcn/faster-rcnn_r50_fpn_dpool_1x_coco.py"

fuse = True  # read by mmrot-ops train, test and predict

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(type="mmrot_ops.PyramidRoIExtractor"),
        # The weight is that of mmdet's own GIoU variant of Faster R-CNN.
        bbox_head=dict(
            reg_decoded_bbox=True, loss_bbox=dict(type="mmrot_ops.FusedGIoULoss", loss_weight=10.0)
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner")),
        rcnn=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner")),
    ),
)
