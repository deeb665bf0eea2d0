"""The quickstart with deformable pooling of its rotated RoIs."""

_base_ = "quickstart.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(
                _delete_=True,
                type="DeformRoIPoolPack",
                output_size=7,
                output_channels=64,
                deform_fc_channels=128,
                sampling_ratio=2,
            )
        )
    )
)

# A shorter schedule, with flips as its only augmentation.
train_dataloader = dict(
    dataset=dict(pipeline=[s for s in _base_.train_pipeline if "RandomRoll" not in s.type])
)
train_cfg = dict(max_epochs=8, val_interval=4)
