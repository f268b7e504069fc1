"""A model's scores as its card shows them, from what results.json holds."""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from huggingface_hub import EvalResult
from markupsafe import escape

from ..core.arrays import Floats
from ..scoring.formulas import all_metrics
from ..scoring.intervals import paired_differences
from ..targets import Targets
from .merging import as_list
from .names import dataset_id, public_names

RESULTS_NAME, PICTURE_NAME, REPORT_NAME = "results.json", "reliability.png", "report.html"

_HEADLINE_METRICS = ("jsd", "kl", "nll", "accuracy", "ece")
_NAME_KEYS = ("model", "data", "members")

Row = Mapping[str, Any]


class Scored(NamedTuple):
    """A model's `(N, K)` probabilities on one dataset, and those from before its calibration."""

    data: str
    targets: Targets
    probabilities: Floats
    before: Floats | None = None


@dataclass(frozen=True)
class Evidence:
    # In the form of results.json, with no local path.
    results: Mapping[str, Any] = field(default_factory=dict)
    has_picture: bool = False
    has_file: bool = False

    @classmethod
    def in_folder(cls, directory: Path) -> Self:
        has_file = (directory / RESULTS_NAME).is_file()
        results = json.loads((directory / RESULTS_NAME).read_text(encoding="utf-8")) if has_file else {}
        ids = {found for name in _names_in(results) if (found := dataset_id(name))}
        return cls(without_paths(results, ids), (directory / PICTURE_NAME).is_file(), has_file)

    @classmethod
    def of(cls, scored: Sequence[Scored], directory: Path) -> Self:
        """Score the probabilities, and draw the first dataset's picture in `directory`."""
        rows: list[Row] = []
        for data, targets, probabilities, before in scored:
            shared = {"data": data, "n": len(probabilities)}
            row = shared | {"variant": "calibrated", "metrics": all_metrics(probabilities, targets)}
            if before is not None:
                rows.append(shared | {"variant": "raw", "metrics": all_metrics(before, targets)})
                differences = paired_differences(probabilities, before, targets)
                row["comparison"] = {"variant": "raw", "metrics": differences}
            rows.append(row)
        if scored:
            _save_picture(scored[0], directory / PICTURE_NAME)
        return cls({"results": rows}, has_picture=bool(scored))

    @property
    def rows(self) -> list[Row]:
        return list(self.results.get("results", ()))

    @property
    def hub_datasets(self) -> list[str]:
        # Only an id on the Hub still has a slash.
        return [*dict.fromkeys(row["data"].partition(":")[0] for row in self.rows if "/" in row["data"])]

    def tables(self, label: Callable[[Row], str], is_this_model: Callable[[Row], bool]) -> list[dict[str, Any]]:
        """For each dataset, the headline metrics of each row and of the uniform guess."""
        tables = []
        for data in dict.fromkeys(row["data"] for row in self.rows):
            rows = [row for row in self.rows if row["data"] == data]
            lines = [(label(row), row["metrics"]) for row in rows]
            baselines = (row for row in self.results.get("baselines", ()) if row["data"] == data)
            lines += [("Uniform guess", row["metrics"]) for row in baselines if row["name"] == "uniform"]
            names = [name for name in _HEADLINE_METRICS if name in rows[0]["metrics"]]
            cells = [[title, *(f"{row[name]:z.4f}" if name in row else "-" for name in names)] for title, row in lines]
            change = next((row.get("comparison") for row in rows if is_this_model(row)), None)
            if change:
                intervals = ("{low:+z.4f} to {high:+z.4f}".format_map(change["metrics"][name]) for name in names)
                cells.append([f"Difference from “{label(change)}”, 95% interval", *intervals])
            tables.append({"data": data, "n": rows[0]["n"], "metrics": names, "lines": cells})
        return tables

    def eval_results(self, is_this_model: Callable[[Row], bool]) -> list[EvalResult]:
        return [
            EvalResult("text-classification", metric_type=name, metric_value=round(value, 6), **_dataset(row["data"]))
            for row in filter(is_this_model, self.rows)
            for name, value in row["metrics"].items()
            if math.isfinite(value)
        ]


def without_paths(results: Any, hub_ids: Collection[str]) -> Any:
    """Results name models and data as they were typed."""
    shown = public_names(_names_in(results), hub_ids)

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return shown.get(value, value) if isinstance(value, str) else value

    return renamed(results)


def report_without_paths(report: str, results: Any, hub_ids: Collection[str]) -> str:
    shown = public_names(_names_in(results), hub_ids)
    paths = {str(escape(name)): str(escape(shown[name])) for name in shown if "/" in name or "\\" in name}
    # Pictures are matched only to be passed over, since base64 has slashes too.
    pattern = "|".join([r"base64,[\w+/=]+", *map(re.escape, sorted(paths, key=len, reverse=True))])
    return re.sub(pattern, lambda match: paths.get(match[0], match[0]), report)


def _dataset(name: str) -> dict[str, Any]:
    """The Hub wants something like an id as the type of any dataset."""
    repo_id, _, part = name.partition(":")
    if "/" in repo_id:
        config, _, split = part.rpartition(":")
        details = {"dataset_type": repo_id, "dataset_config": config or None, "dataset_split": split or None}
        return details | {"dataset_name": name}
    return {"dataset_name": name, "dataset_type": re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)}


def _save_picture(scored: Scored, path: Path) -> None:
    # Imported here, so that a push does not wait for matplotlib.
    from matplotlib.figure import Figure

    from ..report import plot_reliability

    figure = Figure((5, 4), layout="constrained")
    ax = figure.subplots()
    for name, probabilities in {"Before calibration": scored.before, "This model": scored.probabilities}.items():
        if probabilities is not None:
            plot_reliability(probabilities, scored.targets.majority, name=name, ax=ax)
    figure.savefig(path, dpi=140)


def _names_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names_in(item)]
    if not isinstance(value, dict):
        return []
    names = (name for key in _NAME_KEYS for name in as_list(value.get(key)) if isinstance(name, str))
    return [*names, *_names_in([*value.values()])]
