"""A model and rows of text to logits, in this process."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from .arrays import Floats
from .batching import Encoding, Row, check_vocabulary, encode, groups_of_one_length, length_limit, settings_kept, stack
from .errors import AmbiNLIError, warn
from .models import forward_options, model_name, ready_to_predict

Outputs: TypeAlias = dict[Row, np.ndarray]

# A CPU is fastest while a batch's activations fit its cache; an accelerator needs far more to be busy.
_CPU_TOKEN_BUDGET = 1024
_ACCELERATOR_TOKEN_BUDGET = 16_384


@dataclass(frozen=True)
class LocalRunner:
    """How to feed a model."""

    tokenizer: PreTrainedTokenizerBase
    max_length: int | None = None
    device: str | torch.device | None = None
    # The tokenizer's way to cut long rows, or False to refuse them. None cuts them with a warning.
    truncation: bool | str | None = None
    batch_size: int | None = None
    half_precision: torch.dtype | None = None

    def run(self, model: Any, rows: Sequence[Row], data_name: str, known: Outputs | None = None) -> Floats:
        """The model's `logits` for each row. Rows that repeat, or that `known` holds, are not run again."""
        logits, truncated = self.run_and_flag(model, rows, data_name, {} if known is None else known)
        self.report_truncation(model, int(truncated.sum()), len(rows), data_name)
        return logits

    def run_and_flag(
        self, model: Any, rows: Sequence[Row], data_name: str, known: Outputs
    ) -> tuple[Floats, np.ndarray]:
        """The logits, and whether each row was cut. `known` gains the rows that were run."""
        distinct, limit = list(dict.fromkeys(rows)), length_limit(model, self.tokenizer, self.max_length)
        with settings_kept(self.tokenizer):
            encodings, truncated = encode(self.tokenizer, distinct, limit, self.truncation or True)
        if self.truncation is False and any(truncated):
            raise AmbiNLIError(
                f"A text is longer than the {limit} tokens that {model_name(model)} takes. Pass truncation=True."
            )
        check_vocabulary(model, encodings)
        if new := {row: encoding for row, encoding in zip(distinct, encodings, strict=True) if row not in known}:
            known.update(zip(new, self.run_encoded(model, list(new.values()), data_name), strict=True))
        was_cut = dict(zip(distinct, truncated, strict=True))
        return np.array([known[row] for row in rows], dtype=np.float64), np.array([was_cut[row] for row in rows])

    def report_truncation(self, model: Any, count: int, num_rows: int, data_name: str) -> None:
        if count and self.truncation is None:
            limit = length_limit(model, self.tokenizer, self.max_length)
            warn(f"Truncated {count:,} of the {num_rows:,} texts of {data_name} to {limit} tokens.")

    def run_encoded(self, model: Any, encodings: Sequence[Encoding], data_name: str) -> np.ndarray:
        return self.run_batches(model, encodings, data_name, lambda tokens: None)

    def run_batches(
        self, model: Any, encodings: Sequence[Encoding], data_name: str, advance: Callable[[int], object]
    ) -> np.ndarray:
        done: list[int] = []
        outputs = []
        with ready_to_predict(model, self.device) as ready, self._precision(ready.device):
            budget = _CPU_TOKEN_BUDGET if ready.device.type == "cpu" else _ACCELERATOR_TOKEN_BUDGET
            options = forward_options(ready)
            for waiting in groups_of_one_length(encodings, self.tokenizer.eos_token_id):
                length = len(encodings[waiting[0]]["input_ids"])
                while waiting:
                    batch = waiting[: max(1, budget // length)][: self.batch_size]
                    try:
                        output = ready(**stack([encodings[index] for index in batch], ready.device), **options)
                    except torch.OutOfMemoryError:
                        if len(batch) == 1:
                            raise
                        budget = len(batch) * length // 2
                        continue
                    outputs.append(_checked(output, model, data_name))
                    done += batch
                    del waiting[: len(batch)]
                    advance(len(batch) * length)
        return np.concatenate(outputs)[np.argsort(done)]

    def _precision(self, device: torch.device) -> Any:
        return nullcontext() if self.half_precision is None else torch.autocast(device.type, self.half_precision)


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
    # A copy, since thousands of small tensors left among the large ones would keep freed memory from reuse.
    return np.array(logits.float().cpu().numpy())
