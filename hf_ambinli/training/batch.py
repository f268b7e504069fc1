"""A batch's targets as tensors, on their way from the collator to the loss and the metrics."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import torch
from accelerate import Accelerator

from ..core.arrays import rows_of
from ..targets import IGNORE_INDEX, Targets, as_targets
from .reader import RowTargets, TargetReader

# `labels` is the stock Trainer's integer label, so that all that it does with labels keeps working.
_KEYS = ("labels", "ambinli_shares", "ambinli_has_votes", "ambinli_has_gold", "ambinli_trains_on_votes")


class BatchTargets(NamedTuple):
    """The fields of `RowTargets`. They have one shape and type in every batch, as gathering needs."""

    labels: torch.Tensor
    shares: torch.Tensor
    has_votes: torch.Tensor
    has_gold: torch.Tensor
    trains_on_votes: torch.Tensor

    @classmethod
    def of(cls, targets: RowTargets) -> Self:
        flags = (targets.has_votes, targets.has_gold, targets.trains_on_votes)
        shares = torch.tensor(targets.shares, dtype=torch.float32)
        return cls(torch.tensor(targets.labels, dtype=torch.long), shares, *map(torch.tensor, flags))

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, Any], reader: TargetReader) -> Self | None:
        if has_targets_built(inputs):
            return cls(*(inputs[key] for key in _KEYS))
        if (labels := inputs.get("labels")) is None:
            return None
        # From a data loader of the script's own. DataCollatorForSoftLabels gives an ignored row as zeros.
        rows = [{"labels": IGNORE_INDEX if label.ndim and not label.any() else label} for label in labels]
        targets = reader.read(rows, rows_of("batch"))
        return None if targets is None else cls(*(tensor.to(labels.device) for tensor in cls.of(targets)))

    @property
    def is_labelled(self) -> torch.Tensor:
        return self.labels != IGNORE_INDEX

    def as_inputs(self) -> dict[str, torch.Tensor]:
        return dict(zip(_KEYS, self, strict=True))

    def for_scoring(self) -> Targets:
        """The labelled rows' votes, if any has them, with the data's label as the majority."""
        labels, shares, has_votes, *_ = (tensor[self.is_labelled] for tensor in self)
        return as_targets(shares if has_votes.any() else labels, shares.shape, labels)


def has_targets_built(inputs: Mapping[str, Any]) -> bool:
    return _KEYS[1] in inputs


def ignoring_repeats(batches: Iterator[Any], accelerator: Accelerator) -> Iterator[Any]:
    """Mark as ignored the rows that accelerate repeats to fill every process's last batch."""
    for batch in batches:
        state = accelerator.gradient_state
        if state.end_of_dataloader and state.remainder > 0 and has_targets_built(batch):
            labels = batch["labels"]
            position = accelerator.process_index * len(labels) + torch.arange(len(labels), device=labels.device)
            batch["labels"] = labels.masked_fill(position >= state.remainder, IGNORE_INDEX)
        yield batch


def model_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The batch without its targets: given distributions, a model would turn itself into a multi-label one."""
    return {name: value for name, value in inputs.items() if name not in _KEYS}
