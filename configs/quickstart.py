"""A small Oriented R-CNN that trains in minutes on a CPU: `mmrot-ops train quickstart --data DIR`."""

_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"

channels_last = True
fuse = True
# The labels decide the tiles, levels, anchors, proposal counts and steps, but for those that you set.
recipe = True
tiling = dict(size=320, overlap=96, scale="auto")

assigner = dict(type="mmrot_ops.FusedMaxIoUAssigner", ignore_iof_thr=0.5)
proposals = dict(nms_pre=300, max_per_img=200)
model = dict(
    data_preprocessor=dict(pad_size_divisor=16),
    backbone=dict(
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
    ),
    neck=dict(in_channels=[128, 256], out_channels=64, num_outs=2),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        anchor_generator=dict(scales=[1.5, 4], strides=[8, 16]),
        loss_cls=dict(loss_weight=2),
        loss_bbox=dict(loss_weight=2),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            type="mmrot_ops.PyramidRoIExtractor", out_channels=64, featmap_strides=[8, 16]
        ),
        bbox_head=dict(
            in_channels=64,
            fc_out_channels=256,
            loss_cls=dict(loss_weight=3),
            # At the stock beta of 1, an error under a tenth of the box's side hardly counts.
            loss_bbox=dict(beta=0.2, loss_weight=1.5),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(assigner, pos_iou_thr=0.5, min_pos_iou=0.15),
            sampler=dict(num=128),
            allowed_border=-1,
        ),
        rpn_proposal=proposals,
        rcnn=dict(assigner=assigner, sampler=dict(num=128)),
    ),
    test_cfg=dict(rpn=proposals, rcnn=dict(score_thr=0.01, nms=dict(iou_threshold=0.3))),
)

train_pipeline = [
    dict(type="mmrot_ops.LoadTile"),
    dict(type="mmrot_ops.RandomRoll", prob=0.15),
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type="mmdet.RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    dict(type="mmdet.PackDetInputs"),
]
# `--data DIR` fills in each data_root. Workers would only take cores from the model.
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(_delete_=True, type="mmrot_ops.DOTAFolderDataset", pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(_delete_=True, type="mmrot_ops.DOTAFolderDataset", pipeline=[]))
test_dataloader = val_dataloader
val_evaluator = dict(_delete_=True, type="mmrot_ops.RotatedAPMetric")
test_evaluator = val_evaluator

train_cfg = dict(max_epochs=10, val_interval=5)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.05, fused=True),
    # These pretrained weights are ten times the usual size, so the usual steps would hardly move them.
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=8))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]
custom_hooks = [dict(type="mmrot_ops.FalseAlarmHook")]
randomness = dict(seed=0)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
