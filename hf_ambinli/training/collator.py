"""Collators: the public one, and the wrapper that the trainer puts around any other."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import DataCollatorWithPadding

from ..core.arrays import RowName
from ..core.errors import AmbiNLIError
from .batch import BatchTargets
from .reader import STOCK_COLUMNS, Row, TargetReader, plain, require_column


@dataclass
class DataCollatorForSoftLabels(DataCollatorWithPadding):
    """Pad a batch, and turn its distributions, vote counts or class indices into `labels`.

    `labels` is `(B, K)`, with rows that add up to 1, or to 0 where labelled -100. Only where all rows are class
    indices and `num_labels` is not given is it `(B,)`. Classes keep the data's order, and text columns are dropped.
    In a loop of your own, keep `labels` away from the model, which would take them for a multi-label task.

    Args:
        label_column: Where the targets are. By default `label_dist`, else `label` or `labels`.
        num_labels: The number of classes, K.
        Other arguments: As for `DataCollatorWithPadding`.

    Example:
        >>> collator = DataCollatorForSoftLabels(tokenizer)
        >>> batch = collator([{"input_ids": [0, 7, 2], "labels": [3, 1]}, {"input_ids": [0, 2], "labels": 1}])
        >>> batch["input_ids"].shape, batch["labels"].tolist()
        (torch.Size([2, 3]), [[0.75, 0.25], [0.0, 1.0]])
    """

    label_column: str | None = None
    num_labels: int | None = None

    def __call__(self, features: list[dict[str, Any]]) -> dict[str, Any]:
        reader = TargetReader(self.label_column, num_classes=self.num_labels)
        targets = reader.read(features, _rows_of_batch(features, "the data"))
        if targets is not None:
            require_column(self.label_column, features[0], "the data")
        dropped = {name for row in features for name, cell in row.items() if cell is None or isinstance(cell, str)}
        batch = super().__call__([_without(row, dropped.union(reader.columns)) for row in features])
        if targets is None:
            return batch

        labels: np.ndarray = targets.labels.astype(np.int64)
        if self.num_labels or targets.trains_on_votes.any():
            picked = np.equal(np.arange(targets.shares.shape[1]), targets.labels[:, None])
            labels = np.where(targets.trains_on_votes[:, None], targets.shares, picked).astype(np.float32)
        batch["labels"] = torch.from_numpy(labels) if self.return_tensors == "pt" else labels
        return batch


@dataclass(frozen=True)
class TargetsAroundCollator:
    """Builds the targets itself, since a stock collator would cut `[.5, .3, .2]` to `[0, 0, 0]`."""

    collator: Callable[[list[Any]], Any]
    reader: TargetReader
    data_name: str
    required_column: str | None

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        require_column(self.required_column, rows[0] if isinstance(rows[0], Mapping) else (), self.data_name)
        row_name = _rows_of_batch(rows, self.data_name)
        targets = self.reader.read(rows, row_name) if isinstance(rows[0], Mapping) else None
        if targets is None:
            batch = dict(self.collator([self._bare(row) for row in rows]))
            # The script's collator may be what makes the labels.
            if (labels := batch.pop("labels", None)) is not None:
                targets = self.reader.read([{"labels": label} for label in labels], row_name)
        elif isinstance(self.collator, DataCollatorForSoftLabels):
            batch = dict(self.collator([self._bare(row) for row in rows]))
        else:
            # A collator that was written for hard labels still finds one where it looks.
            columns = [column for column in STOCK_COLUMNS if column in rows[0]]
            given = targets.labels.tolist()
            hard_rows = [self._bare(row) | dict.fromkeys(columns, y) for row, y in zip(rows, given, strict=True)]
            batch = dict(self.collator(hard_rows))
            if "labels" in batch and np.ravel(batch["labels"].tolist()).tolist() != given:
                raise AmbiNLIError(
                    "The data collator changes the labels, which SoftLabelTrainer would undo. "
                    "Change them in the dataset instead, with dataset.map."
                )
            batch = _without(batch, STOCK_COLUMNS)
        return batch if targets is None else batch | BatchTargets.of(targets).as_inputs()

    def _bare(self, row: Any) -> Any:
        return _without(row, self.reader.columns) if isinstance(row, Mapping) else row


def _without(row: Row, names: Collection[str]) -> dict[str, Any]:
    return {name: cell for name, cell in row.items() if name not in names}


def _rows_of_batch(rows: Sequence[Any], data_name: str) -> RowName:
    def name(index: int) -> str:
        row_id = plain(rows[index].get("id")) if isinstance(rows[index], Mapping) else None
        return f"Row {index} of a batch of {data_name}" + ("" if row_id is None else f" (id {row_id})")

    return name
