"""Gather an evaluation from all processes, and score it."""

import math

import torch
from accelerate import Accelerator

from ..core.arrays import as_logits, softmax
from ..core.errors import AmbiNLIError
from ..scoring.formulas import all_metrics
from .batch import BatchTargets


class Gathered:
    """Outputs and their targets, without the rows that accelerate repeats."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._batches: list[list[torch.Tensor]] = []
        self._kinds: set[bool] = set()

    def add(self, outputs: torch.Tensor, targets: BatchTargets | None) -> None:
        self._kinds.add(targets is None)
        if len(self._kinds) > 1:
            raise AmbiNLIError(
                "Only a part of the evaluation data has targets. Drop the other rows, or label them -100."
            )
        if targets is None:
            return
        tensors = [outputs.float(), *(tensor.to(outputs.device) for tensor in targets)]
        self._batches.append([tensor.cpu() for tensor in self._accelerator.gather_for_metrics(tensors)])

    @property
    def has_gold(self) -> bool:
        """Whether the data has integer labels. Judged by the first batch, so that all batches answer alike."""
        return bool(BatchTargets(*self._batches[0][1:]).has_gold.any())

    def labelled_rows(self) -> tuple[torch.Tensor, BatchTargets] | None:
        if not self._batches:
            return None
        outputs, *fields = (torch.cat(tensors) for tensors in zip(*self._batches, strict=True))
        keep = BatchTargets(*fields).is_labelled
        return (outputs[keep], BatchTargets(*(field[keep] for field in fields))) if keep.any() else None


def score_logits(logits: torch.Tensor, targets: BatchTargets) -> dict[str, float]:
    if logits.isfinite().all():
        return all_metrics(softmax(as_logits(logits)), targets.for_scoring())
    # A run that diverges goes on, as in the stock Trainer, and NaN never counts as the best.
    return dict.fromkeys(score_logits(torch.zeros_like(logits), targets), math.nan)
