"""Metrics that compare predicted probabilities with people's votes."""

from .integrations import compute_metrics, metric_path
from .intervals import compare
from .metrics import ece, jsd, score, sharpness

__all__ = ["compare", "compute_metrics", "ece", "jsd", "metric_path", "score", "sharpness"]
