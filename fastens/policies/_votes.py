"""The chance of each choice, as its share of the votes of equally likely draws. Ties split a vote evenly."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined
from fastens.actions import CHUNK, SLOTS, Search, count_against, share_of_place
from fastens.kernels import random, simd
from fastens.kernels.forms import PANEL
from fastens.policies._posterior import Posterior

DRAWS_FOR_ALL, DRAWS_FOR_ONE = 4096, 1024
"""Where draws are infinitely many: for the chances of all actions, and for that of a choice that was made."""


class VoteCounter(State):
    """Voters come in panels of 16. A subclass says what each adds to an action's mean, in units of its scale."""

    spare: Posterior  # votes are drawn from a copy, so that counting them changes nothing; 0 if they need none
    stream: Array
    key: int
    is_exact: int
    signs: int
    panel_number: int
    indices: Array
    places: Array
    means: Array
    scales: Array
    bonuses: Array
    rivals: Array  # the scores of those actions that reach a slot under some voter
    marks: Array  # for each sign and slot: the score of its action, and how many actions pass it, and reach it
    above: Array
    level: Array

    def __init__(self, posterior: Posterior | int, **fields: Any) -> None:
        super().__init__(
            **dict.fromkeys(("key", "is_exact", "signs", "panel_number"), 0),
            **dict.fromkeys(("indices", "places"), np.zeros(CHUNK, np.int64)),
            **dict.fromkeys(("means", "scales"), np.zeros(CHUNK)),
            **dict.fromkeys(("marks", "above", "level"), np.zeros((2, SLOTS, PANEL))),
            stream=random.new_stream(),
            **dict.fromkeys(("bonuses", "rivals"), np.zeros((CHUNK, PANEL))),
            spare=posterior,
            **fields,
        )

    def open(self, state: Any, search: Search) -> int:
        """Get ready for a request. Returns the number of voters if that is finite, and otherwise 0."""
        raise NotImplementedError

    def tabulate(self, state: Any, search: Search, count: int, voters: int, is_repeat: bool) -> None:
        """Fill `means`, `scales` and `bonuses` for the first `count` of `indices`, which may be those of last time."""
        raise NotImplementedError

    @inlined
    def call_panel(self, state: Any, search: Search, voters: int) -> None:
        """Get ready for the panel `panel_number`."""

    @inlined
    def count_by_ranks(self, state: Any, search: Search, total: int, slate: Array, own_vote: bool, out: Array) -> bool:
        """Count all votes by a quicker way, if there is one: for a slate or, if that is empty, for every action."""
        return False

    @inlined
    def _open(self, state: Any, search: Search, number: int, draws: int) -> int:
        self.key = random.mix(state.stream[0] ^ state.stream[3], number)
        voters = self.open(state, search)
        self.is_exact, self.signs = voters > 0, self._signs(state)
        return voters or draws

    @inlined
    def _signs(self, state: Any) -> int:
        return self.spare.exploration.signs if self.spare.exploration.members else 1

    @inlined
    def _scores(self, place: int, sign: int) -> Any:
        bonuses = simd.load(simd.splat(0.0, PANEL), self.bonuses, (place, 0))
        return simd.multiply_add((1.0 - 2.0 * sign) * self.scales[place], bonuses, self.means[place])

    @compiled
    def _gather(self, state: Any, search: Search, start: int, voters: int, is_repeat: bool) -> int:
        count = search.gather(start, self.indices, self.places)
        self.tabulate(state, search, count, voters, is_repeat and search.span() <= CHUNK)
        return count

    @outlined
    def count_all(self, state: Any, search: Search, number: int, out: Array) -> None:
        """The chance that each action is chosen, at its place in `out`."""
        total = self._open(state, search, number, DRAWS_FOR_ALL)
        for place in range(out.size):
            out[place] = 0.0
        is_counted = self.count_by_ranks(state, search, total, self.indices[:0], False, out)
        for first_voter in range(0, 0 if is_counted else total, PANEL):
            self.panel_number, voters = first_voter // PANEL, min(total - first_voter, PANEL)
            self.call_panel(state, search, voters)
            self._count_winners(state, search, voters, out)
        share, floor = (
            (1.0 - state.uniform_chance()) / (total * self.signs),
            state.uniform_chance() / max(search.count_allowed(), 1),
        )
        for start in range(0, search.span(), CHUNK):
            for i in range(search.gather(start, self.indices, self.places)):
                out[self.places[i]] = share * out[self.places[i]] + floor

    @compiled
    def _count_winners(self, state: Any, search: Search, voters: int, out: Array) -> None:
        tops, ties, zero, count = self.marks, self.level, simd.splat(0.0, PANEL), 0
        for sign in range(self.signs):
            simd.store(tops, (sign, 0, 0), simd.splat(-math.inf, PANEL))
            simd.store(ties, (sign, 0, 0), zero)
        for start in range(0, search.span(), CHUNK):
            count = self._gather(state, search, start, voters, self.panel_number > 0)
            for sign in range(self.signs):
                top, tied = simd.load(zero, tops, (sign, 0, 0)), simd.load(zero, ties, (sign, 0, 0))
                for i in range(count):
                    scores = self._scores(i, sign)
                    tied = simd.add(
                        _where_at_least(top, scores, tied), _where_at_least(scores, top, simd.add(zero, 1.0))
                    )
                    top = simd.maximum(scores, top)
                simd.store(tops, (sign, 0, 0), top)
                simd.store(ties, (sign, 0, 0), tied)
        for sign in range(self.signs):
            for lane in range(PANEL):
                ties[sign, 0, lane] = 1.0 / max(ties[sign, 0, lane], 1.0) if lane < voters else 0.0
        for start in range(0, search.span(), CHUNK):
            if search.span() > CHUNK:
                count = self._gather(state, search, start, voters, False)
            for sign in range(self.signs):
                top, shares = simd.load(zero, tops, (sign, 0, 0)), simd.load(zero, ties, (sign, 0, 0))
                for i in range(count):
                    out[self.places[i]] += simd.total(_where_at_least(self._scores(i, sign), top, shares))

    @outlined
    def count_slate(self, state: Any, search: Search, number: int, slate: Array, was_uniform: bool, out: Array) -> None:
        """The chance that each slot holds the action that it does. Among sampled votes, one is that of the slate."""
        total, filled = self._open(state, search, number, DRAWS_FOR_ONE - (not was_uniform)), 0
        for slot in range(slate.size):
            filled += slate[slot] >= 0
            out[slot] = 0.0 if slate[slot] >= 0 else 1.0
        own_vote = not (self.is_exact or was_uniform)
        is_counted = filled == 0 or self.count_by_ranks(state, search, total, slate[:filled], own_vote, out)
        for first_voter in range(0, 0 if is_counted else total, PANEL):
            self.panel_number, voters = first_voter // PANEL, min(total - first_voter, PANEL)
            self.call_panel(state, search, voters)
            for first in range(0, filled, SLOTS):
                slots = min(filled - first, SLOTS)
                self._rank_slots(state, search, voters, slate[first : first + slots], first > 0)
                self._add_votes(first, slots, voters, own_vote and first_voter == 0, out)
        share = (1.0 - state.uniform_chance()) / (total * self.signs if self.is_exact else DRAWS_FOR_ONE)
        floor = state.uniform_chance() / max(search.count_allowed(), 1)
        for slot in range(filled):
            # Votes add terms in another order than the search, and so may settle a near tie against the slate.
            out[slot] = share * (out[slot] if out[slot] > 0.0 or was_uniform else 1.0) + floor

    @compiled
    def _rank_slots(self, state: Any, search: Search, voters: int, slate: Array, is_repeat: bool) -> None:
        marks, above, level, zero = self.marks, self.above, self.level, simd.splat(0.0, PANEL)
        is_whole = search.span() <= CHUNK  # then the slate's rows are among those that stay tabulated
        count = slate.size
        if is_whole:
            count = self._gather(state, search, 0, voters, is_repeat or self.panel_number > 0)
        else:
            for slot in range(slate.size):
                self.indices[slot] = slate[slot]
            self.tabulate(state, search, slate.size, voters, False)
        for slot in range(slate.size):
            place = 0
            while self.indices[place] != slate[slot]:
                place += 1
            for sign in range(self.signs):
                simd.store(marks, (sign, slot, 0), self._scores(place, sign))
                simd.store(above, (sign, slot, 0), zero)
                simd.store(level, (sign, slot, 0), zero)
        for start in range(0, search.span(), CHUNK):
            if not is_whole:
                count = self._gather(state, search, start, voters, False)
            for sign in range(self.signs):
                self._compare(count, sign, slate.size)

    @inlined
    def _compare(self, count: int, sign: int, slots: int) -> None:
        marks, above, level = self.marks[sign], self.above[sign], self.level[sign]
        lowest = simd.splat(math.inf, PANEL)
        for slot in range(slots):
            lowest = simd.minimum(simd.load(lowest, marks, (slot, 0)), lowest)
        rivals, found = self.rivals, 0
        for i in range(count):  # with no branch, as each would be a guess
            scores = self._scores(i, sign)
            simd.store(rivals, (found, 0), scores)
            found += simd.largest(simd.multiply_add(-1.0, lowest, scores)) >= 0.0
        zero = simd.two_registers()
        for slot in range(slots):
            for lane in range(0, PANEL, simd.width(zero)):
                mark, passes = simd.load(zero, marks, (slot, lane)), simd.load(zero, above, (slot, lane))
                reaches = simd.add(simd.load(zero, level, (slot, lane)), float(found))
                for i in range(found):
                    passes, reaches = count_against(simd.load(zero, rivals, (i, lane)), mark, passes, reaches)
                simd.store(above, (slot, lane), passes)
                simd.store(level, (slot, lane), reaches)

    @inlined
    def _add_votes(self, first: int, slots: int, voters: int, own_vote: bool, out: Array) -> None:
        above, level = self.above, self.level
        for slot in range(slots):
            for sign in range(self.signs):
                for lane in range(voters):
                    out[first + slot] += share_of_place(above[sign, slot, lane], level[sign, slot, lane], first + slot)
            if own_vote:
                out[first + slot] += own_share(above[0, slot, 0], level[0, slot, 0])


@inlined
def own_share(above: float, level: float) -> float:
    """Of the slate's own vote. Actions that tie under one random draw are equal, and tie under all."""
    return 1.0 / max(level - above, 1.0)


@inlined
def _where_at_least(a: Any, b: Any, values: Any) -> Any:
    return simd.multiply_add(-1.0, simd.where_above(b, a, values), values)
