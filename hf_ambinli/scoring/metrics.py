"""The public metrics: each checks its input, then applies the formulas."""

import numpy as np

from ..core.arrays import ArrayLike, as_probabilities, check_positive_integer, top_class
from . import formulas
from .blocks import checked_blocks


def score(
    predictions: ArrayLike, references: ArrayLike, *, majority_labels: ArrayLike = None, n_bins: int = 10
) -> dict[str, float]:
    """Compute every metric at once.

    Args:
        predictions: `(N, K)` probabilities, not logits.
        references: `(N,)` class indices, or `(N, K)` distributions or vote counts.
        majority_labels: `(N,)` gold labels. By default, the first largest share of each row.
        n_bins: The number of equal-width bins for `ece`.

    Returns:
        `brier`, `nll`, `accuracy`, `f1_macro`, `ece` and `sharpness`. Where the references are `(N, K)`, also
        `jsd`, `kl`, `cross_entropy`, `tvd` and `entropy_error`.

    Example:
        >>> scores = score([[0.99, 0.01, 0.0]], [[57, 42, 1]])
        >>> round(scores["jsd"], 3), scores["accuracy"]
        (0.397, 1.0)
    """
    check_positive_integer("n_bins", n_bins)
    return formulas.metrics_of_blocks(checked_blocks(predictions, references, majority_labels), n_bins)


def jsd(predictions: ArrayLike, references: ArrayLike) -> float:
    """Mean Jensen-Shannon distance in natural logarithms, as ChaosNLI reports it: 0 is best, 0.8326 worst.

    Args:
        predictions: `(N, K)` probabilities.
        references: `(N, K)` distributions or vote counts, or `(N,)` class indices, which count as one-hot.

    Example:
        >>> round(jsd([[1.0, 0.0]], [1]), 4)
        0.8326
    """
    total, num_rows = 0.0, 0
    for probabilities, targets in checked_blocks(predictions, references):
        total += formulas.js_distances(probabilities, targets.distribution()).sum()
        num_rows += len(probabilities)
    return float(total / num_rows)


def ece(
    predictions: ArrayLike, references: ArrayLike, *, majority_labels: ArrayLike = None, n_bins: int = 10
) -> float:
    """Expected calibration error of the top class against the majority label, in equal-width bins (low, high].

    Args:
        predictions: `(N, K)` probabilities.
        references: `(N,)` class indices, or `(N, K)` distributions or vote counts.
        majority_labels: `(N,)` gold labels. By default, the first largest share of each row.
        n_bins: The number of bins.

    Example:
        >>> round(ece([[0.95, 0.05, 0.0], [1.0, 0.0, 0.0]], [0, 1]), 3)
        0.475
    """
    check_positive_integer("n_bins", n_bins)
    gaps, num_rows = np.zeros(n_bins), 0
    for probabilities, targets in checked_blocks(predictions, references, majority_labels):
        picks, confidence = top_class(probabilities)
        gaps += formulas.gaps_by_bin(confidence, np.equal(picks, targets.majority), n_bins)
        num_rows += len(probabilities)
    return float(np.abs(gaps).sum() / num_rows)


def sharpness(predictions: ArrayLike) -> float:
    """The mean largest probability of `(N, K)` predictions: how sure a model is, right or wrong.

    Example:
        >>> sharpness([[0.75, 0.25], [0.5, 0.5]])
        0.625
    """
    return float(top_class(as_probabilities(predictions))[1].mean())
