from typing import Any

from hf_ambinli.scoring import jsd
from hf_ambinli.scoring.evaluate_module import SoftLabelMetric


class JSD(SoftLabelMetric):
    """
    Args:
        predictions: `(N, K)` probabilities, not logits.
        references: `(N, K)` distributions or vote counts, or `(N,)` class indices.

    Returns:
        `jsd`, from 0 (the same distribution) to 0.8326.
    """

    summary = "Jensen-Shannon distance between predicted probabilities and people's votes."

    def measure(self, predictions: Any, references: Any, majority_labels: Any, n_bins: int) -> dict[str, float]:
        return {"jsd": jsd(predictions, references)}
