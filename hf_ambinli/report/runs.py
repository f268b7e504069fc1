"""The rows of results.json together with the arrays behind them, and what each is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..core.arrays import Floats
from ..data.alignment import Alignment, match_classes
from ..scoring.formulas import row_metrics
from ..scoring.intervals import Resampled
from ..targets import Targets

_STRATEGY_LABELS = {"majority_vote": "Majority vote", "mean_probs": "Mean probability", "mean_logits": "Mean logit"}


@dataclass(eq=False)
class Run:
    """One model's probabilities on one dataset, in the model's own class order."""

    row: Mapping[str, Any]
    alignment: Alignment
    probabilities: Floats
    resampled: Resampled
    against: "Run | None" = None

    @property
    def variant(self) -> str:
        return self.row["variant"]

    @property
    def model(self) -> str:
        return self.alignment.model_name

    @property
    def metrics(self) -> dict[str, float]:
        return self.resampled.metrics

    @property
    def targets(self) -> Targets:
        return self.alignment.targets

    @property
    def is_majority_vote(self) -> bool:
        return self.row.get("strategy") == "majority_vote"

    @cached_property
    def terms(self) -> dict[str, Floats]:
        return row_metrics(self.probabilities, self.targets)

    @cached_property
    def outputs(self) -> dict[str, int]:
        """Each class's column, under the data's name for it and in the data's order, which all runs share."""
        names, classes = self.alignment.dataset.features["label"].names, self.alignment.classes
        positions = match_classes(names, classes)[0]
        known = {name: position for name, position in zip(names, positions, strict=True) if position is not None}
        return known | {name: index for index, name in enumerate(classes) if index not in known.values()}

    def class_label(self, name: str) -> str:
        """Data that only numbers its classes takes the model's names."""
        return self.alignment.classes[self.outputs[name]] if self.alignment.by_position else name


def label_runs(runs: Sequence[Run], is_calibration: bool) -> dict[Run, str]:
    """Short labels without any text of the user's, so that they fit a legend and may be published."""
    if is_calibration and [run.variant for run in runs] == ["raw", "calibrated"]:
        return dict(zip(runs, ("Before", "After"), strict=True))
    raw = [run for run in runs if run.variant == "raw"]
    noun = "Member" if any(run.variant == "ensemble" for run in runs) else "Model"
    labels = {run: f"{noun} {number}" for number, run in enumerate(raw, 1)}
    if len(raw) == 1:
        labels[raw[0]] = "As given" if len(runs) > 1 else noun
    for number, run in enumerate((run for run in runs if run.variant == "calibrated"), 1):
        if noun == "Member" or run.row.get("temperature") is None:
            labels[run] = f"{noun} {number}, calibrated"
        else:
            scaled = f"T = {run.row['temperature']:.4g}"
            labels[run] = f"{labels[run.against]}, {scaled}" if len(raw) > 1 and run.against in raw else scaled
    return {run: labels.get(run) or _ensemble_label(run) for run in runs}


def _ensemble_label(run: Run) -> str:
    label = _STRATEGY_LABELS.get(run.row.get("strategy", ""), run.variant.capitalize())
    return f"{label}, fitted" if run.row.get("fitted") else label
