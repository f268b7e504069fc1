"""Read the cells of a label column: single labels, lists of votes, or a number for each class."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import AmbiNLIError
from ..core.labels import spelling_key
from ..targets import IGNORE_INDEX
from .classes import Label
from .tables import Table

# The label of a row that its corpus marks as having none, as against an empty cell.
MARKED_UNLABELLED = -1

_VOTE_LIST_NAMES = ("annotator_labels", "annotations", "old_labels")
_PER_CLASS_NAMES = ("label", "labels", "soft_label", "soft_labels")
_PER_CLASS_WORDS = ("count", "dist", "share", "prob")


@dataclass(frozen=True)
class Tallies:
    """A number for each class in each row: by label in a mapping, by position in a list, or None for no votes."""

    column: str
    rows: Sequence[Mapping[Label, float] | Sequence[float] | None]
    # The length of the lists, where there are any.
    width: int | None


def holds_tallies(table: Table, column: str) -> bool:
    return any(isinstance(cell, list | tuple | Mapping) for cell in table.values(column))


def read_labels(table: Table, column: str) -> list[Label | None]:
    return [_read_label(cell, table, row) for row, cell in enumerate(table.values(column))]


def read_tallies(table: Table, column: str) -> Tallies:
    cells = table.values(column)
    one_entry_a_vote = _lists_hold_votes(table, column, cells)
    rows: list[Mapping[Label, float] | Sequence[float] | None] = []
    for row, cell in enumerate(cells):
        if isinstance(cell, Mapping):
            rows.append(_read_mapping(cell, table, row) or None)
        elif isinstance(cell, list | tuple) and not one_entry_a_vote:
            rows.append([read_number(number, table, row) for number in cell] or None)
        else:
            votes = [_read_label(vote, table, row) for vote in (cell if isinstance(cell, list | tuple) else [cell])]
            rows.append(Counter(vote for vote in votes if vote is not None and vote != MARKED_UNLABELLED) or None)
    return Tallies(column, rows, common_width(table, column, rows))


def read_number(cell: Any, table: Table, row: int) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        raise AmbiNLIError(f"{table.place(row)} has {cell!r} where a number belongs. Correct it.") from None


def common_width(table: Table, column: str, rows: Sequence[Any]) -> int | None:
    widths = Counter(len(cell) for cell in rows if isinstance(cell, list))
    width = widths.most_common(1)[0][0] if widths else None
    for row, cell in enumerate(rows):
        if isinstance(cell, list) and len(cell) != width:
            raise AmbiNLIError(
                f"{table.place(row)} has {len(cell)} classes in {column}, where the other rows have {width}. "
                "Give every row one number a class."
            )
    return width


def _read_label(cell: Any, table: Table, row: int) -> Label | None:
    if isinstance(cell, str):
        cell = cell.strip()
        if cell in ("", "-"):
            return MARKED_UNLABELLED if cell else None
        if not cell.removeprefix("-").removesuffix(".0").isdecimal():
            return cell
        cell = float(cell)
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if cell in (MARKED_UNLABELLED, IGNORE_INDEX):
        return MARKED_UNLABELLED
    if isinstance(cell, int | float) and cell >= 0 and cell % 1 == 0:
        return int(cell)
    raise AmbiNLIError(
        f"{table.place(row)} has the label {cell!r}. A label is a class name or an index from 0; "
        "for a distribution, give a share for each class."
    )


def _read_mapping(cell: Mapping[Any, Any], table: Table, row: int) -> dict[Label, float]:
    tally: dict[Label, float] = {}
    for name, number in cell.items():
        label = _read_label(name, table, row)
        # Arrow fills in None for a class that only other rows mention.
        if number is not None:
            if label is None or label == MARKED_UNLABELLED:
                raise AmbiNLIError(f"{table.place(row)} counts votes for {name!r}, which is no class. Remove them.")
            tally[label] = tally.get(label, 0) + read_number(number, table, row)
    return tally


def _lists_hold_votes(table: Table, column: str, cells: Sequence[Any]) -> bool:
    """Whether `[0, 2, 1]` is three people's votes, or the counts of three classes."""
    key = spelling_key(column)
    lists = [cell for cell in cells if isinstance(cell, list | tuple) and cell]
    entries = [entry for cell in lists for entry in cell]
    if key in _VOTE_LIST_NAMES or hasattr(getattr(table.features.get(column), "feature", None), "names"):
        return True
    if any(word in key for word in _PER_CLASS_WORDS):
        return False
    if any(isinstance(entry, str) for entry in entries):
        return True
    if not lists or any(isinstance(entry, float) and entry % 1 > 0 for entry in entries):
        return False
    if key in _PER_CLASS_NAMES and not _may_be_votes(lists):
        return False
    if key not in _PER_CLASS_NAMES and (len({len(cell) for cell in lists}) > 1 or None in entries):
        return True
    raise AmbiNLIError(
        f"In {table.name}, a list such as {lists[0]} in {column} may be each person's vote or each class's count. "
        "Rename the column to annotator_labels for votes, or to label_count for counts."
    )


def _may_be_votes(lists: Sequence[Sequence[Any]]) -> bool:
    """Counts tend to have one total. Votes are small numbers, and often all the same."""
    if not all(isinstance(entry, int) for cell in lists for entry in cell) or len(set(map(sum, lists))) == 1:
        return False
    return all(max(cell) < len(cell) for cell in lists) or any(len(cell) > 2 and len(set(cell)) == 1 for cell in lists)
