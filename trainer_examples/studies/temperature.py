"""Fit and sweep a temperature on validation data, then on the tests (Wang et al. 2022, Tables 5 and 6).

The sweep over the tests shows the shape of the curve. Report only the temperatures that were fitted.
"""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from hf_ambinli import AmbiNLIError, fit_calibration

from .report import BASE, TITLES, Report, Scored, panels, run_from_command_line
from .runs import Rows, Runs, Settings, short_names

OBJECTIVES = {"ece": "ECE", "nll": "NLL", "cross_entropy": "votes"}


@dataclass
class TemperatureSettings(Settings):
    validation: list[str] = field(
        default_factory=lambda: ["snli:dev", "mnli:dev"],
        metadata={"help": "Temperatures are fitted on each of these."},
    )
    temperatures: list[float] = field(
        default_factory=lambda: [1.2, 1.4, 1.5, 2.0, 4.0], metadata={"help": "Those of the sweep."}
    )


def scaled(rows: Rows, logits: np.ndarray, temperatures: dict[str, float]) -> Scored:
    return Scored(rows, {BASE: logits} | {run: logits / temperature for run, temperature in temperatures.items()})


def fit_temperatures(name: str, rows: Rows, logits: np.ndarray) -> dict[str, float]:
    fitted = {}
    for objective, title in OBJECTIVES.items():
        if objective != "cross_entropy" or rows.has_votes.all():
            calibration = fit_calibration(logits, rows.shares, objective=objective, majority_labels=rows.gold)
            assert calibration.temperature is not None
            fitted[f"T = {calibration.temperature:.2f}, by {title} on {name}"] = calibration.temperature
    return fitted


def plot_curves(sets: dict[str, Scored], highest: float) -> Figure:
    figure, [row] = panels(1, 2)
    grid = {str(temperature): temperature for temperature in np.linspace(0.5, highest + 1, 46)}
    for index, (name, scored) in enumerate(sets.items()):
        scores = scaled(scored.rows, scored.logits[BASE], grid).scores
        for axes, metric in zip(row, ("jsd", "ece"), strict=True):
            if metric in scores[BASE]:
                axes.plot([*grid.values()], [scores[run][metric] for run in grid], color=f"C{index}", label=name)
            axes.set(xlabel="Temperature", ylabel=TITLES[metric])
    figure.legend(*row[1].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def main(settings: TemperatureSettings) -> None:
    if min(settings.temperatures) <= 0:
        raise AmbiNLIError(f"--temperatures must all be above 0, but one is {min(settings.temperatures):g}.")
    runs = Runs(settings)
    sweep = {f"T = {temperature:g}": temperature for temperature in settings.temperatures}
    report, swept = Report("temperature", settings), {}
    fitted: dict[str, float] = {}

    for name, source in short_names(settings.validation).items():
        rows = runs.fit_rows([source], settings.validation_samples)
        logits = runs.logits(None, {name: rows})[name]
        fitted |= fit_temperatures(name, rows, logits)
        swept[f"{name}, validation"] = scaled(rows, logits, sweep)
    tests = runs.test_sets()
    for name, logits in runs.logits(None, tests).items():
        report.add_scores(name, scaled(tests[name], logits, fitted))
        swept[f"{name}, swept on test data"] = scaled(tests[name], logits, sweep)

    for name, scored in swept.items():
        report.add_scores(name, scored)
    report.results["temperatures"] = fitted
    report.add_figure("curves", plot_curves(swept, max(settings.temperatures)))
    report.write()


if __name__ == "__main__":
    run_from_command_line(main, TemperatureSettings)
