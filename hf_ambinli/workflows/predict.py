"""Write a model's predictions for every row of a file."""

from collections.abc import Sequence
from pathlib import Path

from ..core.arrays import softmax
from ..core.models import class_names, pick_device
from ..data.predictions import Predictions
from ..data.rows import text_rows
from ..data.writers import check_scoreboard, choose_format, write_predictions
from ..hub.saving import refuse_replacing_inputs, staged_file
from ..inference import Runner
from ..loading import find_tokenizer, load_model
from .options import DataOptions, LabelOrders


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
    overwrite: bool = False,
) -> int:
    """Return the number of rows written."""
    file_format = choose_format(out, file_format)
    refuse_replacing_inputs(out, [data])
    orders, target_device = LabelOrders(label_orders, [name]), pick_device(device)
    with staged_file(out, overwrite=overwrite) as staging:
        texts = data_options.load_texts(data)
        model = load_model(name)
        classes, ids = orders.classes_of(name, class_names(model)), texts["id"][:]
        if file_format == "scoreboard":
            check_scoreboard(classes, ids)
        logits = Runner(find_tokenizer(model, name), max_length, target_device).run(model, text_rows(texts), data)
        write_predictions(Predictions(name, classes, ids, logits, softmax(logits)), staging, file_format)
    return len(ids)
