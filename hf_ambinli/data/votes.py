"""Turn a table's label columns into classes, gold labels and votes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import SUM_TOLERANCE, Floats, Indices
from ..core.errors import AmbiNLIError, listed, warn
from ..core.labels import NLI_CLASSES, are_unnamed, find_classes, nli_class
from ..targets import are_whole, votes_to_shares, warn_if_votes_are_out_of_order
from .cells import MARKED_UNLABELLED, Tallies, holds_tallies, read_labels, read_tallies
from .classes import LABELS_OPTION, Label, index_labels, infer_classes, output_classes
from .tables import Table

_GOLD_COLUMNS = ("gold_label", "majority_label", "hard_label", "label", "labels")
_SHARE_COLUMNS = ("label_dist", "soft_label", "soft_labels")
# Counts by name come first, since they do not depend on an order.
_COUNT_COLUMNS = ("label_counter", "label_count", "label_counts", "annotator_labels", "votes")
LABEL_COLUMNS = (*_GOLD_COLUMNS, *_SHARE_COLUMNS, *_COUNT_COLUMNS)
_OPTION = "--label-column (label_column= in Python)"


@dataclass(frozen=True)
class Votes:
    """The labelled `rows` of a table, with `(N,)` labels and, where known, `(N, K)` shares and counts."""

    classes: list[str]
    rows: Indices
    labels: Indices
    shares: Floats | None
    counts: Floats | None


@dataclass(frozen=True)
class LabelColumns:
    gold: str | None
    # The first is the authority.
    tallies: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.tallies, self.gold] if self.gold else self.tallies


def labelled_rows(table: Table) -> list[int]:
    """The rows that `read_votes` keeps; none where the table has no labels that it can read."""
    try:
        return _read_cells(table, find_label_columns(table, None))[2]
    except AmbiNLIError:
        return []


def find_label_columns(table: Table, name: str | None) -> LabelColumns:
    usual = [column for candidate in _GOLD_COLUMNS if (column := table.find(candidate))]
    soft = [column for column in usual if holds_tallies(table, column)]
    gold = next((column for column in usual if column not in soft), None)
    shares, counts = table.find(*_SHARE_COLUMNS, *soft), table.find(*_COUNT_COLUMNS)
    if name is not None:
        column = table.require(name, _OPTION)
        if not holds_tallies(table, column):
            return LabelColumns(column, [])
        # The gold label belongs to the usual votes, not to another round such as ChaosNLI's `old_labels`.
        is_usual = column in (table.find(candidate) for candidate in (*_SHARE_COLUMNS, *_COUNT_COLUMNS))
        return LabelColumns(gold if is_usual else None, [column])
    if not (gold or shares or counts):
        raise table.lacks("column that looks like labels", f"Name one with {_OPTION}.")
    return LabelColumns(gold, [column for column in (shares, counts) if column])


def read_votes(table: Table, columns: LabelColumns, labels: Sequence[str] | None) -> Votes:
    gold, tallies, rows = _read_cells(table, columns)
    if not rows:
        raise AmbiNLIError(f"No row of {table.name} has a label in {listed(columns.names)}. Use a labelled split.")

    first_rows = _labels_in_use(rows, gold, tallies)
    width = next((tally.width for tally in tallies if tally.width), None)
    source_classes = _declared_classes(table, columns, first_rows) or labels or infer_classes(table, first_rows, width)
    classes = output_classes(labels or source_classes)
    order = _reorder(table, source_classes, classes)
    index = {label: order[position] for label, position in index_labels(table, first_rows, source_classes).items()}

    gold_indices = np.array([-1 if (label := gold[row]) is None else index[label] for row in rows])
    matrices = [_to_matrix(table, tally, rows, index, order, len(classes)) for tally in tallies]
    if not any(matrix.any() for matrix in matrices) and gold_indices.min() >= 0:
        return Votes(classes, np.array(rows), gold_indices, None, None)
    shares, counts = _shares_and_counts(table, columns, rows, matrices, gold_indices)
    majority = np.where(gold_indices < 0, shares.argmax(axis=1), gold_indices)
    if width:
        warn_if_votes_are_out_of_order(majority, shares, table.name)
    return Votes(classes, np.array(rows), majority, shares, counts)


def _read_cells(table: Table, columns: LabelColumns) -> tuple[Sequence[Label | None], list[Tallies], list[int]]:
    gold = read_labels(table, columns.gold) if columns.gold else [None] * table.num_rows
    tallies = [read_tallies(table, column) for column in columns.tallies]
    rows = [
        row
        for row, label in enumerate(gold)
        if label != MARKED_UNLABELLED and (label is not None or any(tally.rows[row] for tally in tallies))
    ]
    return gold, tallies, rows


def _labels_in_use(rows: Sequence[int], gold: Sequence[Label | None], tallies: Sequence[Tallies]) -> dict[Label, int]:
    first_rows: dict[Label, int] = {}
    for row in rows:
        voted = (label for tally in tallies if isinstance(cell := tally.rows[row], Mapping) for label in cell)
        for label in (gold[row], *voted):
            if label is not None:
                first_rows.setdefault(label, row)
    return first_rows


def _declared_classes(table: Table, columns: LabelColumns, in_use: Collection[Label]) -> list[str] | None:
    """The order that the source fixes: ChaosNLI's, or a `ClassLabel`'s, which the lists beside it follow too."""
    for column in (columns.gold, *columns.tallies, table.find(*_GOLD_COLUMNS) if columns.tallies else None):
        feature = table.features.get(column or "")
        names = getattr(getattr(feature, "feature", feature), "names", None)
        if names and not are_unnamed(names):
            return list(names)
    is_chaosnli = table.find("uid") and table.find("majority_label") and in_use
    return list(NLI_CLASSES) if is_chaosnli and all(nli_class(str(label)) for label in in_use) else None


def _reorder(table: Table, source_classes: Sequence[str], classes: Sequence[str]) -> list[int]:
    order = [position for position in find_classes(source_classes, classes) if position is not None]
    if len(set(order)) < len(source_classes):
        raise AmbiNLIError(
            f"{table.name} has the classes {listed(source_classes)}, which do not map one to one to "
            f"{listed(classes)}. Give each class one name, and leave {LABELS_OPTION} out or list them all."
        )
    return order


def _to_matrix(
    table: Table, tallies: Tallies, rows: Sequence[int], index: Mapping[Label, int], order: list[int], width: int
) -> Floats:
    """The numbers as given, in the output's class order. A row without any is all zeros."""
    if tallies.width not in (None, len(order)):
        raise AmbiNLIError(
            f"{table.name} has {len(order)} classes, but {tallies.width} numbers a row in {tallies.column}. "
            f"Give one number a class, or correct {LABELS_OPTION}."
        )
    matrix = np.zeros((len(rows), width))
    for numbers, row in zip(matrix, rows, strict=True):
        cell = tallies.rows[row]
        if isinstance(cell, Mapping):
            for label, number in cell.items():
                numbers[index[label]] += number
        elif cell is not None:
            numbers[order] = cell
    return matrix


def _shares_and_counts(
    table: Table, columns: LabelColumns, rows: Sequence[int], matrices: Sequence[Floats], gold: Indices
) -> tuple[Floats, Floats | None]:
    def place(position: int) -> str:
        return table.place(rows[position])

    # A row takes its numbers from the first column that has any, and a lone gold label is one vote.
    first, last = matrices[0], matrices[-1]
    numbers = np.where(first.any(axis=1, keepdims=True), first, last)
    only_gold = ~numbers.any(axis=1) & (gold >= 0)
    numbers[only_gold, gold[only_gold]] = 1
    shares = votes_to_shares(numbers, place)

    counts = np.where(last.any(axis=1, keepdims=True), last, numbers)
    counted_shares = votes_to_shares(counts, place)
    # One-hot rows in a column of shares say nothing about how many people voted.
    in_count_column = table.find(*_COUNT_COLUMNS) == columns.tallies[-1]
    if not are_whole(counts).all() or (counts.sum(axis=1).max() == 1 and not in_count_column):
        return shares, None
    if np.abs(counted_shares - shares).max() > SUM_TOLERANCE:
        warn(f"In {table.name}, {' and '.join(columns.tallies)} disagree, so only {columns.tallies[0]} is used.")
        return shares, None
    return counted_shares, counts
