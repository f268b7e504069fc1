"""Any source to a `Dataset` in the one schema."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetInfo, Features

from ..core.errors import warn
from ..core.labels import parse_class_names, spelling_key
from .classes import LABELS_OPTION
from .tables import ID_COLUMNS, Source, Table, read_table
from .texts import TEXT_COLUMNS, find_text_columns, lift_example, read_texts
from .votes import LABEL_COLUMNS, find_label_columns, labelled_rows, read_votes

# Left beside the schema's columns, one of these could be picked over them when the dataset is loaded again.
_RECOGNISED = {spelling_key(name) for name in (*ID_COLUMNS, *TEXT_COLUMNS, *LABEL_COLUMNS)}


def load_annotations(
    source: Source,
    *,
    split: str | None = None,
    text_columns: str | Sequence[str] | None = None,
    label_column: str | None = None,
    labels: Sequence[str] | None = None,
) -> Dataset:
    """Load texts and the votes on them into the schema that every other function takes.

    Args:
        source: A JSON Lines file such as SNLI's or ChaosNLI's, a Parquet file, a saved dataset, a `Dataset`, a
            `DatasetDict`, a data frame or a list of rows.
        split: Which split of a `DatasetDict` to take.
        text_columns: One column, or two for a pair, where their names are not the usual ones.
        label_column: The column of labels, votes, counts or shares, where its name is not a usual one.
        labels: The class names, in the order of the source's indices and lists.

    Returns:
        The columns `id`, `text`, `text_pair` (for pairs), `label` (a `ClassLabel`), `label_dist` (K shares, unless
        there are only hard labels) and `label_count` (K counts, where known), then the source's other plain columns.
        Rows without a label are left out, with a warning that counts them.

    Example:
        >>> row = {"premise": "She ran.", "hypothesis": "She was late.", "votes": ["n", "n", "n", "e"]}
        >>> dataset = load_annotations([row])
        >>> dataset.features["label"].names, dataset[0]["label_dist"]
        (['entailment', 'neutral', 'contradiction'], [0.25, 0.75, 0.0])
    """
    names = None if labels is None else parse_class_names(labels, LABELS_OPTION)
    table = lift_example(read_table(source, split))
    text_names = find_text_columns(table, text_columns)
    label_columns = find_label_columns(table, label_column)
    votes = read_votes(table, label_columns, names)

    inputs = pa.table({"id": table.ids(), **read_texts(table, text_names)}).take(votes.rows)
    columns = dict(zip(inputs.column_names, inputs.columns, strict=True)) | {"label": votes.labels.astype(np.int64)}
    if votes.shares is not None:
        columns["label_dist"] = votes.shares.tolist()
    if votes.counts is not None:
        columns["label_count"] = votes.counts.astype(np.int64).tolist()
    others = _other_columns(table, used={table.id_column, *text_names, *label_columns.names})
    rows = pa.table(columns | {name: values.take(votes.rows) for name, values in others.items()})

    features = Features.from_arrow_schema(rows.schema)
    features.update({name: table.features[name] for name in others if name in table.features})
    features["label"] = ClassLabel(names=votes.classes)
    _warn_of_dropped_rows(table, len(rows))
    return Dataset(rows, info=DatasetInfo(features=features))


def load_texts(
    source: Source, text_columns: str | Sequence[str] | None = None, *, like_annotations: bool = False
) -> Dataset:
    """Load `id`, `text` and `text_pair` of every row, labelled or not.

    With `like_annotations`, a source that has labels gives only the rows that `load_annotations` gives.
    """
    table = lift_example(read_table(source))
    texts = Dataset.from_dict({"id": table.ids(), **read_texts(table, find_text_columns(table, text_columns))})
    if like_annotations and (rows := labelled_rows(table)):
        _warn_of_dropped_rows(table, len(rows))
        return texts.select(rows)
    return texts


def _warn_of_dropped_rows(table: Table, kept: int) -> None:
    if dropped := table.num_rows - kept:
        warn(f"{table.name}: left out {dropped:,} of {table.num_rows:,} rows, which have no gold label.")


def _other_columns(table: Table, used: Collection[str | None]) -> dict[str, Any]:
    """The columns to slice by, such as `genre`: those that hold plain values."""
    others = {}
    for name, values in table.columns.items():
        if name in used or spelling_key(name) in _RECOGNISED or name.endswith("_parse"):
            continue
        try:
            array = pa.array(values) if isinstance(values, list) else values
        except (pa.ArrowException, OverflowError):
            array = pa.array([None if value is None else str(value) for value in values])
        if not pa.types.is_nested(array.type):
            others[name] = array
    return others
