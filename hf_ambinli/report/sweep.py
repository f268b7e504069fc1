"""A run's metrics over a range of temperatures, on the evaluation data."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import PROBABILITY_FLOOR, Floats, softmax
from ..scoring.formulas import all_metrics
from ..targets import Targets
from .runs import Run

TEMPERATURES = np.geomspace(1 / 4, 16, 37)
_MAX_PROBABILITIES = 30_000
_MIN_ROWS = 300


class Sweep(NamedTuple):
    num_rows: int
    metrics: dict[str, Floats]


def sweep(run: Run) -> Sweep:
    """On a seeded sample, where the data is large."""
    (num_rows, num_classes), targets = run.probabilities.shape, run.targets
    rows = np.random.default_rng(0).permutation(num_rows)[: max(_MAX_PROBABILITIES // num_classes, _MIN_ROWS)]
    sample = Targets(targets.majority[rows], None if targets.shares is None else targets.shares[rows], num_classes)
    logits = _logits(run.probabilities[rows])
    scores = [all_metrics(softmax(logits / temperature), sample) for temperature in TEMPERATURES]
    return Sweep(len(rows), {name: np.array([each[name] for each in scores]) for name in scores[0]})


def applied_temperature(run: Run) -> float | None:
    """The run's temperature, if it lies on the sweep of the run that it is compared with.

    It does not where that model was calibrated already, since temperatures count from the uncalibrated one.
    """
    if run.against is None or (temperature := run.row.get("temperature")) is None:
        return None
    scaled = softmax(_logits(run.against.probabilities[:_MIN_ROWS]) / temperature)
    return temperature if np.allclose(scaled, run.probabilities[:_MIN_ROWS], atol=1e-3) else None


def _logits(probabilities: Floats) -> Floats:
    return np.log(np.where(probabilities > 0, probabilities, PROBABILITY_FLOOR))
