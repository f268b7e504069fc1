"""An ensemble against its members, each run alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import softmax

from hf_ambinli import EnsemblePipeline, TemperatureScaler, predict_logits

from .inference import MODEL, chaosnli_pairs
from .timing import Outcome, at_most, check_equal, in_turn

# Both have their classes in one order.
MEMBERS = (MODEL, "cross-encoder/nli-deberta-v3-xsmall")


def measure() -> Iterator[Outcome]:
    pairs = chaosnli_pairs()[:500]
    members = [TemperatureScaler.from_pretrained(name) for name in MEMBERS]
    ensemble = EnsemblePipeline(members, device="cpu")
    work = {
        name: partial(predict_logits, own, pairs, device="cpu") for name, own in zip(MEMBERS, members, strict=True)
    }
    timed = in_turn(work | {"ensemble": partial(ensemble, pairs)}, rounds=3)
    mean = np.mean([softmax(timed[name].output, axis=1) for name in MEMBERS], axis=0)
    check_equal([row["score"] for row in timed["ensemble"].output], mean.max(axis=1), 1e-5)
    total = sum(timed[name].seconds for name in MEMBERS)
    yield at_most(
        "Two members on 500 pairs", "The sum of their own times", timed["ensemble"].seconds, total, "s", 1.05
    )
