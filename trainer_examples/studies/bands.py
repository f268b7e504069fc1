"""Search for the smoothing strength in each band of confidence (Wang et al. 2022, Table 3 and Figures 1 to 5).

The rows of --train on which the model's confidence is in one band validate, and the other rows train.
"""

import logging
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax

from hf_ambinli import AmbiNLIError
from hf_ambinli.report import plot_reliability

from .report import BASE, TITLES, Report, Scored, by_test, panels, run_from_command_line
from .runs import Rows, Runs, Settings, check_votes, join, sample_indices, short_names

logger = logging.getLogger(__package__)

BEST = "Best strength"
COMPARED = [BASE, "Gold labels", "Votes", BEST]


@dataclass
class BandSettings(Settings):
    edges: list[float] = field(
        default_factory=lambda: [0.3, 0.4, 0.6, 0.8, 0.9, 1.0],
        metadata={"help": "Of the bands, each of which holds its upper edge."},
    )
    strengths: list[float] = field(
        default_factory=lambda: [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3],
        metadata={"help": "The gold label's shares to try, beside 1."},
    )
    pool_samples: int | None = field(
        default=None, metadata={"help": "Split a seeded sample of each corpus into bands."}
    )
    min_band_rows: int = field(
        default=10, metadata={"help": "A corpus's band with fewer rows is counted, but not searched."}
    )


@dataclass(frozen=True)
class Band:
    size: int
    # None where the band is too small to search.
    scored: Scored | None = None
    best: float | None = None


def search_bands(runs: Runs, settings: BandSettings, report: Report) -> dict[str, dict[str, Band]]:
    """Each corpus's bands. One training serves all corpora, as in the paper."""
    pools: dict[str, Rows] = {}
    for name, source in short_names(settings.train).items():
        pools[name] = runs.fit_rows([source], settings.pool_samples)
    base = runs.logits(None, pools)
    confidence = {name: softmax(logits, axis=1).max(axis=1) for name, logits in base.items()}
    strengths = {"Gold labels": 1.0} | {f"Smoothed {strength:g}": strength for strength in settings.strengths}

    found: dict[str, dict[str, Band]] = {name: {} for name in pools}
    for low, high in pairwise(settings.edges):
        band = f"{low:g}-{high:g}"
        inside = {name: np.flatnonzero((low < values) & (values <= high)) for name, values in confidence.items()}
        for name, indices in inside.items():
            found[name][band] = Band(len(indices))
        picked = {
            name: indices[sample_indices(len(indices), settings.validation_samples, settings.seed)]
            for name, indices in inside.items()
            if len(indices) >= max(settings.min_band_rows, 1)
        }
        if not picked:
            logger.warning("The band %s has fewer than %d rows, and is not searched.", band, settings.min_band_rows)
            continue

        pool = join([*pools.values()])
        rest = pool.take(pool.outside([pools[name].take(indices) for name, indices in inside.items()]))
        if not len(rest):
            raise AmbiNLIError(f"Every row is in the band {band}, which leaves none to train on. Change --edges.")
        train = check_votes(rest.sample(settings.train_samples, settings.seed))
        report.results["rows"][f"train, {band}"] = len(train)
        validation = {name: pools[name].take(indices) for name, indices in picked.items()}
        plan = {"Votes": train} | {run: train.smoothed(strength) for run, strength in strengths.items()}
        logits = {BASE: {name: base[name][indices] for name, indices in picked.items()}}
        logits |= {run: runs.logits(rows, validation) for run, rows in plan.items()}
        for name, scored in by_test(validation, logits).items():
            best = min(strengths, key=lambda run: scored.scores[run]["ece"])
            with_best = Scored(scored.rows, {**scored.logits, BEST: scored.logits[best]})
            found[name][band] = Band(len(inside[name]), with_best, strengths[best])
    if not any(band.scored for bands in found.values() for band in bands.values()):
        raise AmbiNLIError(f"No band has {settings.min_band_rows} rows. Give more data, or change --edges.")
    return found


def summary_row(name: str, band: Band) -> list[object]:
    if band.scored is None:
        return [name, band.size, None, None, None]
    return [name, band.size, len(band.scored.rows), band.scored.scores[BASE]["accuracy"], f"{band.best:g}"]


def plot_bands(sets: dict[str, Scored]) -> Figure:
    figure, [row] = panels(1, 3)
    main = "jsd" if all(scored.main_metric == "jsd" for scored in sets.values()) else "nll"
    for axes, metric in zip(row, ("ece", "accuracy", main), strict=True):
        for index, run in enumerate(COMPARED):
            heights = [scored.scores[run][metric] for scored in sets.values()]
            axes.bar(np.arange(len(sets)) + 0.2 * (index - 1.5), heights, 0.2, label=run)
        axes.set_xticks(range(len(sets)), list(sets))
        axes.set(xlabel="The base model's confidence", ylabel=TITLES[metric])
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def plot_all_bands(sets: dict[str, Scored]) -> Figure:
    """One reliability diagram, in which each row is predicted by the run that held its band out."""
    figure, [[axes]] = panels(1, 1, height=5.2)
    gold = np.concatenate([scored.rows.gold for scored in sets.values()])
    for run in COMPARED:
        probabilities = np.concatenate([scored.probabilities(run) for scored in sets.values()])
        plot_reliability(probabilities, gold, name=run, ax=axes)
    return figure


def main(settings: BandSettings) -> None:
    if len(settings.edges) < 2 or any(low >= high for low, high in pairwise(settings.edges)):
        raise AmbiNLIError("--edges must be two or more rising confidences, such as 0.3 0.6 0.9 1.")
    report = Report("bands", settings)
    for corpus, bands in search_bands(Runs(settings), settings, report).items():
        columns = ["Band", "Rows", "Scored", "Base accuracy", "Best strength, by ECE"]
        report.add_table(corpus, columns, [summary_row(name, band) for name, band in bands.items()])
        sets = {name: band.scored for name, band in bands.items() if band.scored}
        for name, scored in sets.items():
            report.add_scores(f"{corpus}, {name}", scored)
        if sets:
            report.add_contrasts(f"{corpus}, contrasts", sets, [(run, BASE) for run in COMPARED[1:]])
            report.add_figure(corpus, plot_bands(sets))
            report.add_figure(f"{corpus}-reliability", plot_all_bands(sets))
    report.write()


if __name__ == "__main__":
    run_from_command_line(main, BandSettings)
