"""Write a model's predictions for every row of a file."""

from collections.abc import Sequence
from pathlib import Path

from ..core.arrays import softmax
from ..core.errors import AmbiNLIError
from ..data.load import load_texts
from ..data.predictions import Predictions
from ..data.rows import sample_rows, text_rows
from ..data.writers import check_scoreboard, choose_format, write_predictions
from ..hub.saving import staged_file
from ..inference import Runner
from ..loading import find_tokenizer, load_model
from ..models import class_names, pick_device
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
    out, source = out.expanduser(), Path(data).expanduser()
    if out.exists() and source.exists() and out.samefile(source):
        raise AmbiNLIError(f"{out} is the input, which would be lost. Choose another name.")
    orders, target_device = LabelOrders(label_orders, [name]), pick_device(device)
    with staged_file(out, overwrite=overwrite) as staging:
        texts = sample_rows(load_texts(data, data_options.text_columns), data_options.max_samples, data_options.seed)
        model = load_model(name)
        classes, ids = orders.classes_of(name, class_names(model)), texts["id"][:]
        if file_format == "scoreboard":
            check_scoreboard(classes, ids)
        logits = Runner(find_tokenizer(model, name), max_length, target_device).run(model, text_rows(texts), data)
        write_predictions(Predictions(name, classes, ids, logits, softmax(logits)), staging, file_format)
    return len(ids)
