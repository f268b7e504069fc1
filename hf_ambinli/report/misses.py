"""The rows on which the model is furthest from people."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats
from .runs import Run
from .study import Study

_MAX_ROWS = 8
_MAX_CLASSES = 5
_MAX_CHARACTERS = 400


class Miss(NamedTuple):
    id: str
    texts: list[str]
    distance: float
    # For each class shown: its name, then people's share and each run's probability.
    classes: list[tuple[str, list[float]]]


def miss_metric(study: Study) -> str:
    """On one row JSD is the readable distance, since it is bounded."""
    return "jsd" if study.has_votes else "nll"


def worst_misses(study: Study) -> list[Miss]:
    distances = study.subject.terms[miss_metric(study)]
    columns = [name for name in ("id", "text", "text_pair") if name in study.dataset.features]
    misses = []
    for index in np.argsort(-distances, kind="stable")[:_MAX_ROWS].tolist():
        row = study.dataset[index]
        identifier, *texts = (_shortened(str(row[name])) for name in columns)
        misses.append(Miss(identifier, texts, float(distances[index]), _distributions(study, index)))
    return misses


def _distributions(study: Study, index: int) -> list[tuple[str, list[float]]]:
    subject = study.subject
    targets = subject.targets
    people = (
        np.arange(targets.num_classes) == targets.majority[index] if targets.shares is None else targets.shares[index]
    )
    sources = [_by_class(subject, people), *(_by_class(run, run.probabilities[index]) for run in study.pair)]
    shares = {name: [source.get(name, 0.0) for source in sources] for name in subject.outputs}
    shown = sorted(shares, key=lambda name: -max(shares[name]))[:_MAX_CLASSES]
    lines = [(_shortened(subject.class_label(name)), shares[name]) for name in shares if name in shown]
    if len(shares) > _MAX_CLASSES:
        rest = np.maximum(1 - np.sum([shares[name] for name in shown], axis=0), 0)
        lines.append((f"{len(shares) - _MAX_CLASSES:,} more", rest.tolist()))
    return lines


def _by_class(run: Run, values: Floats) -> dict[str, float]:
    return {name: float(values[output]) for name, output in run.outputs.items()}


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"
