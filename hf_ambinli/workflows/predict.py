"""Write a model's predictions for every row of a file."""

from collections.abc import Sequence
from pathlib import Path

from ..core.arrays import softmax
from ..data.predictions import Predictions
from ..data.writers import check_scoreboard, choose_format, write_predictions
from ..hub.saving import refuse_replacing_inputs
from ..inference import Feeding
from .classifier import Classifier
from .options import DataOptions, LabelOrders
from .output import output_file

_ROWS_AT_ONCE = 10_000


def predict(
    name: str,
    data: str,
    out: Path,
    data_options: DataOptions,
    *,
    file_format: str | None = None,
    label_orders: Sequence[str] = (),
    max_length: int | None = None,
    device: str | None = None,
    half_precision: str | None = None,
    overwrite: bool = False,
) -> int:
    """Return the number of rows written."""
    file_format = choose_format(out, file_format)
    refuse_replacing_inputs(out, [data])
    orders, feeding = LabelOrders(label_orders, [name]), Feeding.checked(max_length, device, half_precision)
    with output_file(out, overwrite=overwrite) as staging:
        texts = data_options.load_texts(data)
        classifier = Classifier(name, feeding)
        classes, ids = orders.classes_of(name, classifier.classes), texts.with_format("arrow")["id"]
        if file_format == "scoreboard":
            check_scoreboard(classes, ids)
        logits = classifier.logits(texts, data)
        spans = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(ids), _ROWS_AT_ONCE))
        parts = (
            Predictions(name, classes, ids[span].to_pylist(), logits[span], softmax(logits[span])) for span in spans
        )
        write_predictions(parts, staging, file_format)
    return len(ids)
