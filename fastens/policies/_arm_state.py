"""The state of a policy that has a posterior for each arm, and the rule by which its arms explore.

Under the automatic scale, with t rows in all among K arms, an arm that has n of them scores

    mean + c · (σ b + SKEW · ρ · (highest reward − mean) · min(b², 1)),  where
    c = ARM_SPREAD · √maturity + NEGLECT · (1 − maturity) · log⁺((t/K + 1) / (n + 1)),
    maturity = t / (t + MATURE_ROWS · K · d).

b is a draw of the error in the arm's mean, whose variance is 1/n after n rows like this context. σ² is the arm's own
residual variance, plus BORROWED_ROWS / (n + BORROWED_ROWS) times that of all arms. ρ is the residual variance over the
most that rewards of this mean and range can have. It is near 1 for clicks, where an arm with none so far may still be
the best, and near 0 for Gaussian rewards. Under a link, σ is 1 and ρ is 0.
"""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import (
    LIMIT,
    Array,
    State,
    check,
    compiled,
    inlined,
    memory,
    outlined,
    overwrite,
    require,
    rows,
    shared,
)
from fastens.actions import CHUNK, Search
from fastens.fits import IDENTITY, NOTHING, mean_and_slope
from fastens.kernels import random, simd
from fastens.kernels.forms import PANEL
from fastens.kernels.products import copy_row, dot, next_four_dots, row_dot
from fastens.policies._arm_table import ArmTable, arm_bytes
from fastens.policies._posterior import Posterior
from fastens.policies._scale import AUTO, CONFIDENCE
from fastens.policies._state import PolicyState
from fastens.policies._votes import VoteCounter

_LANES = 8


@inlined
def _score(mean: Any, spread: Any, skew: Any, unit: float, bonus: Any) -> Any:
    """Of the lanes of `bonus`. The others are vectors too, or numbers."""
    lift = simd.multiply(skew, simd.minimum(simd.multiply(simd.multiply(unit, bonus), bonus), 1.0))
    return simd.add(mean, simd.multiply_add(spread, bonus, lift))


class ArmState(PolicyState):
    """A round draws one member and sign for all arms, or where there are no members a deviation for each.

    Under a given prior, arms that are centred fit rewards less `first_reward`, and shrink towards the mean of all.
    """

    saved: ClassVar = PolicyState.saved | {
        "table": ("arms.",),
        "key": ("arm_key",),
        "born": ("arms_started",),
        "first_reward": ("reward_origin",),
        "total": ("reward_total",),
        "weight": ("reward_weight",),
    }

    table: ArmTable
    key: int
    born: int  # arms ever started, which numbers their streams
    has_baselines: int
    first_reward: float
    total: float  # of weighted rewards, less the first
    weight: float
    luck: float
    unit: float  # gives a bonus the variance 1/n after n rows like the context, whatever their weights
    arm_stream: Array
    deviation: Array
    indices: Array
    places: Array

    def __init__(self, blank: Posterior, count: int, *parts: Any) -> None:
        super().__init__(
            blank.fit,
            *parts,
            **{"key": 0, "born": 0, "has_baselines": blank.fit.has_baseline},
            **dict.fromkeys(("first_reward", "total", "weight", "luck", "unit"), 0.0),
            **dict.fromkeys(("indices", "places"), np.zeros(CHUNK, np.int64)),
            table=shared(table := ArmTable(blank, count, count)),
            arm_stream=random.new_stream(),
            deviation=np.zeros_like(blank.fit.theta),
        )
        self.refitter.count, self.refitter.stride = count, table.stride

    def check(self) -> None:
        super().check()
        require(self.weight >= 0, "the weight of the rewards")

    def _detach(self, extra_rows: int) -> None:
        self.table = self.table.with_room(self.table.count)
        super()._detach(extra_rows)

    def caught_up(self) -> "ArmState":
        """A copy whose idle arms have forgotten what they owe. It shares the history, so it must not learn."""
        twin = State.copy(self)
        twin.table = self.table.with_room(self.table.count)
        twin.catch_up()
        return twin

    def new_vote_counter(self) -> Any:
        return ArmVoteCounter(self.table.blank, scores=np.zeros((2, CHUNK, PANEL)))

    def posteriors(self, arm: int | None = None) -> Posterior:
        return rows(self.table.posteriors, slice(self.table.count) if arm is None else arm)

    def memory_changed_by(self, arms: Any) -> list[tuple[Array, Any]]:
        blank = self.table.blank
        changes_all = blank.redraws or blank.forgetter or self.refitter.refits()
        return [(memory(self), ...), (memory(self.table.posteriors), ... if changes_all else [*{*arms}])]

    @inlined
    def count(self) -> int:
        return self.table.count

    @inlined
    def at(self, arm: int) -> Posterior:
        return self.table.at(arm)

    @inlined
    def origin(self) -> float:
        return self.first_reward

    @inlined
    def centre(self) -> float:
        """The mean reward, less the origin."""
        return self.total / self.weight if self.has_baselines and self.weight > 0.0 else 0.0

    # Arms that come and go.

    @inlined
    def _start_posteriors(self) -> None:
        self.key, self.born = random.next_key(self.stream), 0
        for arm in range(self.count()):
            self._start_arm(arm, self.steps == 0)

    @outlined
    def _start_arm(self, arm: int, is_new: bool) -> None:
        random.seed(self.arm_stream, self.key, self.born, 0)
        self.born += 1
        self.at(arm).start(self.arm_stream, is_new)
        self.table.refresh(arm)

    @inlined
    def _assign_posteriors(self, other: Any) -> None:
        self.key, self.born = other.key, other.born
        self.first_reward, self.total, self.weight = other.first_reward, other.total, other.weight
        self.table.assign(other.table)

    def make_room_for_arm(self) -> None:
        if self.table.room() == (count := self.table.count):
            room = count + count // 2 + 1
            check.require_memory(room * arm_bytes(self.table.blank), f"{count + 1} arms")
            self.table = self.table.with_room(room)

    @compiled
    def append_arm(self, count: int) -> None:
        """Add an arm to `count` others. If there are more already, it has been done."""
        if self.count() == count:
            overwrite(self.at(count), self.table.blank)
            self.at(count).fit.clock = self.steps
            self.refitter.adopt(self.at(count).fit, self.at(0).fit)
            self._start_arm(count, True)
            self.table.count = self.refitter.count = count + 1  # last, as a user's hook may raise

    @compiled
    def remove_arm(self, count: int, arm: int) -> None:
        """Remove one of `count` arms. If there are fewer already, it has been done."""
        if self.count() == count:
            self.table.remove(arm)
            self.refitter.count = count - 1
            self.refitter.compact(self.at(0).fit, arm)

    # Learning.

    @inlined
    def _before_rows(self, arm: int, steps: int, reward: float, weight: float) -> float:
        if self.has_baselines and self.weight == 0.0 and weight > 0.0:
            self.first_reward = reward
        discount = self.at(0).fit.forgetting ** float(steps) if self.at(0).forgetter else 1.0
        self.total = discount * self.total + weight * (reward - self.first_reward)
        # Once positive it must stay so, or the origin would move under the fits.
        self.weight = max(discount * self.weight + weight, min(self.weight, 1e-300))
        for other in range(self.count()) if arm < 0 else range(arm, arm + 1):
            self.at(other).fit.centre_on(self.centre())
        return self.first_reward

    @inlined
    def _after_row(self, arm: int) -> None:
        """An idle arm catches up with forgetting at the cost of d rows, so one does in every d steps, in turn."""
        self.table.refresh(arm)
        if self.refitter.changed != NOTHING:
            self.table.refresh(self.refitter.changed)
        dim = self.at(arm).fit.dim
        if self.at(arm).forgetter and self.steps % dim == 0:
            idle = self.steps // dim % self.count()
            self.at(idle).forget(self.steps)
            self.table.refresh(idle)

    @inlined
    def _after_correction(self, arm: int, change: float) -> None:
        self.total += change
        self.table.refresh(arm)

    @inlined
    def _refresh(self, arm: int) -> None:
        self.table.refresh(arm)

    # Choosing.

    @compiled
    def assess(self, x: Array, start: int, stop: int) -> None:
        """Some arms' means, and the spreads and skews by which `score` turns a draw into their score."""
        table, scale, fit = self.table, self.scale, self.at(0).fit
        squares, mass, _ = table.pooled()
        if scale.kind == AUTO and mass > 0.0 and (squares > 0.0 or fit.link != IDENTITY):
            self._assess_automatically(x, start, stop)
            return
        radius, precision = 1.0 if scale.kind == AUTO else scale.radius(fit, self.steps), fit.largest_precision()
        for arm in range(start & -4, stop, 4):
            table.find_means(x, self.centre(), arm)
        for arm in range(start, stop):
            is_own = scale.kind == CONFIDENCE
            table.spreads[arm] = scale.confidence_width(precision, table.informations[arm]) if is_own else radius
            table.skews[arm] = 0.0

    @inlined
    def _assess_automatically(self, x: Array, start: int, stop: int) -> None:
        """The rule at the top of this file."""
        table, scale, fit, seen = self.table, self.scale, self.at(0).fit, self.refitter.columns
        (squares, mass, weight), count = table.pooled(), self.count()
        maturity = mass / (mass + scale.mature_rows * count * fit.dim)
        base, slope = scale.arm_spread * math.sqrt(maturity), scale.neglect * (1.0 - maturity)
        log_fair_mass, borrowed = math.log(mass / count + 1.0), scale.borrowed_rows * squares / mass
        self.unit = scale.multiplier**2 * weight / mass
        mean = self.first_reward + self.total / max(self.weight, 1e-300)
        skew = scale.skew * seen.two_valuedness(mean, squares / weight) if fit.link == IDENTITY else 0.0
        centre = self.centre()
        highest = seen.highest - self.first_reward - centre
        multiplier, rows, zero = scale.multiplier, scale.borrowed_rows, simd.splat(0.0, 4)
        for arm in range(start & -4, stop, 4):
            neglect = simd.multiply_add(-1.0, simd.load(zero, table.log_masses, arm), log_fair_mass)
            share = simd.multiply_add(slope, simd.maximum(neglect, zero), base)
            masses, variance = simd.load(zero, table.masses, arm), simd.add(zero, 1.0)
            if fit.link == IDENTITY:
                variance = simd.add(
                    simd.load(zero, table.variances, arm), simd.divide(borrowed, simd.add(masses, rows))
                )
            headroom = simd.multiply_add(-1.0, table.find_means(x, centre, arm), highest)
            simd.store(table.spreads, arm, simd.multiply(simd.multiply(multiplier, share), simd.sqrt(variance)))
            simd.store(table.skews, arm, simd.multiply(simd.multiply(skew, share), headroom))

    @inlined
    def score(self, arm: int, bonuses: Any) -> Any:
        """Of one arm, under each lane of `bonuses`."""
        table = self.table
        mean, spread, skew = simd.item(table.means, arm), simd.item(table.spreads, arm), simd.item(table.skews, arm)
        return _score(mean, spread, skew, self.unit, bonuses)

    @inlined
    def _begin_round(self) -> int:
        key = self.begin_choice()
        if not self.was_uniform:
            self.luck = random.uniform(self.stream)
        return key

    @compiled
    def _score_arms(self, x: Array, start: int, stop: int) -> None:
        """This round's `scores` of some arms. It spoils those of the others in their groups of four."""
        table, scores, count, number, sign = self.table, self.table.scores, len(self.table.members), 0, 1.0
        if self.was_uniform:
            for arm in range(start, stop):
                scores[arm] = 0.0
            return
        self.assess(x, start, stop)
        if count:
            number = int(self.luck * (table.blank.exploration.signs * count))
            sign, number = 1.0 - 2.0 * (number >= count), number - count * (number >= count)
            table.refresh_member(number)
        else:
            for arm in range(start, stop):
                posterior = self.at(arm)
                scores[arm] = posterior.exploration._arm_bonus(posterior.fit, x, self.luck, self.stream, self.deviation)
        zero = simd.splat(0.0, 4)
        for arm in range(start & -4, stop, 4):
            bonuses = simd.load(zero, scores, arm)
            if count:
                intercepts = simd.load(zero, table.member_intercepts, (number, arm))
                bonuses = simd.multiply(sign, simd.add(next_four_dots(table.members[number], arm, x), intercepts))
            means, spreads = simd.load(zero, table.means, arm), simd.load(zero, table.spreads, arm)
            simd.store(scores, arm, _score(means, spreads, simd.load(zero, table.skews, arm), self.unit, bonuses))

    @inlined
    def begin(self, extras: Any) -> None:
        for context in extras[0]:
            for value in context:
                if not abs(value) <= LIMIT:
                    raise ValueError("context must be finite and at most 1e+100 in magnitude")
        self._borrow_extras(extras)

    @inlined
    def ask(self, chooser: Any, number: int) -> None:
        chooser.present(self, number)

    @inlined
    def view_vectors(self, chooser: Any) -> None:
        """In a simulation, `chooser` shows a context, and takes the arm as its index."""
        chooser.index = self.choose(chooser.padded)

    @compiled
    def choose(self, x: Array) -> int:
        """The choice that a search would make if every arm is allowed."""
        key, count, scores = self._begin_round(), self.count(), self.table.scores
        self._score_arms(x, 0, count)
        best, top = -1, -math.inf
        for first in range(0, count, _LANES):
            if simd.lanes_at_least(simd.load(simd.splat(0.0, _LANES), scores, first), top):
                for arm in range(first, min(first + _LANES, count)):
                    is_tied = scores[arm] == top
                    if scores[arm] > top or (is_tied and (best < 0 or random.mix(key, arm) < random.mix(key, best))):
                        best, top = arm, scores[arm]
        if best < 0:
            raise ValueError("no arm has a score that is a number: the fit or its exploration has overflowed")
        return best

    @compiled
    def view_rows(self, search: Search, number: int) -> None:
        """The search has a row with no features for each arm."""
        self.focus(search, number)
        search.begin(self._begin_round())
        x, count, scores = self.context.values, self.count(), self.table.scores
        if len(self.scores) and not self.was_uniform:
            self.scores[number, 0] = self.first_reward + self.centre()
        # With members, scoring takes no draws, and one candidate costs about as much as a group of arms side by side.
        scores_all = not search.has_candidates() or (len(self.table.members) > 0 and search.span() * _LANES > count)
        if scores_all:
            self._score_arms(x, 0, count)
        if search.has_candidates():
            for start in range(0, search.span(), CHUNK):
                for i in range(search.gather(start, self.indices, self.places)):
                    arm = self.indices[i]
                    if not scores_all:
                        self._score_arms(x, arm, arm + 1)
                    search.offer(scores[arm], arm)
        else:
            for first in range(0, count, _LANES):
                if simd.lanes_at_least(simd.load(simd.splat(0.0, _LANES), scores, first), search.floor()):
                    for arm in range(first, min(first + _LANES, count)):
                        if search.allows(arm):
                            search.offer(scores[arm], arm)

    @inlined
    def mean_reward(self, arm: int, x: Array) -> float:
        fit, centre = self.at(arm).fit, self.centre()
        score = fit.score(x) - (centre * dot(x, fit.baseline_theta()) if centre != 0.0 else 0.0)
        return mean_and_slope(fit.link, self.first_reward + (centre + score))[0]

    @outlined
    def evaluate(self, contexts: Array, widths: bool, out: Array) -> None:
        """Each arm's mean reward, or width, for each context."""
        row = self.row
        for i in range(len(contexts)):
            copy_row(row, contexts, i)
            for arm in range(self.count()):
                out[i, arm] = math.sqrt(self.at(arm).fit.variance(row)) if widths else self.mean_reward(arm, row)


class ArmVoteCounter(VoteCounter):
    scores: Array  # for each sign, as the automatic scale treats the two differently

    @inlined
    def _scores(self, place: int, sign: int) -> Any:
        return simd.load(simd.splat(0.0, PANEL), self.scores, (sign, place, 0))

    @inlined
    def open(self, state: ArmState, search: Search) -> int:
        if not search.has_candidates():
            state.assess(state.context.values, 0, state.count())
        return len(state.table.members) if self.spare.exploration._is_random() else 1

    @compiled
    def tabulate(self, state: ArmState, search: Search, count: int, voters: int, is_repeat: bool) -> None:
        table, x, spare, first = state.table, state.context.values, self.spare, self.panel_number * PANEL
        for i in range(count if search.has_candidates() and not is_repeat else 0):
            state.assess(x, self.indices[i], self.indices[i] + 1)
        for lane in range(voters if len(table.members) else 0):
            table.refresh_member(first + lane)
            for i in range(count):
                arm = self.indices[i]
                bonus = row_dot(table.members[first + lane], arm, x)
                self.bonuses[i, lane] = bonus + table.member_intercepts[first + lane, arm]
        if not len(table.members):
            for i in range(count):
                overwrite(spare, table.at(self.indices[i]))
                random.seed(self.stream, self.key, self.panel_number, self.indices[i])
                for lane in range(voters):
                    luck = (random.mix(self.key, first + lane) & (2**53 - 1)) * 2.0**-53
                    self.bonuses[i, lane] = spare.exploration._arm_bonus(
                        spare.fit, x, luck, self.stream, state.deviation
                    )
        for sign in range(self.signs):
            for i in range(count):
                bonuses = simd.multiply(1.0 - 2.0 * sign, simd.load(simd.splat(0.0, PANEL), self.bonuses, (i, 0)))
                simd.store(self.scores, (sign, i, 0), state.score(self.indices[i], bonuses))
