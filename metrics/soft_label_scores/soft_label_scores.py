from typing import Any

from hf_ambinli.scoring import score
from hf_ambinli.scoring.evaluate_module import SoftLabelMetric


class SoftLabelScores(SoftLabelMetric):
    """
    Args:
        predictions: `(N, K)` probabilities, not logits.
        references: `(N, K)` distributions or vote counts, or `(N,)` class indices.
        majority_labels: `(N,)` gold labels. By default, the first largest share of each row.
        n_bins: The number of equal-width bins for ECE; 10 by default.

    Returns:
        The keys of `hf_ambinli.score`.
    """

    summary = "JSD, ECE, sharpness and the other soft-label metrics in one pass."

    def measure(self, predictions: Any, references: Any, majority_labels: Any, n_bins: int) -> dict[str, float]:
        return score(predictions, references, majority_labels=majority_labels, n_bins=n_bins)
