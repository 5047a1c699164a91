"""LinUCB."""

import math
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, allocating, compiled, inlined, shared
from fastens.actions import CHUNK, Search, vote
from fastens.kernels import simd
from fastens.kernels.products import dot
from fastens.policies._agent import Agent
from fastens.policies._model import Model
from fastens.policies._policy import Policy
from fastens.policies._ridge import Ridge

_MARGIN = 1e-6  # far above the rounding errors of a variance
_UNKNOWN = 1e307


class Optimist(Model):
    """On a fixed catalogue it keeps an upper bound on each action's variance, and lowers all in O(Kd) a step.

    Only actions whose bound reaches the best score are scored exactly, so the bounds never change a choice.
    """

    saved = ()

    bounds: Array
    token: int  # the catalogue that `bounds` belongs to
    bounded_at: int
    row: Array
    overlaps: Array

    @inlined
    def variants(self) -> int:
        return 1

    @inlined
    def bonus(self, x: Array, variant: int, stream: Array) -> float:
        return math.sqrt(self.ridge.variance(x))

    @inlined
    def propose(self, chooser: Any, scale: float, stream: Array, key: int) -> None:
        chooser.ask_optimist(self, scale, key)

    @compiled
    def _offer(self, search: Search, index: int, scale: float) -> float:
        search.scan.rows.read(index, self.row)
        variance = self.ridge.variance(self.row)
        search.scan.leaders.offer(dot(self.row, self.ridge.theta) + scale * math.sqrt(variance), index)
        return variance

    @compiled
    def search_rows(self, search: Search, scale: float) -> None:
        ridge, rows, leaders = self.ridge, search.scan.rows, search.scan.leaders
        if search.token != self.token:
            for index in range(rows.count):
                if leaders.allows(index):
                    self._offer(search, index, scale)
            return
        if leaders.size == 1 and leaders.allows(search.index):
            self._offer(search, search.index, scale)  # the last winner is hard to beat
        elapsed, self.bounded_at = ridge.steps - self.bounded_at, ridge.steps
        growth = min(ridge.forgetting ** -float(elapsed), 1e300) if ridge.refreshed else 1.0
        # The last update lowered the variance of x by (1 + q)⟨x, gain⟩². Earlier ones lowered it too.
        lowered = elapsed > 0 and not ridge.factored
        drop = (1.0 - _MARGIN) * (1.0 + ridge.last_variance) if lowered else 0.0
        bounds, means, overlaps, zero = self.bounds, search.scan.scores, self.overlaps, simd.splat(0.0, 4)
        for first in range(0, rows.count, CHUNK):
            last = min(first + CHUNK, rows.count)
            rows.score(first, last, ridge.theta, means)
            if lowered:
                rows.score(first, last, ridge.gain, overlaps)
            for start in range(first, last, 4):
                overlap = simd.load(zero, overlaps, start - first)
                bound = simd.minimum(simd.multiply(growth, simd.load(zero, bounds, start)), _UNKNOWN)
                bound = simd.maximum(simd.multiply_add(simd.multiply(-drop, overlap), overlap, bound), 1e-300)
                simd.store(bounds, start, bound)
                upper = simd.add(simd.load(zero, means, start - first), simd.multiply(scale, simd.sqrt(bound)))
                if simd.lanes_at_least(upper, leaders.floor):
                    for index in range(start, min(start + 4, last)):
                        if not simd.lane(upper, index - start) < leaders.floor and leaders.allows(index):
                            bounds[index] = (1.0 + _MARGIN) * self._offer(search, index, scale)

    @allocating
    def search_ball(self, scale: float, key: int) -> None:
        """Set `parameter` to the longest θ in the confidence ellipsoid, whose direction is the best action."""
        ridge = self.ridge
        dim = ridge.dim
        inverse = np.empty((dim, dim))
        for j in range(dim):
            for i in range(dim):
                self.row[i] = i == j
            ridge.solve(self.row, self.parameter)
            for i in range(dim):
                inverse[j, i] = self.parameter[i]
        axes, vectors = np.linalg.eigh(inverse)
        centre, point = inverse[0], inverse[-1] if dim > 1 else np.empty(1)
        for k in range(dim):
            axes[k] = scale * math.sqrt(max(axes[k], 0.0))
            centre[k] = 0.0
            for j in range(dim):
                centre[k] += vectors[j, k] * ridge.theta[j]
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


class LinUCB(Policy, name="linucb"):
    """Play the action with the largest ⟨x, θ̂⟩ + scale · ‖x‖ in the norm of V⁻¹. `sample` gives θ̂.

    A step costs O(Kd + d²) on a `FiniteActions`, O(Kd²) on a new array, and O(d³) on a `Ball`.
    """

    _auto_multiplier = 2.8

    def __init__(
        self,
        dim: int,
        *,
        regularization: float = 0.2,
        scale: Any = "auto",
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
    ) -> None:
        super().__init__(
            dim, regularization=regularization, scale=scale, forgetting=forgetting, solver=solver, seed=seed
        )

    def build_model(self, ridge: Ridge) -> Optimist:
        overlaps = np.zeros(0 if ridge.tracks_gain else CHUNK)
        return Optimist(ridge, bounds=shared(np.zeros(0)), token=-1, bounded_at=0, row=ridge.work, overlaps=overlaps)

    def _require_playable(self, actions: Any) -> None:
        super()._require_playable(actions)
        if not getattr(actions, "_widths_searchable", True):
            raise TypeError(
                f"LinUCB cannot play a {type(actions).__name__}: its score can be maximised only over a finite set "
                "or a Ball. EnsembleSampling and ThompsonSampling play any set."
            )

    def _prepare(self, agent: Agent, actions: Any) -> None:
        model = agent.model
        if getattr(actions, "_token", 0) not in (0, model.token):
            model.bounds = np.full(simd.padded(len(actions)), _UNKNOWN)
            model.token, model.bounded_at = actions._token, model.ridge.steps

    def _twin(self, agent: Any = None) -> Self:
        if agent is not None:
            agent.model.token = -1  # a copied state still points at the bounds of the original
        return super()._twin(agent)

    def _chances(self, actions: Array, mask: Array) -> Array:
        scores = self.predict(actions) + self.state.radius() * self.width(actions)
        chances = np.zeros(len(actions))
        vote(scores, mask, chances)
        return chances
