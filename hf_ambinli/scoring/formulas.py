"""The maths of each metric, on arrays that have been checked."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Indices, floored_log, row_sums, top_class
from ..targets import Targets
from .blocks import blocks

LOWER_IS_BETTER = ("jsd", "kl", "cross_entropy", "tvd", "entropy_error", "brier", "nll", "ece")

# Added inside a logarithm, it makes 0 log 0 come out as 0 and is lost in rounding everywhere else.
_TINY = 1e-300


def all_metrics(probabilities: Floats, targets: Targets, n_bins: int = 10) -> dict[str, float]:
    return metrics_of_blocks(blocks(probabilities, targets), n_bins)


def metrics_of_blocks(parts: Iterable[tuple[Floats, Targets]], n_bins: int) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    num_rows, gaps, class_counts = 0, np.zeros(n_bins), np.zeros((2, 1))
    for probabilities, targets in parts:
        terms = row_metrics(probabilities, targets)
        for name, values in terms.items():
            sums[name] += float(values.sum())
        num_rows += len(probabilities)
        gaps += gaps_by_bin(terms["sharpness"], terms["accuracy"], n_bins)
        class_counts = class_counts + _hits_and_mentions(top_class(probabilities)[0], targets)
    # As in scikit-learn, a class that is neither predicted nor true has no F1.
    hits, mentions = class_counts[:, class_counts[1] > 0]
    means = {name: total / num_rows for name, total in sums.items()}
    sharpness = means.pop("sharpness")
    f1_macro, ece = float(np.mean(2 * hits / mentions)), float(np.abs(gaps).sum() / num_rows)
    return means | {"f1_macro": f1_macro, "ece": ece, "sharpness": sharpness}


def row_metrics(probabilities: Floats, targets: Targets) -> dict[str, Floats]:
    """The `(N,)` terms of each metric that is a mean over rows: all but `ece` and `f1_macro`."""
    picks, confidence = top_class(probabilities)
    gaps = probabilities - targets.distribution()
    terms = {
        "brier": row_sums(np.square(gaps)),
        "nll": -floored_log(probabilities[np.arange(len(picks)), targets.majority]),
        "accuracy": np.equal(picks, targets.majority).astype(np.float64),
        "sharpness": confidence,
    }
    if targets.shares is None:
        return terms
    people_entropy = _entropies(targets.shares)
    cross_entropy = -row_sums(targets.shares * floored_log(probabilities))
    return {
        "jsd": js_distances(probabilities, targets.shares),
        "kl": np.maximum(cross_entropy - people_entropy, 0),
        "cross_entropy": cross_entropy,
        "tvd": row_sums(np.abs(gaps)) / 2,
        "entropy_error": np.abs(_entropies(probabilities) - people_entropy),
    } | terms


def js_distances(probabilities: Floats, shares: Floats) -> Floats:
    """The Jensen-Shannon distance of each row."""
    mean = (probabilities + shares) / 2 + _TINY
    terms = probabilities * np.log((probabilities + _TINY) / mean) + shares * np.log((shares + _TINY) / mean)
    # Rounding can leave the divergence just under zero, and its root NaN.
    return np.sqrt(np.maximum(row_sums(terms) / 2, 0))


def confidence_bins(confidence: Floats, n_bins: int) -> Indices:
    """The bin of each confidence, among equal-width bins (low, high]."""
    bins = np.minimum(np.floor(confidence * n_bins), n_bins - 1)
    # The product may have been rounded up to an edge, which itself belongs to the bin below.
    return np.maximum(bins - (confidence <= bins / n_bins), 0).astype(np.intp)


def gaps_by_bin(confidence: Floats, correct: Floats | NDArray[np.bool_], n_bins: int) -> Floats:
    return np.asarray(np.bincount(confidence_bins(confidence, n_bins), correct - confidence, n_bins), np.float64)


def calibration_error(confidence: Floats, correct: NDArray[np.bool_], n_bins: int) -> float:
    return float(np.abs(gaps_by_bin(confidence, correct, n_bins)).sum() / len(confidence))


def _entropies(distributions: Floats) -> Floats:
    return -row_sums(distributions * np.log(distributions + _TINY))


def _hits_and_mentions(picks: Indices, targets: Targets) -> Indices:
    labels, width = targets.majority, targets.num_classes
    mentions = np.bincount(labels, minlength=width) + np.bincount(picks, minlength=width)
    return np.array([np.bincount(labels[picks == labels], minlength=width), mentions])
