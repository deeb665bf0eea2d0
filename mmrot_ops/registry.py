"""Our registries. As children of mmengine's, they resolve `mmrot_ops.Name` in any config, unaided."""

from typing import Any

from mmengine import registry as root


class Registry(root.Registry):
    """Puts each class in the root registry as well, where its bare name resolves from any scope."""

    def __init__(self, parent: root.Registry, location: str) -> None:
        super().__init__(parent.name, parent=parent, scope="mmrot_ops", locations=[location])

    def _register_module(self, *args: Any, **kwargs: Any) -> None:
        super()._register_module(*args, **kwargs)
        self.parent._register_module(*args, **kwargs)


MODELS = Registry(root.MODELS, "mmrot_ops.models")
TASK_UTILS = Registry(root.TASK_UTILS, "mmrot_ops.models")
DATASETS = Registry(root.DATASETS, "mmrot_ops.datasets")
TRANSFORMS = Registry(root.TRANSFORMS, "mmrot_ops.datasets")
METRICS = Registry(root.METRICS, "mmrot_ops.evaluation")
HOOKS = Registry(root.HOOKS, "mmrot_ops.engine")
LOOPS = Registry(root.LOOPS, "mmrot_ops.engine")
OPTIM_WRAPPERS = Registry(root.OPTIM_WRAPPERS, "mmrot_ops.engine")
