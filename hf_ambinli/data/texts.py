"""Find the text, or the pair of texts, in a table."""

from collections.abc import Mapping, Sequence

from ..core.errors import AmbiNLIError
from .tables import Table

_PAIRS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("context", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
)
_SINGLES = ("text", "sentence")
TEXT_COLUMNS = (*_SINGLES, *(name for pair in _PAIRS for name in pair))
_OPTION = "--text-column (text_columns= in Python)"


def find_text_columns(table: Table, names: str | Sequence[str] | None) -> list[str]:
    if names is not None:
        names = [names] if isinstance(names, str) else names
        if len(names) not in (1, 2):
            raise AmbiNLIError(f"{_OPTION} takes one column, or two for a pair, not {len(names)}.")
        return [table.require(name, _OPTION) for name in names]
    for pair in _PAIRS:
        first, second = (table.find(name) for name in pair)
        if first and second:
            return [first, second]
    single = table.find(*_SINGLES)
    # Beside half a pair, a lone `text` would silently lose the other half.
    if single and not table.find(*(name for name in TEXT_COLUMNS if name not in _SINGLES)):
        return [single]
    raise table.lacks("columns that are plainly its text or its pair of texts", f"Name one or two with {_OPTION}.")


def read_texts(table: Table, columns: Sequence[str]) -> dict[str, list[str]]:
    """The `text` column and, for pairs, `text_pair`."""
    texts = {}
    for name, column in zip(("text", "text_pair"), columns, strict=False):
        texts[name] = table.values(column)
        for row, text in enumerate(texts[name]):
            if not isinstance(text, str):
                raise AmbiNLIError(f"{table.place(row)} has {text!r} for its {column}. Give it a text, or drop it.")
    return texts


def lift_example(table: Table) -> Table:
    """Make columns of the fields of `example`, where ChaosNLI keeps its texts."""
    column = table.find("example")
    examples = table.values(column) if column else []
    if any(isinstance(example, Mapping) for example in examples):
        examples = [example if isinstance(example, Mapping) else {} for example in examples]
        for key in dict.fromkeys(key for example in examples for key in example):
            table.columns.setdefault(key, [example.get(key) for example in examples])
    return table
