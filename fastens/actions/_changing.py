"""A new finite action set in each round."""

from typing import Any, Self

import numpy as np

from fastens._runtime import Array, State, check, compiled, shared
from fastens.actions.search._search import Search
from fastens.kernels import random

_CYCLE, _SPHERE, _SUBSETS = range(3)


class Supply(State):
    kind: int
    source: Array
    current: Array
    order: Array
    round: int

    @compiled
    def refresh(self, search: Search, stream: Array) -> None:
        current, order = self.current, self.order
        if self.kind == _CYCLE:
            search.point_at(self.source[self.round % len(self.source)])
            self.round += 1
            return
        for row in range(len(current)):
            if self.kind == _SPHERE:
                random.fill_sphere(stream, current[row], 1.0)
            else:
                index = random.shuffle_next(stream, order, row)
                for j in range(current.shape[1]):
                    current[row, j] = self.source[0, index, j]
        search.point_at(current)


class ChangingActions:
    """For `LinearBandit`: round t offers the K actions `sets[t mod n]` of an (n, K, d) array."""

    _names: check.Names = None

    def __init__(self, sets: Any) -> None:
        source = check.floats(sets, "sets", (None, None, None))
        if 0 in source.shape:
            raise ValueError(f"sets must not be empty, but has shape {source.shape}")
        self._kind, self._source, self._count = _CYCLE, source.copy(), 0
        self._magnitude = max(1.0, check.require_finite(source, "sets"))
        self.dim: int = source.shape[2]

    @classmethod
    def sphere(cls, dim: int, count: int) -> Self:
        """Each round offers `count` new actions, uniform on the unit sphere."""
        dim, count = check.integer(dim, "dim"), check.integer(count, "count")
        check.require_memory(16 * dim * count, "count × dim")
        actions = cls(np.zeros((1, 1, dim)))
        actions._kind, actions._count = _SPHERE, count
        return actions

    @classmethod
    def subsets(cls, features: Any, count: int) -> Self:
        """Each round offers `count` different rows of the (K, d) `features`, drawn uniformly."""
        actions = cls(check.floats(features, "features", (None, None))[None])
        actions._kind, actions._count = _SUBSETS, check.integer(count, "count", high=actions._source.shape[1])
        actions._names = check.column_names(features)
        return actions

    def __repr__(self) -> str:
        return f"ChangingActions(dim={self.dim})"

    def _extremes(self, theta: Array) -> tuple[float, float]:
        means = np.linalg.norm(theta) * np.array([-1, 1]) if self._kind == _SPHERE else self._source @ theta
        return means.min(), means.max()

    def _supply(self) -> Supply:
        order = np.arange(self._source.shape[1] if self._kind == _SUBSETS else 0, dtype=np.int64)
        current = np.zeros((self._count, self.dim))
        return Supply(kind=self._kind, round=0, source=shared(self._source), current=current, order=order)
