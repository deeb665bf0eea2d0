"""Checkpoints to alter."""

import os

import torch

from .commands import OLD_CHECKPOINT


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def old(**meta):
    checkpoint = torch.load(OLD_CHECKPOINT, weights_only=True)
    checkpoint["meta"].update(meta)
    return checkpoint


def old_with_text(before, after, path="edited.pth"):
    """Save the checkpoint with a change to the text of its stored config."""
    checkpoint = old()
    assert before in checkpoint["meta"]["cfg"]
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(before, after)
    torch.save(checkpoint, path)
    return path
