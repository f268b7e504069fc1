"""Hold a text once where rows repeat it, as the votes on an item do. A packed column is an Arrow dictionary."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .codes import Codes

# Packing pays where no more than this share of the rows is distinct.
MAX_DISTINCT_SHARE = 0.6
_SAMPLE_ROWS = 1_000


def is_text(kind: pa.DataType) -> bool:
    return _value_type(kind) in (pa.string(), pa.large_string())


def is_packed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind))


def pack(chunk: pa.Array) -> pa.Array:
    """Packed, if it is text that repeats enough to be worth it."""
    if is_packed(chunk.type) or not is_text(chunk.type):
        return chunk
    sample = chunk[:_SAMPLE_ROWS]
    is_worth_it = pc.count_distinct(sample).as_py() <= MAX_DISTINCT_SHARE * len(sample)
    return chunk.dictionary_encode() if is_worth_it else chunk


def unpack(chunk: pa.Array) -> pa.Array:
    if not is_packed(chunk.type):
        return chunk
    if len(chunk) and not chunk.null_count:
        entries = chunk.indices.to_numpy()
        first = int(entries[0])
        # The first rows of items use the entries one after another, so there is nothing to copy.
        if np.array_equal(entries, np.arange(first, first + len(chunk))):
            return chunk.dictionary[first : first + len(chunk)]
    return chunk.dictionary_decode()


def unpack_column(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array(map(unpack, values.chunks), _value_type(values.type))


def alike(chunks: Sequence[pa.Array]) -> list[pa.Array]:
    """A column's chunks, all packed or none. They are packed if some are, and all hold one kind of text."""
    kinds = {_value_type(chunk.type) for chunk in chunks} - {pa.null()}
    if len(kinds) > 1 or not all(map(is_text, kinds)) or not any(is_packed(chunk.type) for chunk in chunks):
        return [*map(unpack, chunks)]
    packed = pa.dictionary(pa.int32(), kinds.pop())
    return [
        chunk.cast(packed) if is_packed(chunk.type) else chunk.cast(packed.value_type).dictionary_encode()
        for chunk in chunks
    ]


def repeats_firsts(chunks: Iterable[pa.Array], groups: Codes, firsts: pa.Array) -> bool:
    """Whether each row has the text of its group's first row. Comparing texts is far quicker than hashing them."""
    start = 0
    for chunk in chunks:
        if not unpack(chunk).cast(firsts.type).equals(firsts.take(groups[start : start + len(chunk)])):
            return False
        start += len(chunk)
    return True


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if is_packed(kind) else kind
