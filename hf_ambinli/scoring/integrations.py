"""Ways in for `Trainer` and `evaluate` that import neither."""

from importlib.resources import files
from typing import Any

import numpy as np

from ..core.arrays import as_floats, as_logits, softmax
from ..core.errors import check_choice, warn
from ..targets import IGNORE_INDEX, as_targets, better_order
from .formulas import all_metrics

_METRIC_NAMES = ("jsd", "ece", "sharpness", "soft_label_scores")


def compute_metrics(eval_pred: Any) -> dict[str, float]:
    """Score a `Trainer`'s output: pass this function as its `compute_metrics`.

    Args:
        eval_pred: An `EvalPrediction`, or a pair of `(N, K)` logits and references as `score` takes them.
            Rows labelled -100 are left out.

    Example:
        >>> compute_metrics(([[2.0, 0.0], [0.0, 2.0]], [0, 0]))["accuracy"]
        0.5
    """
    logits, references = eval_pred[0], eval_pred[1]
    # BART, T5 and models that return hidden states give a tuple that starts with the logits.
    if isinstance(logits, tuple) and logits and getattr(logits[0], "ndim", 0) == 2:
        logits = logits[0]
    logits, references = as_logits(logits), as_floats(references, "references")
    if references.shape[:1] == logits.shape[:1]:
        labelled = (references != IGNORE_INDEX).reshape(len(logits), -1).any(axis=1)
        logits, references = logits[labelled], references[labelled]
    targets = as_targets(references, logits.shape)
    metrics = all_metrics(softmax(logits), targets)
    better = better_order(targets.majority, logits.argmax(axis=1), targets.num_classes)
    # Early in training a model may always pick one class, which another order also improves on.
    if better and better[1] > np.bincount(targets.majority).max() / len(logits) + 0.1:
        warn(
            f"Accuracy is {metrics['accuracy']:.2f}, but would be {better[1]:.2f} with the classes in another order. "
            "The stock Trainer matches them by position; SoftLabelTrainer matches them by name."
        )
    return metrics


def metric_path(name: str) -> str:
    """Give the folder of a bundled `evaluate` module: `jsd`, `ece`, `sharpness` or `soft_label_scores`.

    Example:
        >>> import evaluate
        >>> evaluate.load(metric_path("sharpness")).compute(predictions=[[0.75, 0.25]])
        {'sharpness': 0.75}
    """
    check_choice("metric", name, _METRIC_NAMES)
    return str(files("hf_ambinli.metrics") / name)
