"""Parquet, a column at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import IO

import datasets
import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from ...core.errors import AmbiNLIError
from .. import limits
from ..codes import ROWS_A_BLOCK, Codes, encode, first_rows
from ..packing import MAX_DISTINCT_SHARE, alike, is_text, pack, repeats_firsts, unpack
from ..table import Table

# What one Arrow array of strings can hold.
_MAX_ARRAY_BYTES = 2**31 - 1


def read_parquet(file: IO[bytes], name: str) -> Table:
    parquet = ParquetFile(file)
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    limits.check_unpacked(sum(group.total_byte_size for group in groups), name)
    schema = parquet.schema_arrow
    if repeated := [title for title, count in Counter(schema.names).items() if count > 1]:
        raise AmbiNLIError(f"{name} has two columns named {repeated[0]!r}. Number them, as in label1 and label2.")
    if not parquet.metadata.num_rows:
        return Table.of(name, pa.table({}))

    columns, ids = {}, None
    if id_column := Table.of(name, schema.empty_table()).id_column:
        columns[id_column], ids = _read_ids(parquet, id_column)
    for field in schema:
        if field.name not in columns:
            packed = _once_an_id(parquet, field.name, ids) if ids is not None and is_text(field.type) else None
            columns[field.name] = _column(parquet, field.name) if packed is None else packed
    features = datasets.Features.from_arrow_schema(schema) if b"huggingface" in (schema.metadata or {}) else {}
    return Table.of(name, pa.table(columns).select(schema.names), features=features)


def _chunks(parquet: ParquetFile, column: str) -> Iterator[pa.Array]:
    # A column of categories comes with all of them in every chunk.
    return (unpack(batch[column]) for batch in parquet.iter_batches(ROWS_A_BLOCK, columns=[column]))


def _column(parquet: ParquetFile, column: str) -> pa.ChunkedArray:
    return pa.chunked_array(alike([pack(chunk) for chunk in _chunks(parquet, column)]))


def _read_ids(parquet: ParquetFile, column: str) -> tuple[pa.ChunkedArray, Codes | None]:
    """With their codes if they repeat far apart, where packing chunk by chunk cannot find the repeats."""
    values = _column(parquet, column)
    if pa.types.is_nested(values.type) or pa.types.is_dictionary(values.type) or values.null_count:
        return values, None
    ids, distinct = encode(values)
    if len(distinct) > MAX_DISTINCT_SHARE * len(ids):
        return values, None
    if is_text(values.type):
        values = pa.chunked_array([pa.DictionaryArray.from_arrays(ids, distinct)])
    return values, ids


def _once_an_id(parquet: ParquetFile, column: str, ids: Codes) -> pa.DictionaryArray | None:
    """The column packed, if each id has one text. Reading it twice spares holding it whole, whatever its order."""
    is_first = np.zeros(len(ids), dtype=bool)
    is_first[first_rows(ids)] = True
    parts, start = [], 0
    for chunk in _chunks(parquet, column):
        parts.append(chunk.filter(is_first[start : start + len(chunk)]))
        start += len(chunk)
    if any(part.null_count for part in parts) or sum(part.nbytes for part in parts) > _MAX_ARRAY_BYTES:
        return None
    firsts = pa.concat_arrays(parts)
    del parts
    if not repeats_firsts(_chunks(parquet, column), ids, firsts):
        return None
    return pa.DictionaryArray.from_arrays(ids, firsts)
