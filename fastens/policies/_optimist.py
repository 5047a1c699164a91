"""Scores that add a multiple of the width, and their maximum over a catalogue or a ball."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, aligned_zeros, allocating, compiled, inlined, outlined, shared
from fastens.actions import FiniteActions, Search
from fastens.features import Context
from fastens.fits import Fit
from fastens.kernels import simd
from fastens.kernels.forms import PANEL, put_column
from fastens.kernels.products import combine, copy, dot
from fastens.policies._learner import Learner
from fastens.policies._scorer import Bench, Scorer, ScoringPlayer

_MEAN, _NORM, _WIDTH = range(3)
_MARGIN = 1e-6  # far above the rounding errors of a width
_ROUNDING = 1e-12  # likewise of a mean, as a share of ‖x‖ ‖θ̂‖
_UNKNOWN = 1e150
_SURVIVOR_COST = 6  # in rows of a scan
_MOST_GROWTH = 1.25  # of widths under forgetting, between two scans


class Optimist(Scorer):
    """Acts on ⟨x, θ̂⟩ + scale · `boldness` · ‖x‖ in the norm of V⁻¹, at the speed of LinUCB and on a `Ball` too.

    `boldness` is 1 until `prepare` sets it. On a `Ball`, one below 0 counts as 0.

    Parameters
    ----------
    **fields
        As for `Exploration`.

    Examples
    --------
    >>> from fastens.extend import Optimist, compiled
    >>> class Moody(Optimist):
    ...     @compiled
    ...     def prepare(self, fit, luck, stream):
    ...         self.boldness = 2 * luck
    """

    boldness: float

    def __init__(self, **fields: Any) -> None:
        if type(self).bonus is not Optimist.bonus:  # the search would ignore it
            raise TypeError(f"{type(self).__name__} defines bonus, so it must derive from Scorer and not from Optimist")
        super().__init__(boldness=1.0, **fields)

    @inlined
    def bonus(self, fit: Fit, x: Array) -> float:
        return self.boldness * math.sqrt(fit.variance(x))

    @inlined
    def _judge(self, fit: Fit, bench: Bench) -> None:
        for seat in range(bench.count):
            put_column(bench.panel, seat, bench.rows[seat])
        fit.solver.variances_of(bench.panel, bench.widths)
        widths = simd.sqrt(simd.load(simd.splat(0.0, PANEL), bench.widths, 0))
        simd.store(bench.widths, 0, widths)
        simd.store(bench.bonuses, 0, simd.multiply(self.boldness, widths))


class OptimistPlayer(ScoringPlayer):
    """For one catalogue it keeps each action's mean at the last scan, its norm, and a width that it once had.

    Widths only shrink, but for forgetting, and a mean moves by at most the norm times the move of θ̂. Only actions
    whose bound reaches the best score are scored, so the bounds never change a choice.
    """

    bounds: Array
    token: int  # of the catalogue that `bounds` is for
    scanned_theta: Array
    scanned_at: int
    spent: int  # on survivors since the last scan

    def __init__(self, learner: Learner, *parts: Any) -> None:
        numbers = dict.fromkeys(("token", "scanned_at", "spent"), 0)
        super().__init__(learner, *parts, bounds=shared(np.zeros((3, 0))), **numbers, scanned_theta=learner.fit.theta)

    def copy(self) -> "OptimistPlayer":
        twin = super().copy()
        twin.bounds, twin.token = np.zeros((3, 0)), 0
        return twin

    def make_room(self, actions: Any) -> None:
        if isinstance(actions, FiniteActions) and (count := len(actions)) > self.bounds.shape[1]:
            self.token = 0
            self.bounds = aligned_zeros((3, simd.padded(count + count // 8, PANEL)))

    @inlined
    def refresh(self) -> None:
        self.version, self.token = self.version + 1, 0

    @inlined
    def search_rows(self, search: Search, context: Context) -> None:
        if search.token == 0 or search.count() > self.bounds.shape[1] or context.length or search.has_candidates():
            self._score_all(search, context, self.radius())
        else:
            self._score_survivors(search, self.radius())

    @outlined
    def _score_survivors(self, search: Search, scale: float) -> None:
        fit, bounds, bench, count = self.learner.fit, self.bounds, self.bench, search.count()
        growth = 1.0 if fit.forgetting == 1.0 else fit.forgetting ** (0.5 * (self.scanned_at - fit.steps))
        if search.token != self.token or self.spent > count or growth > _MOST_GROWTH:
            self._scan(search, growth)
            growth = 1.0
        combine(self.parameter, -1.0, self.scanned_theta, fit.theta)
        drift = (1.0 + _MARGIN) * math.sqrt(dot(self.parameter, self.parameter))
        drift += _ROUNDING * math.sqrt(dot(fit.theta, fit.theta))
        weight = scale * self.learner.exploration.boldness
        reach, floor = max(weight, 0.0) * growth, self._last_winners_score(search, weight)
        for first in range(0, count, PANEL):
            zero = simd.splat(0.0, PANEL)
            uppers = simd.multiply_add(
                drift, simd.load(zero, bounds, (_NORM, first)), simd.load(zero, bounds, (_MEAN, first))
            )
            bits = simd.lanes_at_least(
                simd.multiply_add(reach, simd.load(zero, bounds, (_WIDTH, first)), uppers), floor
            )
            while bits:
                index, bits = first + simd.lowest_bit(bits), bits & (bits - np.uint64(1))
                if index >= count or not search.allows(index):
                    continue
                self.spent += _SURVIVOR_COST
                if search.score(index, fit.theta) + reach * bounds[_WIDTH, index] >= floor:
                    bench.seat(fit, search, self.no_context, index)
                    if bench.count == PANEL:
                        self._offer_and_note(search, scale, growth)
                        floor = max(floor, search.floor())
        self._offer_and_note(search, scale, growth)

    @inlined
    def _last_winners_score(self, search: Search, weight: float) -> float:
        """A little less than it, which is hard to beat."""
        fit, row = self.learner.fit, self.row
        if search.k() > 1 or not (0 <= search.index < search.count() and search.allows(search.index)):
            return -math.inf
        search.read(search.index, row)
        bonus = weight * math.sqrt(fit.variance(row))
        return dot(row, fit.theta) + (bonus - _MARGIN * abs(bonus))

    @compiled
    def _offer_and_note(self, search: Search, scale: float, growth: float) -> None:
        for seat in range(self._offer_bench(search, scale)):
            self.bounds[_WIDTH, self.bench.indices[seat]] = (1.0 + _MARGIN) / growth * self.bench.widths[seat]

    @outlined
    def _scan(self, search: Search, growth: float) -> None:
        fit, bounds, count = self.learner.fit, self.bounds, search.count()
        if search.token != self.token:
            for index in range(count):
                search.read(index, self.row)
                bounds[_NORM, index], bounds[_WIDTH, index] = math.sqrt(dot(self.row, self.row)), _UNKNOWN
        elif growth > 1.0:
            for index in range(count):
                bounds[_WIDTH, index] = min(min(growth, _UNKNOWN) * bounds[_WIDTH, index], _UNKNOWN)
        search.score_range(0, count, fit.theta, bounds[_MEAN])
        copy(self.scanned_theta, fit.theta)
        self.token, self.scanned_at, self.spent = search.token, fit.steps, 0

    @allocating
    def search_ball(self, key: int) -> None:
        """Set `parameter` to the longest θ in the confidence ellipsoid, whose direction is the best action."""
        fit, scale = self.learner.fit, self.radius() * max(self.learner.exploration.boldness, 0.0)
        dim = fit.dim
        inverse = np.empty((fit.theta.size, fit.theta.size))
        fit.solver.write_inverse(inverse)
        axes, vectors = np.linalg.eigh(inverse[:dim, :dim])
        centre, point = inverse[0, :dim], inverse[1, :dim]
        for k in range(dim):
            axes[k] = scale * math.sqrt(max(axes[k], 0.0))
            centre[k] = 0.0
            for j in range(dim):
                centre[k] += vectors[j, k] * fit.theta[j]
        _farthest_point(centre, axes, 1.0 if key > 0 else -1.0, point)
        for j in range(dim):
            self.parameter[j] = 0.0
            for k in range(dim):
                self.parameter[j] += vectors[j, k] * point[k]


@compiled
def _farthest_point(centre: Array, axes: Array, tie: float, out: Array) -> None:
    """The point centre + axes · u, ‖u‖ = 1, farthest from 0; `axes` ascend.

    There u_k = a_k c_k / (μ + a_max² − a_k²), and bisection finds the μ ≥ 0 that makes ‖u‖ = 1.
    """
    last, unit = len(axes) - 1, max(axes[-1], 1e-300)
    low = high = 1e-300
    for k in range(last + 1):
        high += abs(centre[k]) / unit
    for _ in range(64):
        middle, squares = math.sqrt(low) * math.sqrt(high), 0.0  # μ can be of any order of magnitude
        for k in range(last + 1):
            axis = axes[k] / unit
            out[k] = axis * (centre[k] / unit) / (middle + (1.0 - axis * axis))
            squares += out[k] * out[k]
        low, high = (middle, high) if squares > 1.0 else (low, middle)
    # The longest axis takes up the rest, which also settles the case where its c is 0.
    rest = 1.0
    for k in range(last):
        rest -= out[k] * out[k]
    out[last] = math.copysign(math.sqrt(max(rest, 0.0)), centre[last] if centre[last] != 0.0 else tie)
    for k in range(last + 1):
        out[k] = centre[k] + (axes[k] * out[k] if axes[k] > 0.0 else 0.0)
