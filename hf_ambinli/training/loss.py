"""Cross-entropy against a distribution, with the papers' options."""

import math
from dataclasses import dataclass

import torch

from ..core.errors import AmbiNLIError
from .batch import BatchTargets


@dataclass(frozen=True)
class SoftLabelLoss:
    label_smoothing_factor: float = 0.0
    target_probability: float | None = None
    confidence_penalty: float = 0.0

    def __post_init__(self) -> None:
        if self.target_probability is not None and self.label_smoothing_factor:
            raise AmbiNLIError("target_probability and label_smoothing_factor both smooth the labels. Give only one.")
        if not 0 <= self.confidence_penalty < math.inf:
            raise AmbiNLIError(f"confidence_penalty must be 0 or more, such as 0.1, not {self.confidence_penalty!r}.")

    def distribution(self, targets: BatchTargets) -> torch.Tensor:
        """`(B, K)` targets, with zeros for an ignored row."""
        num_classes = targets.shares.shape[1]
        is_label = targets.labels[:, None] == torch.arange(num_classes, device=targets.labels.device)
        if (kept := self.target_probability) is not None:
            shares = torch.where(is_label, kept, (1 - kept) / (num_classes - 1))
        else:
            shares = torch.where(targets.trains_on_votes[:, None], targets.shares.float(), is_label.float())
        return shares * targets.is_labelled[:, None]

    def total(self, logits: torch.Tensor, targets: BatchTargets) -> torch.Tensor:
        """The sum over rows, which the caller divides by the rows of the whole step."""
        log_probabilities = logits.float().log_softmax(dim=-1)
        smoothing = self.label_smoothing_factor
        shares = self.distribution(targets).to(logits.device) * (1 - smoothing) + smoothing / logits.shape[1]
        if self.confidence_penalty:
            # Less the penalty times the entropy, which is the cross-entropy of the prediction with itself.
            shares = shares - self.confidence_penalty * log_probabilities.exp()
        return -((shares * log_probabilities).sum(dim=-1) * targets.is_labelled.to(logits.device)).sum()
