"""A dataset's distinct texts, put aside on disk, to be run some thousands at a time."""

import math
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from datasets import Dataset

from .codes import encode, first_rows, group_rows

_ROWS_A_PART = 16_384
_BYTES_IN_MEMORY = 2**22


class SpooledTexts:
    """It keeps nothing of the dataset, whose memory is then free for a model. Use it in a `with` block."""

    def __init__(self, dataset: Dataset) -> None:
        rows = dataset.with_format("arrow")[:].select(
            [name for name in ("text", "text_pair") if name in dataset.features]
        )
        # For each row, the number of its distinct text or pair.
        self.positions = group_rows(*(encode(column)[0] for column in rows.columns))
        firsts = first_rows(self.positions)
        self.num_distinct, self.num_parts = len(firsts), math.ceil(len(firsts) / _ROWS_A_PART)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (closed by __exit__)
        with pa.ipc.new_stream(self._file, rows.schema) as writer:
            for part in np.array_split(firsts, self.num_parts):
                # Sliced first, since `take` would join all of a column's pieces.
                writer.write_table(rows[part[0] : part[-1] + 1].take(part - part[0]).combine_chunks())

    def parts(self, *, swap_pair: bool = False) -> Iterator[list[tuple[str, ...]]]:
        self._file.seek(0)
        for batch in pa.ipc.open_stream(self._file):
            columns = [column.to_pylist() for column in batch.columns]
            yield list(zip(*(columns[::-1] if swap_pair else columns), strict=True))

    def __enter__(self) -> "SpooledTexts":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
