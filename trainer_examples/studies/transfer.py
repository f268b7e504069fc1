"""Score models across genres, and carry their calibration to another domain (Wang et al. 2022, Tables 7 and 8)."""

from dataclasses import dataclass, field, replace

import numpy as np
from matplotlib.figure import Figure

from hf_ambinli import fit_calibration

from .report import BASE, Report, Scored, by_test, panels, run_from_command_line
from .runs import Rows, Runs, Settings, short_names

IN_DOMAIN = "In domain"
# A key that no test's name can be.
VALIDATION = ""


@dataclass
class TransferSettings(Settings):
    genres: list[str] = field(
        default_factory=lambda: ["snli:dev", "mnli:dev"], metadata={"help": "Each model is scored on these as it is."}
    )
    other_models: list[str] = field(
        default_factory=list, metadata={"help": "Models to score on the genres beside --model."}
    )
    tests: list[str] = field(
        default_factory=lambda: ["mednli:test"],
        metadata={"help": "The other domain. No row of it is trained or fitted on."},
    )
    domain_validation: str = field(default="mednli:dev", metadata={"help": "Temperatures are fitted on this."})
    domain_train: str | None = field(
        default="mednli:train", metadata={"help": "Gold labels of that domain. '' leaves their runs out."}
    )
    domain_samples: int | None = field(default=None, metadata={"help": "Take a seeded sample of each of those two."})
    target_probability: float = field(
        default=0.8, metadata={"help": "The gold label's share, for smoothing outside the domain."}
    )
    domain_target_probability: float = field(
        default=0.9, metadata={"help": "The gold label's share, for smoothing inside it."}
    )


def score_genres(runs: Runs, settings: TransferSettings) -> list[list[object]]:
    table: list[list[object]] = []
    for model, source in short_names([settings.model, *settings.other_models]).items():
        own = runs if source == settings.model else Runs(replace(settings, model=source, label_order=None))
        for genre, data in short_names(settings.genres).items():
            rows = own.fit_rows([data], settings.validation_samples)
            scores = Scored(rows, own.logits(None, {BASE: rows})).scores[BASE]
            table.append([model, genre, len(rows), *map(scores.get, ("accuracy", "jsd", "nll", "ece"))])
    return table


def score_domain(
    runs: Runs, settings: TransferSettings, report: Report, tests: dict[str, Rows]
) -> dict[str, dict[str, np.ndarray]]:
    train = runs.votes_to_train_on()
    validation = runs.fit_rows([settings.domain_validation], settings.domain_samples)
    plan = {BASE: None, "Gold labels": train.smoothed(1), "Votes": train}
    plan[f"Smoothed {settings.target_probability:g}"] = train.smoothed(settings.target_probability)
    report.results["rows"] |= {"train": len(train), "domain_validation": len(validation)}
    if settings.domain_train:
        domain = runs.fit_rows([settings.domain_train], settings.domain_samples, without=[validation])
        plan[IN_DOMAIN] = domain.smoothed(1)
        strength = settings.domain_target_probability
        plan[f"{IN_DOMAIN}, smoothed {strength:g}"] = domain.smoothed(strength)
        report.results["rows"]["domain_train"] = len(domain)

    logits, report.results["temperatures"] = {}, {}
    for run, rows in plan.items():
        is_scaled = run in ("Votes", IN_DOMAIN)
        logits[run] = runs.logits(rows, tests | ({VALIDATION: validation} if is_scaled else {}))
        if is_scaled:
            calibration = fit_calibration(logits[run].pop(VALIDATION), validation.gold, objective="nll")
            logits[f"{run} + temperature"] = {name: calibration.transform(each) for name, each in logits[run].items()}
            report.results["temperatures"][run] = calibration.temperature
    return logits


def plot_confidence(sets: dict[str, Scored]) -> Figure:
    figure, [row] = panels(1, len(sets))
    for axes, (name, scored) in zip(row, sets.items(), strict=True):
        runs = list(scored.logits)
        accuracy, sharpness = ([scored.scores[run][metric] for run in runs] for metric in ("accuracy", "sharpness"))
        axes.hlines(runs, accuracy, sharpness, color="lightgray")
        axes.plot(accuracy, runs, "o", label="Accuracy")
        axes.plot(sharpness, runs, "s", label="Sharpness")
        axes.set(title=name, xlim=(0, 1))
        axes.invert_yaxis()
        axes.label_outer()
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main(settings: TransferSettings) -> None:
    runs, report = Runs(settings), Report("transfer", settings)
    tests = runs.test_sets()
    logits = score_domain(runs, settings, report, tests)
    sets = by_test(tests, logits)

    columns = ["Model", "Data", "Rows", "Accuracy", "JSD", "NLL", "ECE"]
    report.add_table("genres", columns, score_genres(runs, settings))
    for name, scored in sets.items():
        report.add_scores(name, scored)
    variants = [run for run in logits if run not in (BASE, "Gold labels", IN_DOMAIN)]
    pairs = [(run, IN_DOMAIN if run.startswith(IN_DOMAIN) else "Gold labels") for run in variants]
    report.add_contrasts("contrasts", sets, pairs + ([(IN_DOMAIN, BASE)] if IN_DOMAIN in logits else []))
    report.add_figure("confidence", plot_confidence(sets))
    report.write()


if __name__ == "__main__":
    run_from_command_line(main, TransferSettings)
