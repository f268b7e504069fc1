from typing import Any

from hf_ambinli.scoring import sharpness
from hf_ambinli.scoring.evaluate_module import SoftLabelMetric


class Sharpness(SoftLabelMetric):
    """
    Args:
        predictions: `(N, K)` probabilities, not logits.

    Returns:
        `sharpness`, from 1/K (uniform) to 1.
    """

    summary = "The mean largest probability: how sure a model is, right or wrong."
    needs_references = False

    def measure(self, predictions: Any, references: Any, majority_labels: Any, n_bins: int) -> dict[str, float]:
        return {"sharpness": sharpness(predictions)}
