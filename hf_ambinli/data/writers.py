"""Write predictions as JSON Lines, CSV, Parquet or ChaosNLI's scoreboard."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ..core.errors import AmbiNLIError, check_choice, listed
from ..core.labels import NLI_CLASSES, class_keys
from .predictions import Predictions

_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet", ".json": "scoreboard"}


def choose_format(path: Path, file_format: str | None) -> str:
    if file_format is not None:
        check_choice("format", file_format, _WRITERS)
        return file_format
    if path.suffix.lower() not in _FORMAT_OF_SUFFIX:
        raise AmbiNLIError(
            f"The name {path} does not say which format to write. End it in one of {listed(_FORMAT_OF_SUFFIX)}, "
            "or pass --format."
        )
    return _FORMAT_OF_SUFFIX[path.suffix.lower()]


def check_scoreboard(classes: Sequence[str], ids: Sequence[str]) -> None:
    if sorted(class_keys(classes)) != sorted(NLI_CLASSES):
        raise AmbiNLIError(
            f"The scoreboard format is for {listed(NLI_CLASSES)}, but the model has {listed(classes)}. "
            "Name its classes with --label-order, or write .jsonl."
        )
    if repeated := [row_id for row_id, count in Counter(ids).items() if count > 1]:
        raise AmbiNLIError(f"A scoreboard holds one row an id, but these repeat: {listed(repeated, 3)}. Write .jsonl.")


def write_predictions(predictions: Predictions, path: Path, file_format: str) -> None:
    _WRITERS[file_format](predictions, path)


def _records(predictions: Predictions) -> Iterator[dict[str, Any]]:
    classes = predictions.classes
    for row_id, logits, probs in zip(predictions.ids, predictions.logits, predictions.probabilities, strict=True):
        yield {
            "id": row_id,
            "label": classes[logits.argmax()],
            "probs": dict(zip(classes, probs.tolist(), strict=True)),
            "logits": dict(zip(classes, logits.tolist(), strict=True)),
        }


def _write_json_lines(predictions: Predictions, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in _records(predictions))


def _write_parquet(predictions: Predictions, path: Path) -> None:
    pyarrow.parquet.write_table(pa.Table.from_pylist(list(_records(predictions))), path)


def _write_csv(predictions: Predictions, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["id", "label", *(f"{kind}_{name}" for kind in ("prob", "logit") for name in predictions.classes)]
        )
        for record in _records(predictions):
            numbers = [*record["probs"].values(), *record["logits"].values()]
            writer.writerow([_never_a_formula(record["id"]), _never_a_formula(record["label"]), *numbers])


def _never_a_formula(text: str) -> str:
    is_risky = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].isdecimal()
    return f"'{text}" if is_risky else text


def _write_scoreboard(predictions: Predictions, path: Path) -> None:
    keys = class_keys(predictions.classes)
    rows = predictions.probabilities[:, [keys.index(name) for name in NLI_CLASSES]]
    entries = {
        row_id: {"uid": row_id, "predicted_probabilities": row.tolist(), "predicted_label": NLI_CLASSES[row.argmax()]}
        for row_id, row in zip(predictions.ids, rows, strict=True)
    }
    path.write_text(json.dumps({predictions.name: entries}), encoding="utf-8")


_WRITERS: dict[str, Callable[[Predictions, Path], None]] = {
    "jsonl": _write_json_lines,
    "csv": _write_csv,
    "parquet": _write_parquet,
    "scoreboard": _write_scoreboard,
}
