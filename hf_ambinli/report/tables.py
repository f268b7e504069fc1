"""The page's tables of whole-dataset metrics, as text."""

from collections.abc import Mapping
from typing import NamedTuple

from .runs import Run
from .study import METRIC_NAMES, Outcome, Study, signed

_MEANINGS = {
    "jsd": "Jensen-Shannon distance from the votes",
    "kl": "Divergence from the votes",
    "cross_entropy": "KL plus people's own entropy",
    "tvd": "Share of probability misplaced",
    "entropy_error": "Gap to people's entropy",
    "brier": "Squared distance",
    "nll": "Log loss on the label",
    "accuracy": "Higher is better",
    "f1_macro": "Higher is better",
    "ece": "Gap of confidence to accuracy",
    "sharpness": "Mean confidence; no best value",
}


class Cell(NamedTuple):
    text: str
    note: str = ""
    outcome: Outcome | None = None


class Table(NamedTuple):
    """The first cell of a row names it."""

    headers: list[str]
    rows: list[list[Cell]]


def metrics_table(study: Study, uniform: Mapping[str, float], floor: Mapping[str, float]) -> Table:
    """Every metric of the two runs that the page is about."""
    names = list(study.subject.metrics)
    columns = [("Metric", [Cell(METRIC_NAMES[name], _MEANINGS[name]) for name in names])]
    columns += [(study.labels[run], [_estimate(run, name) for name in names]) for run in study.pair]
    if study.reference is not None:
        columns.append(("Change", [_change(study, study.subject, name) for name in names]))
    columns.append(("Uniform guess", [Cell(f"{uniform[name]:.4f}" if name in uniform else "") for name in names]))
    if floor:
        columns.append(("Vote-noise floor", [Cell(f"≈ {floor[name]:.3f}" if name in floor else "") for name in names]))
    headers, cells = zip(*columns, strict=True)
    return Table(list(headers), [list(row) for row in zip(*cells, strict=True)])


def runs_table(study: Study) -> Table:
    """The main metrics of every run, and its change from the one that it is compared with."""
    compared = [study.fit_metric, *(["accuracy"] if study.kind != "temperatures" else [])]
    shown = [study.fit_metric, "accuracy", "ece"]
    rows = []
    for run in study.runs:
        name = Cell(study.labels[run], _describe(run) if study.kind != "temperatures" else "")
        other = Cell("" if run.against is None else study.labels[run.against])
        changes = (Cell("") if run.against is None else _change(study, run, metric) for metric in compared)
        rows.append([name, *(Cell(f"{run.metrics[metric]:.4f}") for metric in shown), other, *changes])
    changed = (f"{METRIC_NAMES[metric]} change" for metric in compared)
    return Table(["Run", *(METRIC_NAMES[metric] for metric in shown), "Compared with", *changed], rows)


def _describe(run: Run) -> str:
    if run.variant != "ensemble":
        return run.model
    notes = {"the chosen ensemble": run.row.get("saved"), "shares of members, not probabilities": run.is_majority_vote}
    return "; ".join(note for note, applies in notes.items() if applies) or "ensemble"


def _estimate(run: Run, metric: str) -> Cell:
    low, high = run.row["intervals"][metric]
    return Cell(f"{run.metrics[metric]:.4f}", f"{low:.3f} to {high:.3f}")


def _change(study: Study, run: Run, metric: str) -> Cell:
    change = run.row["comparison"]["metrics"][metric]
    if (outcome := study.outcome(metric, change)) == "same":
        return Cell("none")
    return Cell(signed(change["difference"]), f"{signed(change['low'])} to {signed(change['high'])}", outcome)
