"""The quickstart's detector with a tiny backbone, trained from scratch on generated scenes."""

_base_ = "quickstart.py"

# Written to generated/ in the work dir, unless `--data` is given.
generated_data = dict(train=400, val=100, size=256, large_scene=1536)
recipe = False
tiling = dict(size=128, overlap=40, scale=0.5)

model = dict(
    backbone=dict(base_channels=16, frozen_stages=-1, zero_init_residual=False, init_cfg=None),
    neck=dict(in_channels=[32, 64], out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[2.5])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32), bbox_head=dict(in_channels=32, fc_out_channels=128)
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=100, max_per_img=60), rcnn=dict(sampler=dict(num=48, pos_fraction=0.5))
    ),
    test_cfg=dict(rpn=dict(nms_pre=200, max_per_img=100)),
)

train_cfg = dict(max_epochs=8, val_interval=4)
optim_wrapper = dict(optimizer=dict(lr=3e-3), paramwise_cfg=None)
