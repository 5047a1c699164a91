"""Polytopes, maximised by linear programming."""

from typing import Any

import numpy as np

from fastens._runtime import Array, check
from fastens.actions._oracle import OracleActions

_INFEASIBLE = 2


class Polytope(OracleActions):
    """The actions with A x ≤ b, a set that must be bounded and not empty. Each step calls SciPy's HiGHS."""

    def __init__(self, A: Any, b: Any) -> None:
        normals = check.floats(A, "A", (None, None))
        if 0 in normals.shape:
            raise ValueError(f"A must have at least one row and one column, not shape {normals.shape}")
        # HiGHS has absolute tolerances, so it gets rows and offsets of unit size.
        sizes = np.abs(normals).max(axis=1)
        sizes[sizes == 0] = 1.0
        with np.errstate(over="ignore"):
            offsets = check.floats(b, "b", (len(normals),)) / sizes
        check.require_finite(offsets, "b, relative to the rows of A,")
        self._normals, self._offsets = normals / sizes[:, None], offsets
        self._unit = float(np.median(np.abs(offsets[offsets != 0]))) if offsets.any() else 1.0
        super().__init__(self._vertex, normals.shape[1])
        if self._program(np.zeros(self.dim)).status == _INFEASIBLE:
            raise ValueError("the polytope is empty: no x satisfies A x ≤ b")
        # These d + 1 directions span the space positively, so an unbounded set is unbounded along one.
        for direction in [*np.eye(self.dim), -np.ones(self.dim)]:
            if not self._program(direction).success:
                raise ValueError(f"the polytope is unbounded: A x ≤ b does not limit x along {direction}")

    def __reduce__(self) -> Any:
        return Polytope, (self._normals, self._offsets)

    def _program(self, theta: Array) -> Any:
        from scipy.optimize import linprog

        objective = -theta / (np.abs(theta).max() or 1.0)
        return linprog(objective, self._normals, self._offsets / self._unit, bounds=(None, None), method="highs")

    def _vertex(self, theta: Array) -> Array:
        result = self._program(theta)
        if not result.success:
            raise ValueError(f"HiGHS could not maximise over the polytope: {result.message}")
        return result.x * self._unit
