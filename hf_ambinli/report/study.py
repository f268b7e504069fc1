"""All runs on one dataset: which two the page is about, and by which metric."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from datasets import Dataset

from ..core.arrays import Floats
from ..data.rows import matrix_of
from ..scoring.formulas import LOWER_IS_BETTER
from .runs import Run, label_runs

Kind = Literal["single", "calibration", "temperatures", "models", "ensemble"]
Outcome = Literal["better", "worse", "changed", "unclear", "same"]

METRIC_NAMES = {
    "jsd": "JSD",
    "kl": "KL",
    "cross_entropy": "Cross-entropy",
    "tvd": "TVD",
    "entropy_error": "Entropy error",
    "brier": "Brier",
    "nll": "NLL",
    "accuracy": "Accuracy",
    "f1_macro": "Macro F1",
    "ece": "ECE",
    "sharpness": "Sharpness",
}
# With fewer rows, intervals are narrower than they claim.
MIN_ROWS = 30
# With fewer votes, JSD favours a model that is too sure.
_VOTES_FOR_JSD = 20
_MAX_CURVES = 4


class Study:
    """`subject` is the run that the page is about, and `reference` the one that it is compared with."""

    def __init__(self, runs: Sequence[Run], is_calibration: bool) -> None:
        self.runs = runs
        self.name, self.dataset = runs[0].alignment.data_name, runs[0].alignment.dataset
        self.has_votes = runs[0].targets.shares is not None
        self.votes = _votes_per_row(self.dataset)
        self.labels = label_runs(runs, is_calibration)
        self.fit_metric = leading_metric(self.dataset)
        self.kind, self.candidates = self._candidates(is_calibration)
        self.subject = min(self.candidates, key=self._loss)
        self.reference = self.subject.against
        self.pair = [run for run in (self.reference, self.subject) if run is not None]
        self.headline = "accuracy" if self.subject.is_majority_vote else self.fit_metric
        others = sorted((run for run in self.candidates if run not in self.pair), key=self._loss)
        self.plotted = [*self.pair, *others][:_MAX_CURVES]

    def outcome(self, metric: str, change: Mapping[str, float], num_rows: int | None = None) -> Outcome:
        # Rounding in float32 can be consistent enough to pass for a change.
        if max(abs(change["low"]), abs(change["high"])) < 5e-5:
            return "same"
        if change["low"] <= 0 <= change["high"] or (num_rows or len(self.dataset)) < MIN_ROWS:
            return "unclear"
        if metric == "sharpness":
            return "changed"
        return "better" if (change["high"] < 0) == (metric in LOWER_IS_BETTER) else "worse"

    def _loss(self, run: Run) -> float:
        return run.metrics[self.fit_metric]

    def _candidates(self, is_calibration: bool) -> tuple[Kind, list[Run]]:
        raw, calibrated, ensembles = (
            [run for run in self.runs if run.variant == variant] for variant in ("raw", "calibrated", "ensemble")
        )
        if ensembles:
            return "ensemble", [run for run in ensembles if run.row.get("saved")] or ensembles
        if len(raw) > 1:
            return "models", raw[1:]
        if calibrated:
            return "calibration" if is_calibration else "temperatures", calibrated
        return "single", list(self.runs)


def leading_metric(dataset: Dataset) -> str:
    """The metric that best tells good probabilities from bad ones on this data."""
    votes = _votes_per_row(dataset)
    if votes is not None and np.median(votes) >= _VOTES_FOR_JSD:
        return "jsd"
    return "kl" if "label_dist" in dataset.features else "nll"


def _votes_per_row(dataset: Dataset) -> Floats | None:
    if "label_count" not in dataset.features:
        return None
    votes = matrix_of(dataset, "label_count").sum(axis=1)
    return votes if len(votes) == len(dataset) else None


def studies_of(runs: Sequence[Run], is_calibration: bool) -> list[Study]:
    names = dict.fromkeys(run.alignment.data_name for run in runs)
    return [Study([run for run in runs if run.alignment.data_name == name], is_calibration) for name in names]


def in_sentence(metric: str) -> str:
    name = METRIC_NAMES[metric]
    return name if name.isupper() or metric == "brier" else name[0].lower() + name[1:]


def counted_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def signed(value: float, digits: int = 4) -> str:
    return f"{value:+.{digits}f}".replace("-", "\N{MINUS SIGN}") if round(value, digits) else f"{0:.{digits}f}"
