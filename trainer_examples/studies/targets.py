"""Fine-tune on gold labels, on votes and on smoothed labels of each strength (Wang et al. 2022, Table 4).

As in the paper, the strengths are swept over the tests. To choose one, give held-out votes as --tests.
"""

from dataclasses import dataclass, field

from matplotlib.figure import Figure

from .report import BASE, TITLES, Report, Scored, by_test, panels, run_from_command_line
from .runs import Runs, Settings


@dataclass
class TargetSettings(Settings):
    strengths: list[float] = field(
        default_factory=lambda: [0.9, 0.8, 0.7, 0.6, 0.5],
        metadata={"help": "The gold label's share in each smoothed run."},
    )


def plot_strengths(sets: dict[str, Scored], smoothed: dict[str, float]) -> Figure:
    figure, grid = panels(len(sets), 2)
    sweep = dict(sorted({"Gold labels": 1.0, **smoothed}.items(), key=lambda item: item[1]))
    for row, (name, scored) in zip(grid, sets.items(), strict=True):
        for axes, metric in zip(row, (scored.main_metric, "ece"), strict=True):
            axes.plot([*sweep.values()], [scored.scores[run][metric] for run in sweep], "o-", label="Smoothed")
            axes.axhline(scored.scores["Votes"][metric], color="C1", linestyle="--", label="Votes")
            axes.axhline(scored.scores[BASE][metric], color="gray", linestyle=":", label=BASE)
            axes.set(title=name, xlabel="The gold label's share", ylabel=TITLES[metric])
    grid[0][0].legend()
    figure.suptitle("Swept on test data")
    return figure


def main(settings: TargetSettings) -> None:
    runs = Runs(settings)
    train, tests = runs.votes_to_train_on(), runs.test_sets()
    smoothed = {f"Smoothed {strength:g}": strength for strength in settings.strengths}
    plan = {BASE: None, "Gold labels": train.smoothed(1), "Votes": train}
    plan |= {run: train.smoothed(strength) for run, strength in smoothed.items()}
    sets = by_test(tests, {run: runs.logits(rows, tests) for run, rows in plan.items()})

    report = Report("targets", settings)
    report.results["rows"]["train"] = len(train)
    for name, scored in sets.items():
        report.add_scores(name, scored)
    pairs = [("Gold labels", BASE), ("Votes", BASE), *((run, "Votes") for run in smoothed)]
    report.add_contrasts("contrasts", sets, pairs)
    report.add_figure("strengths", plot_strengths(sets, smoothed))
    report.write()


if __name__ == "__main__":
    run_from_command_line(main, TargetSettings)
