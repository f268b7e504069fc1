"""Read files of predictions: rows with `logits` or `probs`, or ChaosNLI's scoreboard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats, as_logits, as_probabilities, check_finite, softmax
from ..core.errors import AmbiNLIError, listed, warn
from ..core.labels import NLI_CLASSES, nli_class, numbered_classes
from .cells import common_width, read_number
from .tables import Table, read_table, table_from_records

_PROBABILITY_COLUMNS = ("probs", "probabilities", "predicted_probabilities")


@dataclass(frozen=True)
class Predictions:
    """One model's `(N, K)` logits, in the order of `classes`. Those made from a probability of 0 are -inf."""

    name: str
    classes: list[str]
    ids: list[str]
    logits: Floats
    probabilities: Floats

    def rows_for(self, ids: Sequence[str], data_name: str) -> list[int]:
        """The row that holds the prediction for each id."""
        own, wanted = _rows_by_id(self.ids), _rows_by_id(ids)
        if missing := [row_id for row_id in ids if row_id not in own]:
            raise AmbiNLIError(
                f"{self.name} has no prediction for {len(missing):,} of the {len(ids):,} rows of {data_name} (ids "
                f"{listed(missing, 3)}). Predict all rows, under the data's ids."
            )
        for row_id, rows in wanted.items():
            # Some corpora give one id to different rows. In order is then the only match there is.
            if len(own[row_id]) != len(rows):
                raise AmbiNLIError(
                    f"The id {row_id} has {len(own[row_id])} rows in {self.name} and {len(rows)} in {data_name}, so "
                    "they cannot be matched. Give each row an id of its own."
                )
        return [own[row_id].pop(0) for row_id in ids]


def read_predictions(path: str) -> list[Predictions]:
    """Read a file's predictions: one model's, or in a scoreboard any number."""
    table = read_table(path)
    models = _scoreboard_models(table)
    if not models:
        return [_read_rows(table, None)]
    return [
        _read_scoreboard(path if len(models) == 1 else f"{path}:{model}", entries) for model, entries in models.items()
    ]


def _scoreboard_models(table: Table) -> dict[str, Any]:
    """A scoreboard is a single object, `{model: {id: prediction}}`."""
    models = {column: table.values(column)[0] for column in table.columns} if table.num_rows == 1 else {}
    nested = all(
        isinstance(entries, Mapping) and entries and all(isinstance(entry, Mapping) for entry in entries.values())
        for entries in models.values()
    )
    return models if nested else {}


def _read_scoreboard(name: str, entries: Mapping[str, Mapping[str, Any]]) -> Predictions:
    table = table_from_records([{**entry, "id": row_id} for row_id, entry in entries.items()], name)
    predictions = _read_rows(table, NLI_CLASSES)
    if column := table.find("predicted_label"):
        overruled = sum(
            nli_class(str(label))
            not in (nli_class(predictions.classes[top]) for top in np.flatnonzero(row == row.max()))
            for label, row in zip(table.values(column), predictions.logits, strict=True)
        )
        if overruled:
            warn(
                f"In {overruled:,} rows of {name}, predicted_label is not the most likely class in the order "
                f"{listed(predictions.classes)}. Only the numbers are scored."
            )
    return predictions


def _read_rows(table: Table, list_order: Sequence[str] | None) -> Predictions:
    logit_column = table.find("logits")
    column = logit_column or table.find(*_PROBABILITY_COLUMNS)
    if column is None:
        raise table.lacks("logits or probs", "A file of predictions needs one of them in every row.")
    if table.id_column is None:
        raise table.lacks("id or uid", "Add the data's ids, by which predictions are matched to it.")

    classes, numbers = _read_numbers(table, column, list_order)
    check_finite(numbers, table.place)
    if logit_column:
        logits = as_logits(numbers, f"logits in {table.name}")
        return Predictions(table.name, classes, table.ids(), logits, softmax(logits))
    probabilities = as_probabilities(numbers, f"probabilities in {table.name}", table.place)
    with np.errstate(divide="ignore"):
        return Predictions(table.name, classes, table.ids(), np.log(probabilities), probabilities)


def _read_numbers(table: Table, column: str, list_order: Sequence[str] | None) -> tuple[list[str], Floats]:
    cells = table.values(column)
    names = list(cells[0]) if isinstance(cells[0], Mapping) else None
    rows = []
    for row, cell in enumerate(cells):
        if names is not None and isinstance(cell, Mapping) and cell.keys() == set(names):
            cell = [cell[name] for name in names]
        elif names is not None or not isinstance(cell, list):
            form = "a list of numbers" if names is None else f"a number for each of {listed(names)}"
            raise AmbiNLIError(f"{table.place(row)} has {cell!r} in {column}. Give every row {form}.")
        rows.append([read_number(number, table, row) for number in cell])
    width = common_width(table, column, rows) or 0
    if names is None:
        names = list(list_order) if list_order and len(list_order) == width else numbered_classes(width)
    return names, np.array(rows)


def _rows_by_id(ids: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, row_id in enumerate(ids):
        rows[row_id].append(row)
    return rows
