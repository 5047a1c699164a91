"""A learner for each arm, with what a round reads from them laid side by side."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import (
    Array,
    State,
    aligned_zeros,
    compiled,
    inlined,
    memory,
    outlined,
    overwrite,
    require,
    shared,
    sibling,
    stack,
)
from fastens.fits import IDENTITY
from fastens.kernels import random, simd
from fastens.kernels.products import copy, score_rows
from fastens.policies._arm_scale import ArmScale
from fastens.policies._learner import Learner

LANES = 8
"""Arms are assessed in aligned groups of this many."""
_OBJECTIVE, _PRODUCTS, _BASELINE_SQUARES, _MASS, _LOG_MASS, _INFORMATION = range(6)
_GROUP = 64  # arms that share one note of their last change
_COUNTS = ("key", "born", "steps", "has_between")
_SUMS = ("origin", "total", "weight", "squares", "typical_square", "lowest", "highest")


def arm_bytes(learner: Learner) -> int:
    return memory(learner).nbytes + (learner.exploration.members + 2) * learner.fit.theta.nbytes


class Stack(State):
    """Learners fit rewards less `origin`, the first reward. Centred, they shrink towards the mean of all rewards."""

    saved: ClassVar = {"learners": ("count",)} | dict.fromkeys(_COUNTS + _SUMS, ())

    learners: Any  # a stack, which compiled code sees as its first row
    blank: Learner
    stride: int
    count: int
    centred: int
    stream: Array
    key: int
    born: int  # arms ever started, which numbers their streams
    steps: int
    origin: float
    total: float  # of weighted rewards, less the origin
    weight: float  # of all rows; under a link, each times its slope
    squares: float  # of the errors of all rows, each under the centre of its time
    typical_square: float  # Σ e⁴ / Σ e² over those errors, which is large where rewards are rare
    lowest: float  # reward
    highest: float
    has_between: int  # whether rewards have taken more than those two values
    # The rest follows from the learners.
    thetas: Array
    baselines: Array
    tallies: Array
    tree: Array  # node n sums the first four tallies of nodes 2n and 2n + 1; the arms are its leaves
    members: Array  # the deviation of each member and arm, brought up to date when the member is read
    clock: int
    changed_at: Array
    group_changed_at: Array
    read_at: Array
    means: Array  # the products of a context with `thetas`
    reaches: Array  # and with `baselines`
    scores: Array

    def __init__(self, blank: Learner, count: int, *, room: int, centred: bool) -> None:
        size, members, lanes = blank.fit.theta.size, blank.exploration.members, simd.padded(room, 2 * LANES)
        tables = {
            **{name: aligned_zeros((lanes, size)) for name in ("thetas", "baselines")},
            **{name: aligned_zeros((lanes,)) for name in ("means", "reaches", "scores")},
            "tallies": aligned_zeros((6, lanes)),
            "tree": np.zeros((2 << (room - 1).bit_length(), 4)),
            "members": aligned_zeros((members, room, size)),
            "changed_at": np.zeros(room, np.int64),
            "group_changed_at": np.zeros(-(-room // _GROUP), np.int64),
            "read_at": np.zeros(members, np.int64),
        }
        super().__init__(
            learners=shared(stack(blank, room)),
            blank=shared(blank),
            **{name: shared(table) for name, table in tables.items()},
            **{"stride": memory(blank).nbytes, "count": count, "centred": centred, "clock": 0},
            **dict.fromkeys(_COUNTS, 0),
            **dict.fromkeys(_SUMS, 0.0),
            stream=random.new_stream(),
        )

    def check(self) -> None:
        require(0 <= self.steps < 2**62 and min(self.weight, self.squares) >= 0, "steps, weight or squares")
        require(self.lowest <= self.highest and self.has_between in (0, 1), "the range of rewards")

    def with_room(self, room: int) -> "Stack":
        twin = Stack(self.blank, self.count, room=room, centred=bool(self.centred))
        twin.assign(self)
        return twin

    @inlined
    def at(self, arm: int) -> Any:
        return sibling(self.learners, arm * self.stride)

    @outlined
    def assign(self, other: Any) -> None:
        """Become equal to another stack of as many arms."""
        self.key, self.born, self.steps = other.key, other.born, other.steps
        self.origin, self.total, self.weight = other.origin, other.total, other.weight
        self.squares, self.typical_square = other.squares, other.typical_square
        self.lowest, self.highest, self.has_between = other.lowest, other.highest, other.has_between
        for arm in range(self.count):
            overwrite(self.at(arm), other.at(arm))
        self.refresh_all()

    @outlined
    def start_arm(self, arm: int) -> None:
        random.seed(self.stream, self.key, self.born, 0)
        self.born += 1
        self.at(arm).start(self.stream)
        self.refresh(arm)

    @inlined
    def append(self, count: int, scratch: Array) -> None:
        """Add an arm to `count` others. If there are more already, it has been done."""
        if self.count == count:
            learner, regularization = self.at(count), self.at(0).fit.prior.regularization
            overwrite(learner, self.blank)
            if regularization != learner.fit.prior.regularization:
                learner.move_regularization(regularization, scratch)
            self.start_arm(count)
            self.count += 1  # last, as a user's hook may raise

    @compiled
    def remove(self, count: int, arm: int) -> None:
        """Remove one of `count` arms. If there are fewer already, it has been done."""
        if self.count == count:
            self.count -= 1
            for later in range(arm, self.count):
                overwrite(self.at(later), self.at(later + 1))
                self.refresh(later)
            self._set_leaf(self.count, simd.splat(0.0, 4))

    @outlined
    def refresh_all(self) -> None:
        for arm in range(self.count):
            self.refresh(arm)

    @compiled
    def refresh(self, arm: int) -> None:
        """Note that an arm's learner has changed."""
        fit, baseline, tallies = self.at(arm).fit, self.at(arm).baseline, self.tallies
        copy(self.thetas[arm], fit.theta)
        copy(self.baselines[arm, : baseline.theta.size], baseline.theta)
        objective, mass = fit.tally.objective(), fit.tally.mass
        tallies[_OBJECTIVE, arm], tallies[_PRODUCTS, arm] = objective, baseline.products
        tallies[_BASELINE_SQUARES, arm], tallies[_MASS, arm] = baseline.squares, mass
        tallies[_LOG_MASS, arm], tallies[_INFORMATION, arm] = math.log2(mass + 1.0), fit.solver.information()
        self._set_leaf(arm, simd.pack(objective, baseline.products, baseline.squares, mass))
        self.clock += 1
        self.changed_at[arm] = self.group_changed_at[arm // _GROUP] = self.clock

    @inlined
    def _set_leaf(self, arm: int, sums: Any) -> None:
        node = len(self.tree) // 2 + arm
        simd.store(self.tree, (node, 0), sums)
        while node > 1:
            sums = simd.add(sums, simd.load(sums, self.tree, (node ^ 1, 0)))
            node >>= 1
            simd.store(self.tree, (node, 0), sums)

    @inlined
    def centre(self) -> float:
        """The mean reward, less the origin."""
        return self.total / self.weight if self.centred and self.weight > 0.0 else 0.0

    @inlined
    def pooled_mass(self) -> float:
        return self.tree[1, _MASS]

    @inlined
    def mean_weight(self) -> float:
        """Of a row. Under forgetting, `weight` stands for at most 1/(1 − γ) rows."""
        return self.weight * max(1.0 / self.pooled_mass(), 1.0 - self.blank.fit.forgetting)

    @inlined
    def pooled_squares(self) -> float:
        centre, sums = self.centre(), self.tree[1]
        return max(sums[_OBJECTIVE] - centre * (2.0 * sums[_PRODUCTS] - centre * sums[_BASELINE_SQUARES]), 0.0)

    @compiled
    def learn(self, x: Array, arm: int, reward: float, weight: float) -> None:
        learner = self.at(arm)
        forgetting = learner.fit.forgetting
        if self.centred and self.weight == 0.0 and weight > 0.0:
            self.origin = reward
        if weight > 0.0:
            self.pool_range(reward, reward, 0)
        self.steps += 1
        learner.learn(x, reward - self.origin, weight)
        if learner.fit.link != IDENTITY:
            weight = max(learner.seen.constant * learner.seen.constant, min(weight, 1e-300))
        self.pool(forgetting, weight, weight * (reward - self.origin))
        error = learner.seen.error - self.centre() * learner.seen.baseline_error
        self.pool_errors(forgetting, error * error, error * error)
        self.refresh(arm)

    @inlined
    def pool(self, discount: float, weight: float, total: float) -> None:
        self.total = discount * self.total + total
        # Once positive it must stay so, or the origin would move under the fits.
        self.weight = max(discount * self.weight + weight, min(self.weight, 1e-300))

    @inlined
    def pool_range(self, lowest: float, highest: float, has_between: int) -> None:
        """Before `pool`, for rows that have weight."""
        if self.weight == 0.0:
            self.lowest, self.highest = lowest, highest
        low, high = min(self.lowest, lowest), max(self.highest, highest)
        for reward in (self.lowest, self.highest, lowest, highest):
            has_between |= (low < reward) & (reward < high)
        self.lowest, self.highest, self.has_between = low, high, self.has_between | has_between

    @inlined
    def pool_errors(self, discount: float, squares: float, typical_square: float) -> None:
        self.squares = discount * self.squares + squares
        if squares > 0.0:
            self.typical_square += (typical_square - self.typical_square) * (squares / self.squares)

    @compiled
    def multiply(self, x: Array, start: int, stop: int) -> None:
        """Make some arms ready to `assess`. A pass for each table is quicker than one over all."""
        score_rows(self.thetas, start, stop, x, self.means[start:])
        if self.centre() != 0.0:
            score_rows(self.baselines, start, stop, x, self.reaches[start:])

    @inlined
    def assess(self, first: int, centre: float, scale: ArmScale) -> Any:
        """A group's means, less the origin and the centre, and its spreads and variances."""
        tallies, means = self.tallies, simd.load(simd.splat(0.0, LANES), self.means, first)
        if centre != 0.0:
            means = simd.multiply_add(-centre, simd.load(means, self.reaches, first), means)
        log_masses = simd.load(means, tallies, (_LOG_MASS, first))
        spreads = scale.spreads(log_masses, simd.load(means, tallies, (_INFORMATION, first)))
        if not scale.needs_variances():
            return means, spreads, spreads
        products = simd.multiply(-2.0, simd.load(means, tallies, (_PRODUCTS, first)))
        squares = simd.multiply_add(centre, simd.load(means, tallies, (_BASELINE_SQUARES, first)), products)
        squares = simd.maximum(simd.multiply_add(centre, squares, simd.load(means, tallies, (_OBJECTIVE, first))), 0.0)
        return means, spreads, scale.variances(means, squares, simd.load(means, tallies, (_MASS, first)))

    @compiled
    def refresh_member(self, number: int) -> None:
        table, read_at = self.members[number], self.read_at[number]
        for first in range(0, self.count if read_at < self.clock else 0, _GROUP):
            if self.group_changed_at[first // _GROUP] > read_at:
                for arm in range(first, min(first + _GROUP, self.count)):
                    if self.changed_at[arm] > read_at:
                        self.at(arm).exploration.member(self.at(arm).fit, number, table[arm])
        self.read_at[number] = self.clock
