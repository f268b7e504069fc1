"""The numbers behind each plot. Rows are binned, so that a plot's size does not grow with the data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ..core.arrays import Floats, Indices, row_sums, top_class
from ..scoring.formulas import confidence_bins
from ..targets import Targets

_SIMPLEX_STEPS = 15
_ENTROPY_BINS = 10


@dataclass(frozen=True)
class ReliabilityCurve:
    """`sizes` has every bin; `confidence` and `observed` are the means of those that hold rows."""

    confidence: Floats
    observed: Floats
    sizes: Indices
    num_classes: int
    against_votes: bool


@dataclass(frozen=True)
class EntropyCurve:
    """By bin of people's entropy: its mean, and the mean and the `(2, bins)` quartiles of the model's."""

    people: Floats
    model: Floats
    quartiles: Floats
    num_classes: int


@dataclass(frozen=True)
class SimplexCloud:
    """Groups of similar distributions: the `(groups, 3)` mean of each, and its share of all rows."""

    centres: Floats
    weights: Floats


def reliability_curve(
    probabilities: Floats, targets: Targets, n_bins: int = 10, *, against_votes: bool = False
) -> ReliabilityCurve:
    picks, confidence = top_class(probabilities)
    observed = targets.distribution()[np.arange(len(picks)), picks] if against_votes else picks == targets.majority
    bins = confidence_bins(confidence, n_bins)
    sizes = np.bincount(bins, minlength=n_bins)
    return ReliabilityCurve(
        _means(bins, confidence), _means(bins, observed), sizes, targets.num_classes, against_votes
    )


def entropy_curve(probabilities: Floats, shares: Floats) -> EntropyCurve:
    people, model = row_sums(entr(shares)), row_sums(entr(probabilities))
    bins = confidence_bins(people / np.log(shares.shape[1]), _ENTROPY_BINS)
    quartiles = np.array([np.quantile(model[bins == each], [0.25, 0.75]) for each in np.unique(bins)])
    return EntropyCurve(_means(bins, people), _means(bins, model), quartiles.T, shares.shape[1])


def simplex_cloud(distributions: Floats) -> SimplexCloud:
    cells = np.rint(distributions * _SIMPLEX_STEPS).astype(np.intp)
    # Rounding each share apart can miss the total. Mending the one rounded most treats all three classes alike.
    excess = cells.sum(axis=1) - _SIMPLEX_STEPS
    errors = (cells - distributions * _SIMPLEX_STEPS) * excess[:, None]
    cells[np.arange(len(cells)), errors.argmax(axis=1)] -= excess
    groups = cells[:, 0] * (_SIMPLEX_STEPS + 1) + cells[:, 1]
    sizes = np.bincount(groups)
    centres = np.column_stack([_means(groups, shares) for shares in distributions.T])
    return SimplexCloud(centres, sizes[sizes > 0] / len(groups))


def _means(bins: Indices, values: Floats) -> Floats:
    sizes = np.bincount(bins)
    return np.bincount(bins, weights=values)[sizes > 0] / sizes[sizes > 0]
