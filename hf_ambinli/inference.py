"""A model and a dataset to logits."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase
from transformers.utils.logging import tqdm

from .core.arrays import Floats
from .core.batching import batch_indices, check_vocabulary, encode, length_limit, settings_kept, stack
from .core.errors import AmbiNLIError, warn
from .core.models import (
    check_single_label,
    forward_options,
    model_name,
    ready_to_predict,
)
from .data.load import load_texts, load_texts_as_annotated
from .data.reading.sources import Source, is_path, source_name
from .data.rows import text_rows
from .loading import find_tokenizer, load_model

# A CPU is fastest while a batch's activations fit its cache; an accelerator needs far more to be busy.
_CPU_TOKEN_BUDGET = 1024
_ACCELERATOR_TOKEN_BUDGET = 16_384


def predict_logits(
    model: torch.nn.Module | str | os.PathLike[str],
    dataset: Source,
    *,
    processing_class: PreTrainedTokenizerBase | None = None,
    max_length: int | None = None,
    device: str | torch.device | None = None,
) -> Floats:
    """Run a classifier over a dataset. The model is left as it was.

    Args:
        model: A text classifier, a `TemperatureScaler`, or the folder or Hub id of one.
        dataset: What `load_annotations` takes, with or without labels, or a list of texts or of pairs. A labelled
            file gives the rows that `load_annotations` keeps; anything else gives all of its rows.
        processing_class: The tokenizer. By default, the one saved with the model.
        max_length: Longer rows are cut, with a warning that counts them. By default, the model's limit.
        device: By default, a GPU where there is one.

    Returns:
        `(N, K)` logits, in the order of the rows and in the model's order of classes.

    Example:
        >>> predict_logits("cross-encoder/nli-MiniLM2-L6-H768", [("She ran.", "She was late.")]).shape
        (1, 3)
    """
    rows = text_rows(load_texts_as_annotated(dataset) if is_path(dataset) else load_texts(dataset))
    source = None
    if isinstance(model, str | os.PathLike):
        source, model = model, load_model(model)
    check_single_label(model)
    tokenizer = find_tokenizer(model, source) if processing_class is None else processing_class
    return Runner(tokenizer, max_length, device).run(model, rows, source_name(dataset))


@dataclass(frozen=True)
class Runner:
    """How to feed a model."""

    tokenizer: PreTrainedTokenizerBase
    max_length: int | None = None
    device: str | torch.device | None = None

    def run(self, model: Any, rows: Sequence[tuple[str, ...]], data_name: str) -> Floats:
        """The model's `logits` for each text or pair. Rows that repeat are run once."""
        position_of = {texts: position for position, texts in enumerate(dict.fromkeys(rows))}
        positions = np.array([position_of[texts] for texts in rows])
        limit = length_limit(model, self.tokenizer, self.max_length)
        with settings_kept(self.tokenizer):
            encodings, truncated = encode(self.tokenizer, list(position_of), limit)
        check_vocabulary(model, encodings)
        if count := int(np.array(truncated)[positions].sum()):
            warn(f"Truncated {count:,} of the {len(rows):,} texts of {data_name} to {limit} tokens.")

        batches, outputs = [], []
        # Counted in tokens, since rows would make the long ones at the start look like the pace of the whole.
        total = sum(len(encoding["input_ids"]) for encoding in encodings)
        with ready_to_predict(model, self.device) as ready, _progress(data_name, total) as progress:
            budget = _CPU_TOKEN_BUDGET if ready.device.type == "cpu" else _ACCELERATOR_TOKEN_BUDGET
            options = forward_options(ready)
            for batch in list(batch_indices(encodings, budget, self.tokenizer.eos_token_id)):
                inputs = stack([encodings[index] for index in batch], ready.device)
                outputs.append(_checked(ready(**inputs, **options), model, data_name))
                batches.append(batch)
                progress.update(inputs["input_ids"].numel())
        return np.concatenate(outputs)[np.argsort(np.concatenate(batches))[positions]].astype(np.float64)


def _checked(output: Any, model: Any, data_name: str) -> np.ndarray:
    logits = output.get("logits")
    if logits is None or logits.ndim != 2:
        raise AmbiNLIError(
            f"A {type(model).__name__} does not give one row of logits a text. "
            "Load it with AutoModelForSequenceClassification."
        )
    if not logits.isfinite().all():
        raise AmbiNLIError(
            f"{model_name(model)} gave NaN or infinite logits on {data_name}. Check its weights, and use float32."
        )
    return np.asarray(logits.float().cpu().numpy())


def _progress(data_name: str, total: int) -> Any:
    # A log file keeps every redraw.
    interval = 0.2 if sys.stderr.isatty() else 15
    label = data_name.rpartition(os.sep)[2] or data_name
    return tqdm(desc=label, total=total, unit=" tokens", unit_scale=True, mininterval=interval, maxinterval=60)
