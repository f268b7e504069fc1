"""The floor: what a model that knew people's true shares would still score, because the votes are a sample."""

import numpy as np
from scipy.special import entr

from ..core.arrays import Floats, row_sums
from ..scoring.formulas import row_metrics
from ..targets import Targets

_SIMULATED_SHARES = 150_000


def vote_noise(shares: Floats, votes: Floats) -> dict[str, float]:
    """Take each row's `(N, K)` shares as the truth, draw its number of `votes` anew, and score the one on the other.

    A class that got no vote never gets one here, so with few votes the estimate is too low.
    """
    rng = np.random.default_rng(0)
    rows = np.resize(rng.permutation(len(shares)), max(_SIMULATED_SHARES // shares.shape[1], 1000))
    truth = shares[rows] / row_sums(shares[rows])[:, None]
    panel = rng.multinomial(votes[rows].astype(np.int64), truth) / votes[rows, None]
    terms = row_metrics(truth, Targets(panel.argmax(axis=1), panel, shares.shape[1]))
    floor = {name: float(terms[name].mean()) for name in ("jsd", "kl", "tvd", "entropy_error", "brier")}
    # As for every model, cross-entropy is KL plus the entropy of the real votes.
    return floor | {"cross_entropy": floor["kl"] + float(row_sums(entr(shares)).mean())}
