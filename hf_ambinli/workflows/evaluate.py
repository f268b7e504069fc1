"""Score models and files of predictions against datasets."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, as_temperature, softmax
from ..core.errors import AmbiNLIError, warn
from ..data.alignment import Alignment, align
from ..data.predictions import Predictions, read_predictions
from ..data.rows import text_rows
from ..hub.saving import staged_directory
from .options import LabelOrders, NamedDataset
from .results import OUTPUT_FILES, Results

_PREDICTION_SUFFIXES = (".jsonl", ".json", ".gz", ".parquet", ".csv")


class _Output(NamedTuple):
    alignment: Alignment
    probabilities: Floats
    # What a temperature divides: the logits from before any calibration that the model has.
    uncalibrated_logits: Floats


def evaluate(
    names: Sequence[str],
    evaluations: Sequence[NamedDataset],
    out: Path | None,
    *,
    temperatures: Sequence[float | str] = (),
    label_orders: Sequence[str] = (),
    max_length: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Results:
    divisors = [as_temperature(temperature) for temperature in temperatures]
    orders = LabelOrders(label_orders, names)
    run_model = partial(_model_outputs, max_length=max_length, device=device, undo_calibration=bool(divisors))
    with nullcontext() if out is None else staged_directory(out, OUTPUT_FILES, overwrite=overwrite) as staging:
        # Everything is read and matched here, and no model runs until its outputs are asked for.
        sources = [(_file_outputs if _is_file(name) else run_model)(name, evaluations, orders) for name in names]
        results = Results()
        first_on: dict[str, int] = {}
        for outputs in sources:
            for alignment, probabilities, logits in outputs:
                alignment.check_order(probabilities)
                raw = results.add(alignment, "raw", probabilities, against=first_on.get(alignment.data_name))
                first_on.setdefault(alignment.data_name, raw)
                for divisor in divisors:
                    scaled = softmax(logits / divisor)
                    results.add(
                        alignment, "calibrated", scaled, against=raw, method="temperature", temperature=divisor
                    )
        if staging is not None:
            results.save(staging)
    return results


def _is_file(name: str) -> bool:
    return Path(name).is_file() or (name.lower().endswith(_PREDICTION_SUFFIXES) and not Path(name).is_dir())


def _file_outputs(path: str, evaluations: Sequence[NamedDataset], orders: LabelOrders) -> list[_Output]:
    outputs = []
    for predictions in read_predictions(path):
        classes = orders.classes_of(path, predictions.classes)
        for data in evaluations:
            alignment = align(data.dataset, data.name, classes, predictions.name)
            rows = predictions.rows_for(data.dataset["id"][:], data.name)
            if data.numbered_rows is not None:
                _check_row_numbers(predictions, data.name, data.numbered_rows)
            outputs.append(_Output(alignment, predictions.probabilities[rows], predictions.logits[rows]))
    return outputs


def _check_row_numbers(predictions: Predictions, data_name: str, num_rows: int) -> None:
    """Row numbers match those of any other file too."""
    if not set(predictions.ids) <= set(map(str, range(num_rows))):
        raise AmbiNLIError(
            f"{data_name} has no ids and {num_rows:,} rows, and {predictions.name} holds predictions for other rows. "
            "Predict this very file, or give its rows ids."
        )
    warn(f"{data_name} has no ids, so it is matched by row number. Check that {predictions.name} is its own.")


def _model_outputs(
    name: str,
    evaluations: Sequence[NamedDataset],
    orders: LabelOrders,
    *,
    max_length: int | None,
    device: str | None,
    undo_calibration: bool,
) -> Iterator[_Output]:
    # Imported here, so that files of predictions are scored without waiting for torch.
    from ..calibration.folding import FoldableModel
    from ..calibration.record import CONFIG_KEY
    from ..core.models import class_names, pick_device
    from ..inference import Runner
    from ..loading import find_tokenizer, load_model

    model = load_model(name)
    classes = orders.classes_of(name, class_names(model))
    alignments = [align(data.dataset, data.name, classes, name) for data in evaluations]
    runner = Runner(find_tokenizer(model, name), max_length, pick_device(device))

    def outputs() -> Iterator[_Output]:
        # Loaded again, so that only one model is in memory at a time.
        model = load_model(name)
        foldable = FoldableModel(model) if undo_calibration and hasattr(model.config, CONFIG_KEY) else None
        for data, alignment in zip(evaluations, alignments, strict=True):
            rows = text_rows(data.dataset)
            if foldable is None:
                logits = uncalibrated = runner.run(model, rows, data.name)
            else:
                both = foldable.run(runner, rows, data.name, foldable.head, foldable.uncalibrated_head)
                logits, uncalibrated = np.hsplit(both, 2)
            yield _Output(alignment, softmax(logits), uncalibrated)

    return outputs()
