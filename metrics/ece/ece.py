from typing import Any

from hf_ambinli.scoring import ece
from hf_ambinli.scoring.evaluate_module import SoftLabelMetric


class ECE(SoftLabelMetric):
    """
    Args:
        predictions: `(N, K)` probabilities, not logits.
        references: `(N, K)` distributions or vote counts, or `(N,)` class indices.
        majority_labels: `(N,)` gold labels. By default, the first largest share of each row.
        n_bins: The number of equal-width bins for ECE; 10 by default.

    Returns:
        `ece`, from 0 (as often right as sure) to 1.
    """

    summary = "Expected calibration error of the top class against the majority label."

    def measure(self, predictions: Any, references: Any, majority_labels: Any, n_bins: int) -> dict[str, float]:
        return {"ece": ece(predictions, references, majority_labels=majority_labels, n_bins=n_bins)}
