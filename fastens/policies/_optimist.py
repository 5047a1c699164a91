"""Scores that add a multiple of the width, and their maximum over a catalogue or a ball."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, aligned_zeros, allocating, compiled, inlined, outlined, shared
from fastens.actions import CHUNK, FiniteActions, Search
from fastens.features import Context
from fastens.kernels import simd
from fastens.kernels.forms import PANEL, put_column
from fastens.kernels.products import combine, copy, dot
from fastens.policies._posterior import Posterior
from fastens.policies._scorer import ActionBatch, ScoringState

_MEAN, _NORM, _WIDTH = range(3)
_MARGIN = 1e-6  # far above the rounding errors of a width
_ROUNDING = 1e-12  # likewise of a mean, as a share of ‖x‖ ‖θ̂‖
_UNKNOWN = 1e150
_SURVIVOR_COST = 6  # in rows of a scan
_MOST_GROWTH = 1.25  # of widths under forgetting, between two scans


class OptimistState(ScoringState):
    """For one catalogue it keeps each action's mean at the last scan and a width that it once had, and the largest
    norm in each panel of actions.

    Widths only shrink, but for forgetting, and a mean moves by at most the norm times the move of θ̂. Only actions
    whose bound reaches the best score are scored, so the bounds never change a choice.
    """

    bounds: Array
    token: int  # of the catalogue that `bounds` is for
    scanned_theta: Array
    scanned_at: int
    means: Array  # of the rows in `indices`
    spent: int  # on survivors since the last scan

    def __init__(self, posterior: Posterior, *parts: Any) -> None:
        numbers = dict.fromkeys(("token", "scanned_at", "spent"), 0)
        arrays = {"bounds": shared(np.zeros((3, 0))), "scanned_theta": posterior.fit.theta, "means": np.zeros(CHUNK)}
        super().__init__(posterior, *parts, **arrays, **numbers)

    def _detach(self, extra_rows: int) -> None:
        super()._detach(extra_rows)
        self.bounds, self.token = np.zeros((3, 0)), 0

    def make_room(self, actions: Any) -> None:
        if isinstance(actions, FiniteActions) and (count := len(actions)) > self.bounds.shape[1]:
            self.token = 0
            self.bounds = aligned_zeros((3, simd.padded(count + count // 8, PANEL)))

    @inlined
    def _refresh(self, arm: int) -> None:
        self.token = 0

    @inlined
    def _after_row(self, arm: int) -> None:
        if (
            self.refitter.window or self.posterior.fit.mass <= 1.0
        ):  # widths grow as rows leave, or the first sets the mean
            self.token = 0

    @inlined
    def find_bonuses(self, posterior: Posterior, batch: ActionBatch) -> None:
        for place in range(batch.count):
            put_column(batch.panel, place, batch.rows[place])
        posterior.fit.variances(batch.panel, batch.widths)
        widths = simd.sqrt(simd.load(simd.splat(0.0, PANEL), batch.widths, 0))
        simd.store(batch.widths, 0, widths)
        simd.store(batch.bonuses, 0, simd.multiply(posterior.exploration._boldness(), widths))

    @inlined
    def search_rows(self, search: Search, context: Context) -> None:
        if search.token == 0 or search.count() > self.bounds.shape[1] or context.length or search.has_candidates():
            self._score_all(search, self.radius())
        else:
            self._score_survivors(search, self.radius())

    @outlined
    def _score_survivors(self, search: Search, scale: float) -> None:
        fit, bounds, count = self.posterior.fit, self.bounds, search.count()
        growth = 1.0 if fit.forgetting == 1.0 else fit.forgetting ** (0.5 * (self.scanned_at - fit.steps))
        if search.token != self.token or self.spent > count or growth > _MOST_GROWTH:
            self._scan(search, growth)
            growth = 1.0
        combine(self.parameter, -1.0, self.scanned_theta, fit.theta)
        drift = (1.0 + _MARGIN) * math.sqrt(dot(self.parameter, self.parameter))
        drift += _ROUNDING * math.sqrt(dot(fit.theta, fit.theta))
        weight = scale * self.posterior.exploration._boldness()
        reach, floor = max(weight, 0.0) * growth, self._last_winners_score(search, weight)
        zero, listed = simd.splat(0.0, PANEL), 0
        for first in range(0, count, PANEL):
            means, widths = simd.load(zero, bounds, (_MEAN, first)), simd.load(zero, bounds, (_WIDTH, first))
            moved = drift * simd.item(bounds, (_NORM, first // PANEL))
            uppers = simd.multiply_add(reach, widths, simd.add(means, moved))
            bits = simd.lanes_at_least(uppers, floor) if simd.largest(uppers) >= floor else np.uint64(0)
            while bits:
                index, bits = first + simd.lowest_bit(bits), bits & (bits - np.uint64(1))
                self.indices[listed] = index
                listed += index < count and search.allows(index)
            if listed > CHUNK - PANEL or first + PANEL >= count:
                floor, listed = self._score_listed(search, listed, scale, reach, growth, floor), 0
        self._offer_and_note(search, scale, growth)

    @outlined
    def _score_listed(
        self, search: Search, listed: int, scale: float, reach: float, growth: float, floor: float
    ) -> float:
        """Find these rows' means, and offer those that may still reach the floor. Returns the new floor."""
        fit, batch, indices, means = self.posterior.fit, self.batch, self.indices, self.means
        search.score_listed(indices, listed, fit.theta, means)
        self.spent += _SURVIVOR_COST * listed
        for i in range(listed):
            if means[i] + reach * self.bounds[_WIDTH, indices[i]] >= floor:
                batch.add(fit, search, self.context, indices[i])
                if batch.count == PANEL:
                    self._offer_and_note(search, scale, growth)
                    floor = max(floor, search.floor())
        return floor

    @inlined
    def _last_winners_score(self, search: Search, weight: float) -> float:
        """A little less than it, which is hard to beat."""
        fit, row = self.posterior.fit, self.row
        if search.k() > 1 or not (0 <= search.index < search.count() and search.allows(search.index)):
            return -math.inf
        search.read(search.index, row)
        bonus = weight * math.sqrt(fit.variance(row))
        return dot(row, fit.theta) + (bonus - _MARGIN * abs(bonus))

    @compiled
    def _offer_and_note(self, search: Search, scale: float, growth: float) -> None:
        for place in range(self._offer_batch(search, scale)):
            self.bounds[_WIDTH, self.batch.indices[place]] = (1.0 + _MARGIN) / growth * self.batch.widths[place]

    @outlined
    def _scan(self, search: Search, growth: float) -> None:
        fit, bounds, count = self.posterior.fit, self.bounds, search.count()
        if search.token != self.token:
            for index in range(count):
                search.read(index, self.row)
                norm = max(math.sqrt(dot(self.row, self.row)), bounds[_NORM, index // PANEL] if index % PANEL else 0.0)
                bounds[_NORM, index // PANEL], bounds[_WIDTH, index] = norm, _UNKNOWN
        elif growth > 1.0:
            for index in range(count):
                bounds[_WIDTH, index] = min(min(growth, _UNKNOWN) * bounds[_WIDTH, index], _UNKNOWN)
        search.score_range(0, count, fit.theta, bounds[_MEAN])
        copy(self.scanned_theta, fit.theta)
        self.token, self.scanned_at, self.spent = search.token, fit.steps, 0

    @allocating
    def search_ball(self, key: int, radius: float) -> None:
        """Set `parameter` to the direction of the best action."""
        fit, scale = self.posterior.fit, self.radius() * max(self.posterior.exploration._boldness(), 0.0)
        dim, inverse = fit.dim, np.empty((fit.theta.size, fit.theta.size))
        fit.write_inverse(inverse)
        variances, vectors = np.linalg.eigh(inverse[:dim, :dim])
        slopes, centre, point = inverse[0, :dim], inverse[1, :dim], inverse[2, :dim]
        largest = max(variances[-1], 1e-300)  # the unit of variance, as the radius is that of length
        for k in range(dim):
            variances[k], slopes[k], centre[k] = max(variances[k], 0.0) / largest, 0.0, 0.0
            for j in range(dim):
                slopes[k] += vectors[j, k] * fit.theta[j] / (scale * math.sqrt(largest))
                centre[k] += vectors[j, k] * fit.mean_row()[j] / radius
        floor = fit.intercept_variance() / largest / (radius * radius)
        if not math.isfinite(_best_direction(slopes, variances, centre, floor, 1.0 if key > 0 else -1.0, point)):
            copy(self.parameter, fit.theta)  # the widths count for nothing beside it
            return
        for j in range(dim):
            self.parameter[j] = 0.0
            for k in range(dim):
                self.parameter[j] += vectors[j, k] * point[k]


@compiled
def _best_direction(slopes: Array, variances: Array, centre: Array, floor: float, tie: float, out: Array) -> float:
    """The unit x with the largest ⟨slopes, x⟩ + √q(x), for q(x) = floor + Σ variances · (x − centre)². Returns that.

    √q is the least of (q/τ + τ)/2 over τ. For a fixed τ the problem is quadratic, and its answer's q falls as τ
    rises, so bisection finds the τ that is √q. `variances` ascend to 1.
    """
    high = 1.0 + math.sqrt(floor)
    for k in range(len(out)):
        high += abs(centre[k])
    low, best, best_width = 1e-9 * high, -math.inf, high
    for _ in range(30):
        width = math.sqrt(low * high)
        mean, variance = _best_for_width(width, slopes, variances, centre, tie, out)
        if mean + math.sqrt(floor + variance) >= best - 1e-14 * abs(best):
            best, best_width = mean + math.sqrt(floor + variance), width
        low, high = (width, high) if floor + variance > width * width else (low, width)
    _best_for_width(best_width, slopes, variances, centre, tie, out)
    if math.isfinite(best):
        _climb(slopes, variances, centre, floor, out)
    return best


@compiled
def _climb(slopes: Array, variances: Array, centre: Array, floor: float, x: Array) -> None:
    """Where q jumps past τ², no τ gives the answer. The score is convex, so turning x to its gradient only gains."""
    best = -math.inf
    for _ in range(1000):
        mean, variance, norm = 0.0, floor, 0.0
        for k in range(len(x)):
            mean, variance = mean + slopes[k] * x[k], variance + variances[k] * (x[k] - centre[k]) ** 2
        if not mean + math.sqrt(variance) > best:
            return
        best = mean + math.sqrt(variance)
        for k in range(len(x)):
            x[k] = slopes[k] + variances[k] * (x[k] - centre[k]) / math.sqrt(variance)
            norm = math.hypot(norm, x[k])
        for k in range(len(x)):
            x[k] /= norm


@compiled
def _best_for_width(
    width: float, slopes: Array, variances: Array, centre: Array, tie: float, out: Array
) -> tuple[float, float]:
    """There x_k = g_k / (μ + 1 − variance_k), and bisection finds the μ ≥ 0 that makes ‖x‖ = 1."""
    last, low, high = len(out) - 1, 1e-150, 1e-150
    for k in range(last + 1):
        high += abs(width * slopes[k] - variances[k] * centre[k])
    for _ in range(52):
        middle, squares = math.sqrt(low) * math.sqrt(high), 0.0  # μ can be of any order of magnitude
        for k in range(last + 1):
            out[k] = (width * slopes[k] - variances[k] * centre[k]) / (middle + (1.0 - variances[k]))
            squares += out[k] * out[k]
        low, high = (middle, high) if squares > 1.0 else (low, middle)
    # The widest axis takes up the rest, which also settles the case where its g is 0.
    rest, mean, variance = 1.0, 0.0, 0.0
    for k in range(last):
        rest -= out[k] * out[k]
    if abs(out[last]) < math.sqrt(max(rest, 0.0)) - 1e-6:
        out[last] = math.copysign(math.sqrt(rest), out[last] if out[last] != 0.0 else tie)
    for k in range(last + 1):
        mean, variance = mean + slopes[k] * out[k], variance + variances[k] * (out[k] - centre[k]) ** 2
    return mean, variance
