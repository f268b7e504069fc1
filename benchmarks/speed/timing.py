"""Timing in turn, and a figure beside its goal."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Timed(NamedTuple):
    seconds: float
    output: Any


def in_turn(work: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Timed]:
    """The best time of each. Taking turns spreads any drift of the machine over all of them."""
    best: dict[str, Timed] = {}
    for _ in range(rounds):
        for name, run in work.items():
            start = time.perf_counter()
            output = run()
            seconds = time.perf_counter() - start
            best[name] = Timed(min(seconds, best[name].seconds if name in best else seconds), output)
    return best


def check_equal(ours: Any, theirs: Any, tolerance: float) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg="The outputs differ.")


@dataclass(frozen=True)
class Outcome:
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str
    ratio: float
    goal: float | None
    goal_is_a_ceiling: bool = False

    def cells(self) -> list[str]:
        figures = [
            f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"
            for value in (self.ours, self.theirs)
        ]
        cells = [self.work, self.peer, *figures, f"{self.ratio:.2f}"]
        if self.goal is None:
            return [*cells, "", ""]
        is_met = self.ratio <= self.goal if self.goal_is_a_ceiling else self.ratio >= self.goal
        return [*cells, f"at {'most' if self.goal_is_a_ceiling else 'least'} {self.goal:g}", "yes" if is_met else "no"]


def speed_up(work: str, peer: str, ours: Timed, theirs: Timed, goal: float | None) -> Outcome:
    return Outcome(work, peer, ours.seconds, theirs.seconds, "s", theirs.seconds / ours.seconds, goal)


def at_most(work: str, peer: str, ours: float, theirs: float, unit: str, goal: float) -> Outcome:
    return Outcome(work, peer, ours, theirs, unit, ours / theirs, goal, goal_is_a_ceiling=True)
