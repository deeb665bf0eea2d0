"""S2A-Net on DOTA. It computes what the stock config does, and loads its checkpoints."""

_base_ = "mmrotate::s2anet/s2anet-le135_r50_fpn_1x_dota.py"

# Both are read by mmrot-ops train, test and predict.
channels_last = True
fuse = True

# mmengine replaces a list instead of merging it, so the entries of the two lists are edited in place.
_base_.model.bbox_head_refine[0].type = "mmrot_ops.AlignRefineHead"
_base_.model.bbox_head_refine[0].oriented_filters = True
_base_.model.bbox_head_refine[0].frm_cfg.type = "mmrot_ops.OrientedAlignConv"
_base_.model.train_cfg.refine[0].assigner.type = "mmrot_ops.FusedMaxIoUAssigner"

model = dict(train_cfg=dict(init=dict(assigner=dict(type="mmrot_ops.FusedMaxIoUAssigner"))))
