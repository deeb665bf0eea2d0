"""mmrotate's `RotatedATSSAssigner` without the priors × objects matrix."""

from mmdet.models.task_modules.assigners import AssignResult
from mmengine.structures import InstanceData
from mmrotate.models.task_modules.assigners import RBboxOverlaps2D, RotatedATSSAssigner
from mmrotate.structures import RotatedBoxes

from ... import ops
from ...ops.topk_assign import MAX_TOPK
from ...registry import TASK_UTILS
from .results import assign_result


@TASK_UTILS.register_module()
class FusedRotatedATSSAssigner(RotatedATSSAssigner):
    """Takes the arguments of `RotatedATSSAssigner` and gives its assignments, in linear memory.

    It fuses `RBboxOverlaps2D`, for a `topk` of up to 32. Anything else, an `alpha`, and an image with regions
    that `ignore_iof_thr` applies to, runs the stock code. Of priors at one distance it takes the first.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        num_level_priors: list[int],
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        """Assign each of `pred_instances.priors` to one of `gt_instances.bboxes`, or to none."""
        priors, boxes = pred_instances.priors, gt_instances.bboxes
        ignores = self.ignore_iof_thr > 0 and gt_instances_ignore is not None and len(gt_instances_ignore) > 0
        if not (
            type(self.iou_calculator) is RBboxOverlaps2D
            and type(priors) is type(boxes) is RotatedBoxes
            and self.alpha is None
            and 1 <= self.topk <= MAX_TOPK
            and not ignores
        ):
            return super().assign(pred_instances, num_level_priors, gt_instances, gt_instances_ignore)
        (assigned,), (overlaps,) = ops.atss_assign(
            priors.tensor, num_level_priors, boxes.tensor, [len(boxes)], topk=self.topk
        )
        return assign_result(assigned, overlaps, gt_instances.labels, compared=len(boxes) > 0)
