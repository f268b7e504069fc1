"""Metrics of groups of rows: by confidence, by agreement, and by each column that slices the data."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset
from scipy.special import stdtrit

from ..core.arrays import Floats, Indices
from ..scoring.formulas import calibration_error
from .drawing import plain_label
from .runs import Run
from .study import METRIC_NAMES, Study, signed
from .tables import Cell, Table

_CONFIDENCE_EDGES = (0.4, 0.6, 0.8, 0.9)
_AGREEMENT_EDGES = (0.5, 0.6, 0.8, 0.9)
_NOT_FOR_SLICING = ("id", "text", "text_pair", "label", "label_dist", "label_count")
_MAX_COLUMNS = 6
_MAX_VALUES = 20

# Each group's name, and each row's group.
_Groups = tuple[Sequence[str], Indices]


def by_confidence(study: Study) -> Table:
    return _table(study, "Confidence", _bands(study.pair[0].terms["sharpness"], _CONFIDENCE_EDGES))


def by_agreement(study: Study) -> Table | None:
    shares = study.subject.targets.shares
    return None if shares is None else _table(study, "Largest share", _bands(shares.max(axis=1), _AGREEMENT_EDGES))


def by_columns(study: Study) -> list[Table]:
    return [_table(study, name, groups) for name, groups in islice(_slices(study.dataset), _MAX_COLUMNS)]


def _bands(values: Floats, edges: Sequence[float]) -> _Groups:
    names = [f"over {low:.0%} to {high:.0%}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]:.0%}", *names, f"over {edges[-1]:.0%}"], np.searchsorted(edges, values - 1e-12)


def _slices(dataset: Dataset) -> Iterator[tuple[str, _Groups]]:
    for name, feature in dataset.features.items():
        if name in _NOT_FOR_SLICING:
            continue
        column = dataset.with_format("arrow")[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        # Fractions are measurements, such as ChaosNLI's entropy, and not groups.
        if pa.types.is_floating(column.type) or pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            continue
        values = pc.unique(column)
        if 1 < len(values) <= min(_MAX_VALUES, len(dataset) // 2):
            values = values.sort()
            names = [_value_name(value, feature) for value in values.to_pylist()]
            yield plain_label(name), (names, pc.index_in(column, value_set=values).to_numpy())


def _value_name(value: object, feature: object) -> str:
    if isinstance(feature, ClassLabel) and isinstance(value, int):
        value = feature.names[value] if value >= 0 else None
    return "(missing)" if value is None else plain_label(value, 80) or "(empty)"


def _table(study: Study, title: str, groups: _Groups) -> Table:
    names, index = groups
    metrics = [study.fit_metric, "accuracy", "sharpness", "ece"]
    lines = []
    for group, name in enumerate(names):
        if len(rows := np.flatnonzero(index == group)):
            scores = [_scores(study, metric, rows) for metric in metrics]
            change = [] if study.reference is None else [_change(study, study.reference, rows)]
            lines.append([Cell(name), Cell(f"{len(rows):,}"), *scores, *change])
    changed = [] if study.reference is None else [f"{METRIC_NAMES[study.headline]} change"]
    return Table([title, "Rows", *(METRIC_NAMES[metric] for metric in metrics), *changed], lines)


def _scores(study: Study, metric: str, rows: Indices) -> Cell:
    return Cell(" → ".join(dict.fromkeys(f"{_score(run, metric, rows):.3f}" for run in study.pair)))


def _score(run: Run, metric: str, rows: Indices) -> float:
    if metric == "ece":
        return calibration_error(run.terms["sharpness"][rows], run.terms["accuracy"][rows] > 0, n_bins=10)
    return float(run.terms[metric][rows].mean())


def _change(study: Study, reference: Run, rows: Indices) -> Cell:
    """By a paired t interval: a bootstrap for every group would take longer than the rest of the page."""
    gaps = study.subject.terms[study.headline][rows] - reference.terms[study.headline][rows]
    mean = float(gaps.mean())
    if len(rows) == 1:
        return Cell(signed(mean, 3))
    margin = float(stdtrit(len(rows) - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(len(rows)))
    outcome = study.outcome(study.headline, {"low": mean - margin, "high": mean + margin}, len(rows))
    return Cell("none") if outcome == "same" else Cell(f"{signed(mean, 3)} ± {margin:.3f}", outcome=outcome)
