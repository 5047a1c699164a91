"""Ways to explore that score each action, where others draw one θ for all."""

from typing import Any

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, overwrite
from fastens.actions import CHUNK, Search
from fastens.features import Context
from fastens.fits import Fit
from fastens.kernels import random
from fastens.kernels.forms import PANEL
from fastens.kernels.products import dot
from fastens.kernels.simd import whole_fours
from fastens.policies._ballot import Ballot
from fastens.policies._exploration import Exploration
from fastens.policies._learner import Learner
from fastens.policies._shared import SharedPlayer


class Scorer(Exploration):
    """Acts on ⟨x, θ̂⟩ + scale · `bonus`(x), over a finite set or the arms of `PerArm`.

    Parameters
    ----------
    **fields
        As for `Exploration`.

    Examples
    --------
    >>> from fastens.extend import Scorer, compiled
    >>> class Curious(Scorer):
    ...     @compiled
    ...     def bonus(self, fit, x):
    ...         return fit.variance(x)
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__(members=0, symmetric=False, **fields)

    @inlined
    def prepare(self, fit: Fit, luck: float, stream: Array) -> None:
        """Draw what is random in a round. `luck` is uniform on [0, 1), and the same for all arms of `PerArm`."""

    @inlined
    def bonus(self, fit: Fit, x: Array) -> float:
        """What is added to the score of x, over the scale."""
        return 0.0

    @inlined
    def _arm_bonus(self, fit: Fit, x: Array, luck: float, stream: Array, scratch: Array) -> float:
        self.prepare(fit, luck, stream)
        return self.bonus(fit, x)

    @inlined
    def _judge(self, fit: Fit, bench: Any) -> None:
        for seat in range(bench.count):
            bench.bonuses[seat] = self.bonus(fit, bench.rows[seat])


class Bench(State):
    """Up to 16 actions that wait to be scored together."""

    count: int
    indices: Array
    rows: Array
    means: Array
    bonuses: Array
    widths: Array
    panel: Array

    def __init__(self, size: int) -> None:
        lanes, rows = dict.fromkeys(("means", "bonuses", "widths"), np.zeros(PANEL)), np.zeros((PANEL, size))
        super().__init__(count=0, indices=np.zeros(PANEL, np.int64), **lanes, rows=rows, panel=rows.T)

    @compiled
    def seat(self, fit: Fit, search: Search, context: Context, index: int) -> None:
        row = self.rows[self.count]
        search.read(index, row[: whole_fours(search.dim())])
        context.cross(row)
        self.indices[self.count], self.means[self.count] = index, dot(row, fit.theta)
        self.count += 1


class ScoringPlayer(SharedPlayer):
    bench: Bench
    indices: Array
    places: Array

    def __init__(self, learner: Learner, *parts: Any, **fields: Any) -> None:
        fields |= dict.fromkeys(("indices", "places"), np.zeros(CHUNK, np.int64))
        super().__init__(learner, *parts, bench=Bench(learner.fit.theta.size), **fields)

    def new_ballot(self) -> Any:
        return ScoringBallot(self.learner)

    @inlined
    def _propose(self, context: Context, chooser: Any, key: int) -> None:
        self.catch_up()
        self.bench.count = 0  # a hook that raised may have left it full
        self.learner.exploration.prepare(self.learner.fit, random.uniform(self.stream), self.stream)
        chooser.ask_scorer(self, context, key)

    @inlined
    def search_rows(self, search: Search, context: Context) -> None:
        self._score_all(search, context, self.radius())

    @outlined
    def _score_all(self, search: Search, context: Context, scale: float) -> None:
        for start in range(0, search.span(), CHUNK):
            for i in range(search.gather(start, self.indices, self.places)):
                self.bench.seat(self.learner.fit, search, context, self.indices[i])
                if self.bench.count == PANEL:
                    self._offer_bench(search, scale)
        self._offer_bench(search, scale)

    @compiled
    def _offer_bench(self, search: Search, scale: float) -> int:
        """Returns the number of actions that were on it."""
        bench, count = self.bench, self.bench.count
        if count:
            self.learner.exploration._judge(self.learner.fit, bench)
        bench.count = 0
        for seat in range(count):
            search.offer(bench.means[seat] + scale * bench.bonuses[seat], bench.indices[seat])
        return count


class ScoringBallot(Ballot):
    bench: Bench

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner, bench=Bench(learner.fit.theta.size))

    @inlined
    def open(self, player: Any, search: Search, context: Context) -> int:
        overwrite(self.spare, player.learner)
        return 0 if self.spare.exploration._is_random() else 1

    @compiled
    def tabulate(self, player: Any, search: Search, context: Context, count: int, voters: int, is_repeat: bool) -> None:
        """Each score goes whole into `bonuses`, rounded as it is in a choice, so that the same actions tie."""
        fit, scorer, bench, scale = self.spare.fit, self.spare.exploration, self.bench, player.radius()
        for lane in range(voters):
            random.seed(self.stream, self.key, self.panel_number, lane)
            scorer.prepare(fit, random.uniform(self.stream), self.stream)
            for first in range(0, count, PANEL):
                bench.count = 0
                for i in range(first, min(first + PANEL, count)):
                    bench.seat(fit, search, context, self.indices[i])
                scorer._judge(fit, bench)
                for seat in range(bench.count):
                    self.means[first + seat], self.scales[first + seat] = 0.0, 1.0
                    self.bonuses[first + seat, lane] = bench.means[seat] + scale * bench.bonuses[seat]
