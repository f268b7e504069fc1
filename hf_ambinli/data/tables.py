"""Read a file or an object into named columns, without asking what they mean."""

import codecs
import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import pandas
import pyarrow as pa
import pyarrow.parquet

from ..core.errors import AmbiNLIError, listed
from ..core.labels import spelling_key

Source: TypeAlias = "str | os.PathLike[str] | datasets.Dataset | Table | Iterable[Any]"

ID_COLUMNS = ("id", "uid", "pairID", "idx")
_READABLE = "Use JSON Lines (gzipped or not), Parquet or a saved dataset, or in Python pass a datasets.Dataset."
_NON_SPACE = re.compile(r"\S")


@dataclass
class Table:
    """Columns of equal length, and what an error needs to point at a row."""

    name: str
    num_rows: int
    columns: dict[str, list[Any] | pa.ChunkedArray]
    features: Mapping[str, Any] = field(default_factory=dict)
    lines: Sequence[int] | None = None

    def find(self, *candidates: str) -> str | None:
        """The first candidate that is a column, whatever its case and spacing."""
        column_of = {spelling_key(column): column for column in self.columns}
        found = (name if name in self.columns else column_of.get(spelling_key(name)) for name in candidates)
        return next((column for column in found if column is not None), None)

    def require(self, name: str, option: str) -> str:
        if (column := self.find(name)) is None:
            raise self.lacks(f"column {name!r}", f"Correct {option}.")
        return column

    def lacks(self, what: str, fix: str) -> AmbiNLIError:
        return AmbiNLIError(f"{self.name} has no {what}. Its columns are: {listed(self.columns)}.\n{fix}")

    def values(self, column: str) -> list[Any]:
        values = self.columns[column]
        return values if isinstance(values, list) else values.to_pylist()

    @property
    def id_column(self) -> str | None:
        return self.find(*ID_COLUMNS)

    def ids(self) -> list[str]:
        """The source's own ids as text, or else the row numbers."""
        if self.id_column is None:
            return [str(row) for row in range(self.num_rows)]
        ids = self.values(self.id_column)
        if None in ids:
            raise AmbiNLIError(f"{self.place(ids.index(None))} has no {self.id_column}. Give every row one, or none.")
        return [str(int(value) if isinstance(value, float) and value.is_integer() else value).strip() for value in ids]

    def place(self, row: int) -> str:
        position = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        row_id = None if self.id_column is None else self.values(self.id_column)[row]
        return f"{self.name}, {position}" + ("" if row_id is None else f" (id {row_id})")


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def source_name(source: Source) -> str:
    return str(source) if is_path(source) else "the dataset"


def read_table(source: Source, split: str | None = None) -> Table:
    name = source_name(source)
    content = _open(name) if is_path(source) else source
    if isinstance(content, datasets.DatasetDict | datasets.IterableDatasetDict):
        content = _pick_split(content, split, name)
    elif split is not None:
        raise AmbiNLIError(f"{name} has no splits, so it has no split {split!r}. Leave split= out.")
    table = content if isinstance(content, Table) else _from_object(content, name)
    if table.num_rows == 0:
        raise AmbiNLIError(f"{name} is empty. Pass at least one row.")
    return table


def table_from_records(records: Sequence[Any], name: str, lines: Sequence[int] | None = None) -> Table:
    table = Table(name, len(records), {}, lines=lines)
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise AmbiNLIError(f'{table.place(row)} is not an object. Write each row as {{"column": value, ...}}.')
    keys = dict.fromkeys(key for record in records for key in record)
    table.columns = {str(key): [record.get(key) for record in records] for key in keys}
    return table


def _open(name: str) -> Any:
    path = Path(name).expanduser()
    try:
        if path.is_dir():
            return _open_saved_dataset(path)
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content.startswith(b"PAR1"):
            return pyarrow.parquet.read_table(pa.BufferReader(content))
    except FileNotFoundError:
        raise AmbiNLIError(f"{path} does not exist. Check the path; relative ones start at {Path.cwd()}.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise AmbiNLIError(
            f"{path} cannot be read: {error}. Check that it is whole and that you may read it."
        ) from None
    return _parse_json(_decode(content, path), name)


def _open_saved_dataset(path: Path) -> Any:
    try:
        return datasets.load_from_disk(str(path))
    except FileNotFoundError:
        raise AmbiNLIError(f"{path} is a folder, but not a saved dataset. Name one of its files.") from None


def _decode(content: bytes, path: Path) -> str:
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise AmbiNLIError(f"{path}, line {line} is not UTF-8 text. Save it as UTF-8. {_READABLE}") from None


def _parse_json(text: str, path: str) -> Table:
    """Read one value after another, which covers JSON Lines, indented objects and a single array."""
    decoder = json.JSONDecoder()
    records: list[Any] = []
    lines: list[int] = []
    line, start, end = 1, 0, 0
    while found := _NON_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        if not records and found.group() not in "{[":
            raise AmbiNLIError(f"{path} is not in a format that can be read. {_READABLE}")
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise AmbiNLIError(
                f"{path}, line {line} is not whole, valid JSON ({error}). Mend it, or export the file again."
            ) from None
        records.append(record)
        lines.append(line)
    if len(records) == 1 and isinstance(records[0], list):
        return table_from_records(records[0], path)
    if len(records) == 1 and _is_lewidi(records[0]):
        return table_from_records([{"id": row_id, **row} for row_id, row in records[0].items()], path)
    return table_from_records(records, path, lines)


def _is_lewidi(content: Mapping[str, Any]) -> bool:
    """LeWiDi 2023 keeps all rows in one object, under their ids."""
    return all(isinstance(row, Mapping) and "soft_label" in row for row in content.values())


def _pick_split(splits: Mapping[str, Any], split: str | None, name: str) -> Any:
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if split is None or split not in splits:
        raise AmbiNLIError(
            f"{name} has the splits {listed(splits)}. Pick one with split=, or on the command line by its folder."
        )
    return splits[split]


def _from_object(source: Any, name: str) -> Table:
    if isinstance(source, pandas.DataFrame):
        source = datasets.Dataset.from_pandas(source, preserve_index=False)
    if isinstance(source, pa.Table):
        source = datasets.Dataset(source)
    if isinstance(source, datasets.Dataset):
        rows = source.with_format("arrow")[:]
        return Table(name, len(source), dict(zip(rows.column_names, rows.columns, strict=True)), source.features)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise AmbiNLIError(
            f"A {type(source).__name__} is not a source of rows. Pass a path, a datasets.Dataset or a list of rows."
        )
    # A bare tuple of two texts is one pair, never two texts.
    table = table_from_records([_as_record(row) for row in ([source] if _is_pair(source, tuple) else source)], name)
    table.features = getattr(source, "features", None) or {}
    return table


def _as_record(row: Any) -> Any:
    if isinstance(row, str):
        return {"text": row}
    if _is_pair(row, tuple, list):
        return {"text": row[0], "text_pair": row[1]}
    if isinstance(row, Mapping):
        return {key: value.tolist() if hasattr(value, "tolist") else value for key, value in row.items()}
    return row


def _is_pair(value: Any, *containers: type[Sequence[Any]]) -> bool:
    return isinstance(value, containers) and len(value) == 2 and all(isinstance(text, str) for text in value)
