"""Gather an evaluation from all processes, and score it or fit a calibration to it."""

import math
from typing import Any

import torch
from accelerate import Accelerator
from transformers import Trainer

from ..calibration.folding import FoldableModel
from ..calibration.model_fit import Fitter
from ..calibration.scaler import TemperatureScaler, fitted_scaler
from ..core.arrays import as_logits, softmax
from ..core.errors import AmbiNLIError
from ..models import forward_options, ready_to_predict
from ..scoring.formulas import all_metrics
from .batch import BatchTargets, model_inputs


class Gathered:
    """Outputs and their targets, without the rows that accelerate repeats."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._batches: list[list[torch.Tensor]] = []

    def add(self, outputs: torch.Tensor, targets: BatchTargets) -> None:
        tensors = [outputs.float(), *(tensor.to(outputs.device) for tensor in targets)]
        self._batches.append([tensor.cpu() for tensor in self._accelerator.gather_for_metrics(tensors)])

    @property
    def has_gold(self) -> bool:
        """Whether the data has integer labels. Judged by the first batch, so that all batches answer alike."""
        return bool(BatchTargets(*self._batches[0][1:]).has_gold.any())

    def labelled_rows(self) -> tuple[torch.Tensor, BatchTargets] | None:
        if not self._batches:
            return None
        outputs, *fields = (torch.cat(tensors) for tensors in zip(*self._batches, strict=True))
        keep = BatchTargets(*fields).is_labelled
        return (outputs[keep], BatchTargets(*(field[keep] for field in fields))) if keep.any() else None


def score_logits(logits: torch.Tensor, targets: BatchTargets) -> dict[str, float]:
    if logits.isfinite().all():
        return all_metrics(softmax(as_logits(logits)), targets.for_scoring())
    # A run that diverges goes on, as in the stock Trainer, and NaN never counts as the best.
    return dict.fromkeys(score_logits(torch.zeros_like(logits), targets), math.nan)


def calibrate_on_batches(trainer: Trainer, dataset: Any, fitter: Fitter) -> TemperatureScaler:
    """Feed the model as the trainer does, so that any dataset, collator and number of processes will do."""
    foldable, gathered = FoldableModel(trainer.model), Gathered(trainer.accelerator)
    # The test loader, since with persistent workers the evaluation loader would be that of the last evaluation.
    batches = trainer.get_test_dataloader(dataset)
    with foldable.tapped(*fitter.taps(foldable)), ready_to_predict(foldable.model, trainer.args.device) as model:
        for batch in batches:
            if not (targets := BatchTargets.from_inputs(batch, model.config.num_labels)):
                break
            gathered.add(model(**model_inputs(batch) | forward_options(model)).logits, targets)
    if (rows := gathered.labelled_rows()) is None:
        raise AmbiNLIError("The data to calibrate on has no targets. Pass labelled rows that were held out.")
    fit = fitter.fit_outputs(foldable, as_logits(rows[0]), rows[1].for_scoring())
    tokenizer: Any = trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    return fitted_scaler(trainer.model, tokenizer, foldable, *fit)
