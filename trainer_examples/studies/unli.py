"""Fine-tune on variants of UNLI, and on labels smoothed at random (Wang et al. 2022, Table 10)."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from datasets import Dataset
from matplotlib.figure import Figure

from hf_ambinli import build_ambinli

from .report import BASE, TITLES, Report, Scored, by_test, panels, run_from_command_line
from .runs import Rows, Runs, Settings, join, sample_indices

RANDOM, FILTERED = "Smoothed at random", "UNLI, extremes dropped"
SMOOTHED, WIDER = "UNLI, extremes smoothed", "UNLI, wider extremes smoothed"
BOTH, BOTH_FILTERED, AS_MANY = "Votes + UNLI", f"Votes + {FILTERED}", "Votes + as many at random"


@dataclass
class UnliSettings(Settings):
    unli: str = field(default="unli:train", metadata={"help": "UNLI's probabilities."})
    unli_samples: int | None = field(
        default=None, metadata={"help": "Take a seeded sample of UNLI, and make each variant from that."}
    )
    unli_shares: list[float] = field(
        default_factory=lambda: [0.32, 0.16], metadata={"help": "Further random subsets, as shares of those rows."}
    )
    min_target_probability: float = field(
        default=0.6, metadata={"help": "Random smoothing draws each row's share between this and 1."}
    )


def load_unli(runs: Runs, settings: UnliSettings) -> Dataset:
    unli = build_ambinli(unli=settings.unli, exclude=[])
    kept = runs.load(unli).outside(runs.held_out)
    return unli.select(kept[sample_indices(len(kept), settings.unli_samples, settings.seed)])


def plan_runs(runs: Runs, settings: UnliSettings) -> dict[str, Rows]:
    votes, source = runs.votes_to_train_on(), load_unli(runs, settings)

    def variant(**options: Any) -> Rows:
        return runs.load(build_ambinli(unli=source, exclude=[], seed=settings.seed, **options))

    unli, filtered = variant(), variant(unli_extremes="drop")
    # AmbiNLI's hard label is the likeliest class of the converted shares, and not SNLI's own.
    hard = replace(unli, gold=unli.shares.argmax(axis=1)).smoothed(1)
    strengths = np.random.default_rng(settings.seed).uniform(settings.min_target_probability, 1, len(votes))
    subsets = {f"Votes + {share:.0%} at random": round(share * len(unli)) for share in settings.unli_shares}
    return {
        "Gold labels": votes.smoothed(1),
        "Votes": votes,
        RANDOM: votes.smoothed(strengths),
        "UNLI, hard": hard,
        "UNLI": unli,
        FILTERED: filtered,
        SMOOTHED: variant(unli_extremes="smooth"),
        WIDER: variant(unli_extremes="smooth", unli_range=(0.1, 0.9)),
        "Gold labels + UNLI, hard": join([votes.smoothed(1), hard]),
        BOTH: join([votes, unli]),
        BOTH_FILTERED: join([votes, filtered]),
    } | {run: join([votes, variant(unli_samples=count)]) for run, count in {AS_MANY: len(filtered), **subsets}.items()}


def plot_changes(sets: dict[str, Scored], runs: list[str]) -> Figure:
    figure, [row] = panels(1, len(sets), height=4.4)
    for axes, (name, scored) in zip(row, sets.items(), strict=True):
        changes = [scored.changes(run, BASE)[scored.main_metric] for run in runs]
        axes.hlines(runs, [change["low"] for change in changes], [change["high"] for change in changes])
        axes.plot([change["difference"] for change in changes], runs, "o")
        axes.axvline(0, color="gray", linestyle=":")
        axes.set(title=name, xlabel=f"{TITLES[scored.main_metric]}, less the base model's")
        axes.invert_yaxis()
        axes.label_outer()
    return figure


def main(settings: UnliSettings) -> None:
    runs = Runs(settings)
    plan, tests = plan_runs(runs, settings), runs.test_sets()
    sets = by_test(tests, {run: runs.logits(rows, tests) for run, rows in {BASE: None, **plan}.items()})

    report = Report("unli", settings)
    report.results["rows"]["train"] = {run: len(rows) for run, rows in plan.items()}
    for name, scored in sets.items():
        report.add_scores(name, scored)
    pairs = [(RANDOM, "Votes"), (BOTH, "Votes"), (FILTERED, "UNLI"), (SMOOTHED, "UNLI"), (SMOOTHED, FILTERED)]
    smallest = min((run for run in plan if run.startswith("Votes + ")), key=lambda run: len(plan[run]))
    pairs += [(WIDER, SMOOTHED), (BOTH_FILTERED, AS_MANY), (smallest, BOTH)]
    report.add_contrasts("contrasts", sets, pairs)
    report.add_figure("changes", plot_changes(sets, list(plan)))
    report.write()


if __name__ == "__main__":
    run_from_command_line(main, UnliSettings)
