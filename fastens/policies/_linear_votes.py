"""Votes of draws θ̂ ± scale · δ, for which a pair of votes costs one product."""

from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, outlined, overwrite
from fastens.actions import CHUNK, SLOTS, Search
from fastens.kernels import random
from fastens.kernels.forms import PANEL, panel_products, put_column
from fastens.kernels.products import combine, copy
from fastens.kernels.simd import whole_fours
from fastens.policies._posterior import Posterior
from fastens.policies._votes import VoteCounter, own_share

_KEPT_MEMBERS = 4096


class LinearVoteCounter(VoteCounter):
    version: int  # of the state that `members` is of
    members: Array
    radius: float
    centre: Array
    deviation: Array
    panel: Array
    rows: Array

    def __init__(self, posterior: Posterior) -> None:
        vector = posterior.fit.theta
        super().__init__(
            posterior,
            **{"version": -1, "radius": 0.0, "centre": vector, "deviation": vector},
            members=np.zeros((min(posterior.exploration.members, _KEPT_MEMBERS), vector.size)),
            panel=np.zeros((vector.size + 1, PANEL)),
            rows=np.zeros((CHUNK, vector.size)),
        )

    @compiled
    def open(self, state: Any, search: Search) -> int:
        spare = self.spare
        if self.version != state.version:
            overwrite(spare, state.posterior)
            spare.exploration._write_members(spare.fit, self.members, self.panel)
            self.version = state.version
        random.seed(self.stream, self.key, 0, 1)
        self.radius = state.radius()
        copy(self.centre, spare.fit.theta)
        state.context.fold(self.centre)
        return spare.exploration.members

    @compiled
    def call_panel(self, state: Any, search: Search, voters: int) -> None:
        for lane in range(voters):
            put_column(self.panel, lane, self._deviation(state, self.panel_number * PANEL + lane))

    @outlined
    def _deviation(self, state: Any, number: int) -> Array:
        """Of a voter, as a query of the actions. Voters that are drawn must come in order."""
        spare, deviation = self.spare, self.deviation
        if number < len(self.members):
            copy(deviation, self.members[number])
        elif self.is_exact:
            spare.exploration.member(spare.fit, number, deviation)
        else:
            spare.exploration.deviate(spare.fit, self.stream, deviation)
        return deviation[: state.context.fold(deviation)]

    @compiled
    def tabulate(self, state: Any, search: Search, count: int, voters: int, is_repeat: bool) -> None:
        if not is_repeat:
            size = whole_fours(search.dim())
            search.score_listed(self.indices, count, self.centre[:size], self.means)
            for i in range(count):
                search.read(self.indices[i], self.rows[i, :size])
                self.scales[i] = self.radius
        panel_products(self.rows, count, search.dim(), self.panel, self.bonuses)

    @outlined
    def count_by_ranks(self, state: Any, search: Search, total: int, slate: Array, own_vote: bool, out: Array) -> bool:
        if not search.can_count_ranks():
            return False
        ranks, signs = search.ranks, self.signs
        for start in range(0, total, len(ranks.queries) // signs):
            count = min(signs * (total - start), len(ranks.queries))
            for number in range(0, count, signs):
                deviation = self._deviation(state, start + number // signs)
                for sign in range(signs):
                    combine(ranks.queries[number + sign], (1.0 - 2.0 * sign) * self.radius, deviation, self.centre)
            if slate.size == 0:
                ranks.add_winners(search, count, out)
            for first in range(0, slate.size, SLOTS):
                part, has_own = slate[first : first + SLOTS], own_vote and start == 0
                ranks.add_slots(search, count, part, first, has_own, out[first:])
                for slot in range(part.size * has_own):
                    out[first + slot] += own_share(ranks.above[0, slot], ranks.level[0, slot])
        return True
