"""Work out a source's classes, and which of them each label stands for."""

import difflib
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ..core.errors import AmbiNLIError, listed
from ..core.labels import NLI_CLASSES, are_nli, class_keys, nli_class, numbered_classes, spelling_key
from .tables import Table

# A class index or a class name.
Label: TypeAlias = int | str

LABELS_OPTION = "--labels (labels= in Python)"
_MAX_CLASSES = 10_000


def infer_classes(table: Table, first_rows: Mapping[Label, int], width: int | None) -> list[str]:
    """Name the classes from the labels in use, each with its first row, and the width of any lists of shares."""
    if all(isinstance(label, int) for label in first_rows):
        count = width or max(2, max(int(label) for label in first_rows) + 1)
        if count > _MAX_CLASSES:
            raise AmbiNLIError(f"{table.name} has a label of {count - 1:,}. Number the classes from 0, or name them.")
        return numbered_classes(count)

    names = [str(label) for label in first_rows]
    _refuse_misspelt_nli(table, first_rows)
    if are_nli(names) and width in (None, len(NLI_CLASSES)):
        return list(NLI_CLASSES)
    if width is not None:
        raise AmbiNLIError(
            f"{table.name} names its classes ({listed(names)}), but not their order in its lists of {width} numbers. "
            f"Give the order with {LABELS_OPTION}."
        )
    first_spellings = {spelling_key(name): name for name in reversed(names)}
    return [first_spellings[key] for key in sorted(first_spellings)]


def index_labels(table: Table, first_rows: Mapping[Label, int], classes: Sequence[str]) -> dict[Label, int]:
    """Map each label in use to its position in `classes`."""
    position_of = {key: position for position, key in enumerate(class_keys(classes))}
    # Among classes such as 1 to 5, a number is a name and not a position.
    numbers_are_names = all(key.isdecimal() for key in position_of)
    nli = are_nli(classes)
    positions = {}
    for label, row in first_rows.items():
        if isinstance(label, int) and not numbers_are_names:
            position = label if label < len(classes) else None
        else:
            position = position_of.get((nli and nli_class(str(label))) or spelling_key(str(label)))
        if position is None:
            raise _unknown_class(table.place(row), label, classes)
        positions[label] = position
    return positions


def output_classes(classes: Sequence[str]) -> list[str]:
    """NLI classes in their usual spelling and order, and any others as they are."""
    return [name for name in NLI_CLASSES if name in class_keys(classes)] if are_nli(classes) else list(classes)


def _refuse_misspelt_nli(table: Table, first_rows: Mapping[Label, int]) -> None:
    if len({nli_class(str(label)) for label in first_rows} - {None}) < 2:
        return
    for label, row in first_rows.items():
        key = spelling_key(str(label))
        is_near = difflib.get_close_matches(key, NLI_CLASSES, cutoff=0.75) and not key.startswith(("not", "non"))
        if isinstance(label, int) or (is_near and nli_class(key) is None):
            raise _unknown_class(table.place(row), label, NLI_CLASSES)


def _unknown_class(place: str, label: Label, classes: Sequence[str]) -> AmbiNLIError:
    near = difflib.get_close_matches(str(label).casefold(), classes, n=1)
    fix = f"Did you mean {near[0]!r}?" if near else f"Correct it, or name all classes with {LABELS_OPTION}."
    return AmbiNLIError(f"{place} has the label {label!r}, which is not one of {listed(classes)}. {fix}")
