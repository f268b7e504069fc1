"""A model's scores as its card shows them, from what results.json holds."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from huggingface_hub import EvalResult

from .names import dataset_id, public_names

RESULTS_NAME, PICTURE_NAME, REPORT_NAME = "results.json", "reliability.png", "report.html"

_HEADLINE_METRICS = ("jsd", "kl", "nll", "accuracy", "ece")
_NAME_KEYS = ("model", "data")

Row = Mapping[str, Any]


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

    @property
    def rows(self) -> list[Row]:
        return list(self.results.get("results", ()))

    @property
    def hub_datasets(self) -> list[str]:
        # Only an id on the Hub still has a slash.
        return [*dict.fromkeys(row["data"].partition(":")[0] for row in self.rows if "/" in row["data"])]

    def tables(self, label: Callable[[Row], str]) -> list[dict[str, Any]]:
        """For each dataset, the headline metrics of each row and of the uniform guess."""
        tables = []
        for data in dict.fromkeys(row["data"] for row in self.rows):
            rows = [row for row in self.rows if row["data"] == data]
            lines = [(label(row), row["metrics"]) for row in rows]
            baselines = (row for row in self.results.get("baselines", ()) if row["data"] == data)
            lines += [("Uniform guess", row["metrics"]) for row in baselines if row["name"] == "uniform"]
            names = [name for name in _HEADLINE_METRICS if name in rows[0]["metrics"]]
            cells = [[title, *(f"{row[name]:.4f}" if name in row else "-" for name in names)] for title, row in lines]
            tables.append({"data": data, "n": rows[0]["n"], "metrics": names, "lines": cells})
        return tables

    def eval_results(self, is_this_model: Callable[[Row], bool]) -> list[EvalResult]:
        return [
            EvalResult(
                task_type="text-classification",
                dataset_type=row["data"].partition(":")[0] if "/" in row["data"] else row["data"],
                dataset_name=row["data"],
                dataset_split=row["data"].partition(":")[2] or None if "/" in row["data"] else None,
                metric_type=name,
                metric_value=round(value, 6),
            )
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


def _names_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names_in(item)]
    if not isinstance(value, dict):
        return []
    return [value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)] + _names_in([*value.values()])
