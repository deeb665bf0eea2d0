"""Oriented R-CNN on DOTA with rotated deformable pooling: each bin learns a shift along its box's axes."""

_base_ = "oriented-rcnn-le90_r50_fpn_1x_dota.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(
                _delete_=True, type="DeformRoIPoolPack", output_size=7, output_channels=256, sampling_ratio=2
            )
        )
    )
)
