"""What a trainer needs to know of a dataset before its first batch: its class names, and that its targets hold."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..core.errors import AmbiNLIError
from ..core.labels import are_unnamed
from ..targets import warn_if_votes_are_out_of_order
from .collator import is_stock
from .reader import STOCK_COLUMNS, Row, TargetReader, has_text_labels, plain, require_column

_ROWS_A_CHUNK = 10_000


def dataset_classes(dataset: Any, label_column: str | None) -> list[str] | None:
    """The names of the dataset's `ClassLabel`, which its distributions follow too."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        first, *others = (dataset_classes(part, label_column) for part in dataset.datasets)
        if any(names != first for names in others):
            raise AmbiNLIError("The parts of a ConcatDataset differ in their classes. Give them all one ClassLabel.")
        return first
    features = getattr(dataset, "features", None)
    if not isinstance(features, Mapping):
        return None
    found = (getattr(features.get(column), "names", None) for column in (label_column, *STOCK_COLUMNS))
    return next((list(names) for names in found if names and not are_unnamed(names)), None)


def with_targets_shown(dataset: Any, reader: TargetReader) -> Any:
    """A script's `set_format(columns=...)` would hide the votes, since it was written for hard labels."""
    if not _is_plain_table(dataset):
        return dataset
    shown = dataset.format["columns"]
    hidden = [column for column in reader.columns if column in dataset.column_names and column not in shown]
    if not hidden:
        return dataset
    options = dataset.format["format_kwargs"]
    return dataset.with_format(
        dataset.format["type"], [*shown, *hidden], dataset.format["output_all_columns"], **options
    )


def check_targets(
    dataset: Any, reader: TargetReader, data_name: str, collator: Any, required_column: str | None = None
) -> None:
    """Read every target, so that a bad one is found before the first step. A stream can only be checked as it runs."""
    if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        return
    if len(dataset) == 0:
        raise AmbiNLIError(f"There are no rows in {data_name}. Pass at least one.")
    if _is_plain_table(dataset):
        require_column(required_column, dataset.column_names, data_name)
        for column in reader.columns:
            if hasattr(getattr(dataset.features.get(column), "feature", None), "names"):
                raise AmbiNLIError(
                    f"In {data_name}, {column} lists each person's vote. Count them with load_annotations."
                )
    kinds = set()
    with _random_state_kept():
        for start in range(0, len(dataset), _ROWS_A_CHUNK):
            rows = _target_cells(
                dataset, ["id", *reader.columns], range(start, min(start + _ROWS_A_CHUNK, len(dataset)))
            )

            def row_name(index: int, start: int = start, rows: Sequence[Row] = rows) -> str:
                row_id = plain(rows[index].get("id"))
                return f"Row {start + index} of {data_name}" + ("" if row_id is None else f" (id {row_id})")

            if not is_stock(collator) and has_text_labels(rows[0]):
                # The script's collator turns them into numbers.
                return
            targets = reader.read(rows, row_name)
            if start == 0 and targets is not None and (both := targets.has_gold & targets.has_votes).any():
                warn_if_votes_are_out_of_order(targets.labels[both], targets.shares[both], data_name)
            kinds.add(targets is None)
            if len(kinds) > 1:
                raise AmbiNLIError(f"Only a part of {data_name} has targets. Drop the other rows, or label them -100.")


def has_targets(dataset: Any, reader: TargetReader) -> bool:
    return any(column in reader.columns for column in getattr(dataset, "column_names", None) or ())


def transform_drops_votes(dataset: Any) -> bool:
    with _random_state_kept():
        return isinstance(dataset, Dataset) and not _is_plain_table(dataset) and "label_dist" not in dataset[0]


def is_untokenised(dataset: Any) -> bool:
    return _is_plain_table(dataset) and "input_ids" not in dataset.column_names


def _is_plain_table(dataset: Any) -> bool:
    """Whether the rows are the stored columns, with no transform in between."""
    return isinstance(dataset, Dataset) and dataset.format["type"] != "custom"


def _target_cells(dataset: Any, columns: Sequence[str], indices: range) -> list[Row]:
    if _is_plain_table(dataset):
        table = dataset.with_format("arrow")[indices.start : indices.stop]
        return list(table.select([column for column in columns if column in table.column_names]).to_pylist())
    rows = (dataset[index] for index in indices)
    return [{name: row[name] for name in columns if name in row} if isinstance(row, Mapping) else {} for row in rows]


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """A dataset may draw random numbers as it is read, and the check must not change the training run."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
