"""R3Det on DOTA, with features sampled at each box. To load mmrotate's weights, set box_order="yx"."""

_base_ = "mmrotate::r3det/r3det-oc_r50_fpn_1x_dota.py"

# Both are read by mmrot-ops train, test and predict.
channels_last = True
fuse = True

# mmengine replaces a list instead of merging it, so the entries of the two lists are edited in place.
_base_.model.bbox_head_refine[0].type = "mmrot_ops.AlignRefineHead"
_base_.model.bbox_head_refine[0].frm_cfg.type = "mmrot_ops.FeatureRefineModule"
_base_.model.bbox_head_refine[0].frm_cfg.box_order = "xy"
_base_.model.train_cfg.refine[0].assigner.type = "mmrot_ops.FusedMaxIoUAssigner"

model = dict(train_cfg=dict(init=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner"))))
