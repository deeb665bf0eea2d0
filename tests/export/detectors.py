"""Untrained detectors that still detect, and the comparison of ONNX Runtime's detections with PyTorch's."""

import numpy as np
import onnxruntime
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.registry import MODELS, init_default_scope

from mmrot_ops import config_files
from mmrot_ops.checkpoints import set_class_count


def noise(seed, height, width):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3), np.uint8)


@torch.no_grad()
def predict(model, image):
    sample = DetDataSample(
        metainfo=dict(img_shape=image.shape[:2], ori_shape=image.shape[:2], scale_factor=(1, 1))
    )
    batch = dict(inputs=[torch.from_numpy(image).permute(2, 0, 1)], data_samples=[sample])
    found = model.test_step(batch)[0].pred_instances
    return get_box_tensor(found.bboxes).numpy(), found.scores.numpy(), found.labels.numpy()


def write_untrained(config, path, options=None):
    """Each layer is scaled to outputs of unit spread, so that scores differ by more than their rounding."""
    cfg = config_files.load(config, options)
    init_default_scope(cfg.default_scope)
    set_class_count(cfg.model, 3)
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).eval()
    waiting = {
        layer: name
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)
    }

    def scale(layer, inputs, output):
        if output.numel() and (name := waiting.pop(layer, None)):
            factor = (0.2 if name.endswith("_reg") else 1) / output.std()
            for parameter in layer.parameters():
                parameter *= factor
            return output * factor

    for layer in waiting:
        if not layer.weight.any():  # as those that predict offsets start
            layer.reset_parameters()
        layer.register_forward_hook(scale)
    predict(model, noise(0, 128, 128))
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    torch.save(
        dict(state_dict=model.state_dict(), meta=dict(dataset_meta=dict(classes=("a", "b", "c")))), path
    )
    return path


def in_onnx_runtime(file):
    session = onnxruntime.InferenceSession(file)
    return lambda image: session.run(["boxes", "scores", "labels"], {"image": image})


def in_openvino(file):
    import openvino

    compiled = openvino.compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: compiled(image).to_tuple()


def assert_same_detections(file, model, images, runtime=in_onnx_runtime):
    """Returns how many there were in each image."""
    run, counts = runtime(file), []
    for image in images:
        boxes, scores, labels = run(image)
        expected_boxes, expected_scores, expected_labels = predict(model, image)
        np.testing.assert_allclose(scores, expected_scores, atol=1e-4, rtol=0)
        counts.append(len(scores))
        if len(scores):  # Scores that differ only by rounding may come in either order.
            gaps = np.abs(boxes[:, None] - expected_boxes).max(2) + 1e3 * (labels[:, None] != expected_labels)
            assert max(gaps.min(0).max(), gaps.min(1).max()) < 0.02
    return counts
