"""The loss that the wrapper reports to `Trainer.evaluate`."""

import torch

from ..core.arrays import as_floats
from ..targets import IGNORE_INDEX, as_targets


def label_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Mean cross-entropy against class indices, distributions or counts. Rows labelled -100 are left out."""
    labelled = (labels != IGNORE_INDEX).reshape(len(labels), -1).any(dim=1)
    logits, labels = logits[labelled], labels[labelled]
    if len(labels) == 0:
        return logits.sum()
    targets = as_targets(as_floats(labels, "labels"), logits.shape)
    return torch.nn.functional.cross_entropy(logits, torch.tensor(targets.distribution()).to(logits))
