"""The second step's first half: recognise which of a table's columns hold the votes, and how."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..core.arrays import Floats
from ..core.errors import AmbiNLIError, listed, warn
from ..core.labels import are_nli, nli_class, spelling_key
from . import names
from .cells import NOT_AVAILABLE, is_number, read_number
from .items import Items, find_items
from .reading.exports import ANSWER_PREFIX
from .table import Distinct, Table
from .tallies import LAYOUT_OPTION, ColumnReader

LABEL_OPTION = "--label-column (label_column= in Python)"
_PEOPLE = "label|annotator|annotation|ann|rater|coder|worker|judge|vote|labell?er"
_PERSON_COLUMN = re.compile(rf"({_PEOPLE}|[arw])[_.]?\d+(_label)?|(annotator|rater|coder|worker|judge|labell?er)_\w+")
_CLASS_AFFIX = re.compile(
    r"^(n|num|counts?|votes|p|prob|share|pct)[_ .]+|[_ .]+\(?(counts?|votes|prob|share|pct|%)\)?$", re.IGNORECASE
)
_MAX_GUESSED_CLASSES = 30
_NOT_VOTES = ("total", "sum", "index", "n", "row")


@dataclass(frozen=True)
class Source:
    """Votes from one or more columns, whose tallies add up."""

    columns: list[str]
    parts: list[Distinct]
    kind: str
    # Whether a total of 1 means that one person voted, as it does not in a column of shares.
    counts_people: bool = True


@dataclass(frozen=True)
class Layout:
    gold: str | None
    # The first is the authority.
    sources: list[Source]
    items: Items | None = None

    @property
    def columns(self) -> list[str]:
        return [*(column for source in self.sources for column in source.columns), *([self.gold] if self.gold else [])]

    def __str__(self) -> str:
        parts = [f"{source.kind} ({listed(source.columns, 6) or names.UNLI_PROBABILITY})" for source in self.sources]
        return "; ".join([*parts, *([f"labels ({self.gold})"] if self.gold else [])])


def find_layout(reader: ColumnReader, texts: Sequence[str], given: Sequence[str] | None) -> Layout:
    table = reader.table
    if given is not None:
        return _named_layout(reader, texts, [table.require(name, LABEL_OPTION) for name in given])
    if answers := [column for column in table.columns if column.startswith(ANSWER_PREFIX)]:
        return _named_layout(reader, texts, [_pick_answer(reader, answers)])

    usual = [column for name in (*names.GOLD, *names.LABEL) if (column := table.find(name)) and column not in texts]
    soft = [
        column for column in usual if column in map(table.find, ("label", "labels")) and reader.holds_tallies(column)
    ]
    hard = [column for column in usual if column not in soft]
    gold = hard[0] if hard else None
    if sources := _usual_sources(reader, soft) or _by_column_names(reader, _spare(table, [*texts, *hard]), gold):
        return Layout(gold, sources)
    if gold is None:
        return _named_layout(reader, texts, _by_values(reader, _spare(table, texts)))
    # Beside `gold_label`, `label` may be one person's vote.
    vote = next((column for column in hard if column != table.find(*names.GOLD)), None)
    layout = _named_layout(reader, texts, [vote or gold])
    return replace(layout, gold=None if vote == gold else gold) if layout.sources else Layout(gold, [])


def _usual_sources(reader: ColumnReader, soft: list[str]) -> list[Source]:
    table = reader.table
    # LeWiDi's `annotations` may be on another scale than its `soft_label`, which is the authority.
    counts = None if table.find(names.VOTE_TOTAL) else table.find(*names.COUNTS, *names.VOTE_LISTS)
    if columns := [column for column in (table.find(*names.SHARES, *soft), counts) if column]:
        return [_listed_source(reader, column) for column in columns]
    unli = table.find(names.UNLI_PROBABILITY)
    return [Source([], [reader.unli(unli)], "UNLI's probability", counts_people=False)] if unli else []


def _spare(table: Table, taken: Sequence[str]) -> list[str]:
    used = (*taken, table.id_column, table.find(*names.ANNOTATOR))
    return [
        column.name for column in table.rows.schema if column.name not in used and not pa.types.is_nested(column.type)
    ]


def _named_layout(reader: ColumnReader, texts: Sequence[str], columns: list[str]) -> Layout:
    table = reader.table
    if len(columns) > 1:
        return Layout(None, [_wide_source(reader, columns)])
    [column] = columns
    if reader.holds_tallies(column):
        # The gold label belongs to the usual votes, not to another round such as ChaosNLI's `old_labels`.
        gold = (
            table.find(*names.GOLD, "label")
            if column in map(table.find, (*names.SHARES, *names.COUNTS, *names.VOTE_LISTS))
            else None
        )
        return Layout(gold if gold and not reader.holds_tallies(gold) else None, [_listed_source(reader, column)])
    is_gold = column == table.find(*names.GOLD)
    if not is_gold and (items := find_items(table, texts, column, rows_are_votes=reader.layout == "votes")):
        return Layout(None, [Source([column], [reader.one_vote_each(column)], "a row for each vote")], items)
    return Layout(column, [])


def _pick_answer(reader: ColumnReader, answers: list[str]) -> str:
    labels = answers if len(answers) == 1 else [column for column in answers if column.lower().endswith("label")]
    if len(labels) != 1:
        raise AmbiNLIError(f"{reader.table.name} has the answers {listed(answers)}. Name one with {LABEL_OPTION}.")
    return labels[0]


def _listed_source(reader: ColumnReader, column: str) -> Source:
    is_shares = column in map(reader.table.find, (*names.SHARES, "label", "labels"))
    return Source([column], [reader.tallies(column)], "shares" if is_shares else "votes", counts_people=not is_shares)


def _wide_source(reader: ColumnReader, columns: list[str]) -> Source:
    if _are_counts(reader, columns):
        parts = [reader.numbers_of(column, _class_of(column)) for column in columns]
        return Source(columns, parts, "a column for each class", counts_people=False)
    return Source(columns, [reader.one_vote_each(column) for column in columns], "a column for each annotator")


def _are_counts(reader: ColumnReader, columns: list[str]) -> bool:
    """Whether the columns are one for each class, or one for each annotator."""
    if reader.layout is not None:
        return reader.layout == "counts"
    keys = [spelling_key(str(_class_of(column))) for column in columns]
    if are_nli(keys) or set(keys) <= set(reader.classes):
        return True
    if not all(_is_numeric(reader, column) for column in columns):
        return False
    if all(map(_CLASS_AFFIX.search, columns)):
        return True
    numbers = np.column_stack([_numbers(reader, column) for column in columns])
    totals = numbers.sum(axis=1)
    if (numbers % 1).any():
        return True
    # `label_0` is as likely to be a class as a person.
    if all(_PERSON_COLUMN.fullmatch(spelling_key(column)) for column in columns) and "0" not in keys:
        return False
    if len(totals) > 2 and totals.min() == totals.max() > 0:
        return True
    if not totals.all():
        return False
    raise AmbiNLIError(
        f"In {reader.table.name}, the numbers in {listed(columns)} may be each person's vote or each class's count. "
        f"Say which with {LAYOUT_OPTION}: votes or counts. If they are neither, name the labels with --label-column."
    )


def _class_of(column: str) -> str | int:
    name = _CLASS_AFFIX.sub("", column.strip()) or column
    number = spelling_key(name)
    return int(number) if number.isdecimal() else name


def _by_column_names(reader: ColumnReader, spare: list[str], gold: str | None) -> list[Source]:
    """Columns that are named for the classes, or as `label1`, `label2` and so on."""
    known = reader.classes or (() if gold is None else _values(reader, gold))
    key_of = {column: spelling_key(str(_class_of(column))) for column in spare}
    families = defaultdict(list)
    for column in spare:
        if match := _PERSON_COLUMN.fullmatch(spelling_key(column)):
            # Beside `label1` and `label2`, `annotator1` and `annotator2` hold the people's names.
            families[not re.search("label($|_|[0-9])|vote|annotation", match[0]), match[1] or match[3]].append(column)
    nli = [column for column in spare if nli_class(key_of[column])]
    by_class = [
        column for column in spare if key_of[column] in known and not _PERSON_COLUMN.fullmatch(spelling_key(column))
    ]
    for columns in (nli, by_class):
        if len(columns) > 1:
            return [_wide_source(replace(reader, layout="counts"), columns)]
    people = next((columns for _, columns in sorted(families.items()) if len(columns) > 1), [])
    # Beside a gold label, such columns hold votes only if they use its labels.
    if people and gold and not any(_values(reader, column) & {*known} for column in people) and not reader.classes:
        return []
    return [_wide_source(reader, people)] if people else []


def _by_values(reader: ColumnReader, spare: list[str]) -> list[str]:
    """With no known name to go by: columns that hold known classes, or share a few labels, or hold numbers."""
    values = {column: _values(reader, column) for column in spare}
    numeric = [column for column in spare if values[column] and _is_numeric(reader, column)]
    few = [column for column in spare if 0 < len(values[column]) <= _MAX_GUESSED_CLASSES and column not in numeric]
    if known := [column for column in few if are_nli(sorted(values[column])) or values[column] <= set(reader.classes)]:
        return known
    shared = [column for column in few if any(values[column] & values[other] for other in few if other != column)]
    columns = shared or [column for column in numeric if _CLASS_AFFIX.search(column)]
    columns = columns if len(columns) > 1 else [column for column in numeric if spelling_key(column) not in _NOT_VOTES]
    if len(columns) < 2:
        raise reader.table.lacks("column that looks like labels", f"Name one with {LABEL_OPTION}.")
    if shared and reader.layout is None:
        warn(
            f"{reader.table.name}: took {listed(columns)} for a column for each annotator. If not, use {LABEL_OPTION}."
        )
    return columns


def _values(reader: ColumnReader, column: str) -> set[str]:
    """The keys of a column's first distinct values, which are enough to tell what it holds."""
    cells = reader.table.rows[column].drop_null()[:20_000].unique()[:1000].to_pylist()
    return {spelling_key(str(cell).removesuffix(".0")) for cell in cells} - {"", "-", *NOT_AVAILABLE}


def _is_numeric(reader: ColumnReader, column: str) -> bool:
    return all(is_number(value.replace("_", "-")) for value in _values(reader, column))


def _numbers(reader: ColumnReader, column: str) -> Floats:
    cells, index = reader.table.distinct(column)
    return np.nan_to_num([read_number(cell) if is_number(cell) else 0.0 for cell in cells])[index]
