"""What the commands measure, in the form of results.json. See docs/formats.md."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..data.alignment import Alignment
from ..scoring.formulas import all_metrics
from ..scoring.intervals import Resampled, resample

RESULTS_NAME = "results.json"
REPORT_NAME = "report.html"
PICTURE_NAME = "reliability.png"
OUTPUT_FILES = (RESULTS_NAME, REPORT_NAME, PICTURE_NAME)
_FORMAT_VERSION = 1
# A uniform guess has no top class, so these would only tell how ties are broken.
_NEED_A_TOP_CLASS = ("accuracy", "f1_macro", "ece")


@dataclass
class Results:
    rows: list[dict[str, Any]] = field(default_factory=list)
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    calibration: dict[str, Any] | None = None
    _resampled: list[Resampled] = field(default_factory=list, init=False, repr=False)

    def add(
        self, alignment: Alignment, variant: str, probabilities: Floats, *, against: int | None = None, **details: Any
    ) -> int:
        """Score a row, and return its index. `against` is the index of an earlier row to compare it with."""
        data, targets = alignment.data_name, alignment.targets
        row = {"model": alignment.model_name, "data": data, "variant": variant, "n": len(probabilities)}
        resampled = resample(probabilities, targets)
        row |= details | {"metrics": resampled.metrics, "intervals": resampled.intervals()}
        if against is not None:
            row["comparison"] = self._comparison(row, resampled, against)
        self.rows.append(row)
        self._resampled.append(resampled)
        if data not in self.baselines:
            uniform = all_metrics(np.full(probabilities.shape, 1 / targets.num_classes), targets)
            metrics = {name: value for name, value in uniform.items() if name not in _NEED_A_TOP_CLASS}
            self.baselines[data] = {"name": "uniform", "data": data, "n": len(probabilities), "metrics": metrics}
        return len(self.rows) - 1

    def to_json(self) -> str:
        content = {"format_version": _FORMAT_VERSION, "results": self.rows, "baselines": list(self.baselines.values())}
        return json.dumps(content | ({"calibration": self.calibration} if self.calibration else {}), indent=2)

    def save(self, directory: Path) -> None:
        (directory / RESULTS_NAME).write_text(self.to_json() + "\n", encoding="utf-8")

    def _comparison(self, row: dict[str, Any], resampled: Resampled, against: int) -> dict[str, Any]:
        other = self.rows[against]
        if (other["data"], other["n"]) != (row["data"], row["n"]):
            raise ValueError(f"A row on {row['data']} cannot be paired with one on {other['data']}.")
        # Each was scored in its own class order, so the orders need not agree.
        differences = resampled.differences_from(self._resampled[against])
        return {"model": other["model"], "variant": other["variant"], "metrics": differences}
