"""The maths of each metric, on arrays that have been checked."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, rel_entr

from ..core.arrays import Floats, Indices, floored_log, row_sums
from ..targets import Targets

LOWER_IS_BETTER = ("jsd", "kl", "cross_entropy", "tvd", "entropy_error", "brier", "nll", "ece")


def all_metrics(probabilities: Floats, targets: Targets, n_bins: int = 10) -> dict[str, float]:
    picks, confidence = top_class(probabilities)
    correct = np.equal(picks, targets.majority)
    metrics = {} if targets.shares is None else _distances(probabilities, targets.shares)
    metrics |= {
        "brier": row_sums(np.square(probabilities - targets.distribution())).mean(),
        "nll": -floored_log(probabilities[np.arange(len(picks)), targets.majority]).mean(),
        "accuracy": correct.mean(),
        "f1_macro": _f1_macro(picks, targets.majority, targets.num_classes),
        "ece": calibration_error(confidence, correct, n_bins),
        "sharpness": confidence.mean(),
    }
    return {name: float(value) for name, value in metrics.items()}


def js_distances(probabilities: Floats, shares: Floats) -> Floats:
    """The Jensen-Shannon distance of each row."""
    # Against the sum, not the mean: halving the smallest float gives 0, and the divergence infinity.
    total = probabilities + shares
    divergence = row_sums(rel_entr(2 * probabilities, total) + rel_entr(2 * shares, total)) / 4
    # Rounding can leave the divergence just under zero, and its root NaN.
    return np.sqrt(np.maximum(divergence, 0))


def top_class(probabilities: Floats) -> tuple[Indices, Floats]:
    """Each row's first most likely class, and its probability."""
    picks = probabilities.argmax(axis=1)
    return picks, probabilities[np.arange(len(picks)), picks]


def confidence_bins(confidence: Floats, n_bins: int) -> Indices:
    """The bin of each confidence, among equal-width bins (low, high]."""
    return np.searchsorted(np.arange(1, n_bins) / n_bins, confidence, side="left")


def calibration_error(confidence: Floats, correct: NDArray[np.bool_], n_bins: int) -> float:
    gaps = np.bincount(confidence_bins(confidence, n_bins), weights=correct - confidence)
    return float(np.abs(gaps).sum() / len(confidence))


def _distances(probabilities: Floats, shares: Floats) -> dict[str, float]:
    people_entropy = row_sums(entr(shares))
    cross_entropy = -row_sums(shares * floored_log(probabilities))
    return {
        "jsd": js_distances(probabilities, shares).mean(),
        "kl": np.maximum(cross_entropy - people_entropy, 0).mean(),
        "cross_entropy": cross_entropy.mean(),
        "tvd": row_sums(np.abs(probabilities - shares)).mean() / 2,
        "entropy_error": np.abs(row_sums(entr(probabilities)) - people_entropy).mean(),
    }


def _f1_macro(picks: Indices, labels: Indices, num_classes: int) -> float:
    hits = np.bincount(labels[picks == labels], minlength=num_classes)
    mentions = np.bincount(labels, minlength=num_classes) + np.bincount(picks, minlength=num_classes)
    # As in scikit-learn, a class that is neither predicted nor true has no F1.
    seen = mentions > 0
    return float(np.mean(2 * hits[seen] / mentions[seen]))
