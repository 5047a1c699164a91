"""A posterior for each arm, with what a round reads from them laid side by side."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, aligned_zeros, compiled, inlined, memory, overwrite, shared, sibling, stack
from fastens.kernels import random, simd
from fastens.kernels.products import copy, dot, next_four_dots
from fastens.policies._posterior import Posterior

_GROUP = 64  # arms that share one note of their last change


def arm_bytes(posterior: Posterior) -> int:
    return memory(posterior).nbytes + (posterior.exploration.members + 2) * (posterior.fit.theta.nbytes + 8)


@inlined
def _keyed_normal(key: int, number: int) -> float:
    """Nearly Gaussian: the sum of four uniform numbers of 16 bits, with mean 0 and variance 1."""
    word = random.mix(key, number)
    total = (word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48 & 0xFFFF)
    return (total - 2 * 0xFFFF) * (math.sqrt(3.0) / 0x10000)


class ArmTable(State):
    """All but `posteriors` follows from them. A round reads four arms at a time, so the tables are padded."""

    saved: ClassVar = {"posteriors": ("", "count")}

    posteriors: Any  # a stack, which compiled code sees as its first row
    blank: Posterior
    stride: int
    count: int
    thetas: Array
    baselines: Array
    intercepts: Array
    variances: Array  # of each arm's errors
    masses: Array
    log_masses: Array
    informations: Array
    tree: Array  # node n sums the squares, masses and weights of nodes 2n and 2n + 1; the arms are its leaves
    members: Array  # the deviation of each member and arm, brought up to date when the member is read
    member_intercepts: Array
    clock: int
    changed_at: Array
    group_changed_at: Array
    read_at: Array
    means: Array  # this and the rest are for one context
    spreads: Array
    skews: Array
    scores: Array

    def __init__(self, blank: Posterior, count: int, room: int) -> None:
        size, members, padded = blank.fit.theta.size, blank.exploration.members, simd.padded(room)
        columns = (
            "intercepts",
            "variances",
            "masses",
            "log_masses",
            "informations",
            "means",
            "spreads",
            "skews",
            "scores",
        )
        tables = {
            **{name: aligned_zeros((simd.padded(room, 8),)) for name in columns},
            "thetas": aligned_zeros((padded, size)),
            "baselines": aligned_zeros((padded, size * blank.fit.has_baseline)),
            "tree": np.zeros((2 << (room - 1).bit_length(), 4)),
            "members": aligned_zeros((members, padded, size)),
            "member_intercepts": np.zeros((members, padded)),
            "changed_at": np.zeros(room, np.int64),
            "group_changed_at": np.zeros(-(-room // _GROUP), np.int64),
            "read_at": np.zeros(members, np.int64),
        }
        super().__init__(
            **{"posteriors": shared(stack(blank, room)), "blank": shared(blank)},
            **{"stride": memory(blank).nbytes, "count": count, "clock": 0},
            **{name: shared(table) for name, table in tables.items()},
        )

    def room(self) -> int:
        return len(self.changed_at)

    def with_room(self, room: int) -> "ArmTable":
        twin = ArmTable(self.blank, self.count, room)
        twin.assign(self)
        return twin

    @inlined
    def at(self, arm: int) -> Any:
        return sibling(self.posteriors, arm * self.stride)

    @compiled
    def assign(self, other: Any) -> None:
        """Become equal to another table of as many arms."""
        for arm in range(self.count):
            overwrite(self.at(arm), other.at(arm))
            self.refresh(arm)

    @compiled
    def remove(self, arm: int) -> None:
        self.count -= 1
        for later in range(arm, self.count):
            overwrite(self.at(later), self.at(later + 1))
            self.refresh(later)
        self._set_leaf(self.count, simd.splat(0.0, 4))

    @compiled
    def refresh(self, arm: int) -> None:
        """Note that an arm's posterior has changed."""
        fit = self.at(arm).fit
        copy(self.thetas[arm], fit.theta)
        copy(self.baselines[arm], fit.baseline_theta())
        self.intercepts[arm], self.informations[arm] = fit.intercept(), fit.information()
        squares = max(fit.residual_squares(), 0.0)
        self.variances[arm], self.masses[arm] = squares / max(fit.mass, 1.0), fit.mass
        self.log_masses[arm] = math.log(fit.mass + 1.0)
        self._set_leaf(arm, simd.pack(squares, fit.mass, fit.weight, 0.0))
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
    def pooled(self) -> tuple[float, float, float]:
        """The squared errors, the effective number of rows and their weight, over all arms."""
        return self.tree[1, 0], self.tree[1, 1], self.tree[1, 2]

    @inlined
    def find_means(self, x: Array, centre: float, arm: int) -> Any:
        """Store and return the scores of four arms, if `centre` were taken from every reward."""
        means = next_four_dots(self.thetas, arm, x)
        means = simd.add(means, simd.load(means, self.intercepts, arm))
        if centre != 0.0:
            means = simd.multiply_add(-centre, next_four_dots(self.baselines, arm, x), means)
        simd.store(self.means, arm, means)
        return means

    @compiled
    def refresh_member(self, number: int) -> None:
        """A member's deviation at an arm's mean row is drawn from a key, which changes whenever that arm learns."""
        table, read_at = self.members[number], self.read_at[number]
        for first in range(0, self.count if read_at < self.clock else 0, _GROUP):
            if self.group_changed_at[first // _GROUP] > read_at:
                for arm in range(first, min(first + _GROUP, self.count)):
                    if self.changed_at[arm] > read_at:
                        posterior, fit = self.at(arm), self.at(arm).fit
                        posterior.exploration.member(fit, number, table[arm])
                        noise = _keyed_normal(random.mix(posterior.stream[0], fit.steps), number)
                        noise *= posterior.exploration._member_sd() * math.sqrt(fit.intercept_variance())
                        self.member_intercepts[number, arm] = noise - dot(fit.mean_row(), table[arm])
        self.read_at[number] = self.clock
