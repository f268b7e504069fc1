"""Fit a calibration to a model and a dataset."""

from collections.abc import Sequence

import torch

from ..data.alignment import Alignment
from ..inference import Runner
from .folding import FoldableModel
from .head import Head
from .methods import FEATURE_METHODS, fit_method
from .record import Record


def fit_head(
    foldable: FoldableModel,
    runner: Runner,
    rows: Sequence[tuple[str, ...]],
    alignment: Alignment,
    *,
    method: str,
    objective: str,
    seed: int,
) -> tuple[Head, Record]:
    """The calibrated last layer and its record. An earlier calibration is replaced, not built upon."""
    uncalibrated = foldable.uncalibrated_head
    needs_features = method in FEATURE_METHODS
    outputs = foldable.run(runner, rows, alignment.data_name, uncalibrated, *[torch.Tensor.float] * needs_features)
    num_classes = len(alignment.classes)
    logits, features = outputs[:, :num_classes], outputs[:, num_classes:] if needs_features else None
    alignment.check_order(logits)

    # GPT-2 and Llama have no bias in their last layer, and would drop one on loading.
    with_bias = uncalibrated.bias is not None
    fit = fit_method(logits, alignment.targets, method, objective, features=features, with_bias=with_bias, seed=seed)
    if fit.method == "temperature":
        record = Record(fit.method, fit.temperature, objective, len(rows))
    else:
        record = Record(fit.method, None, objective, len(rows), uncalibrated)
    return uncalibrated.calibrated_by(fit), record
