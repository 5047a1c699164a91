"""Sherman–Morrison updates that wait: for repeats of their row, and then for others to share a pass over V⁻¹."""

import math
from typing import ClassVar

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.kernels import simd
from fastens.kernels.outer import add_to_columns
from fastens.kernels.products import combine, copy, dot, rescale
from fastens.kernels.rank_one import add_square, apply_updates, lower_length, multiply_lower, multiply_symmetric

_WIDE_FROM_DIM = 56  # where V⁻¹ outgrows the first-level cache, and memory traffic becomes the cost of a step
_CAPACITY = 8


class Pending(State):
    """V⁻¹ = P − uuᵀ · W / (1 + Wq), where P = matrix − Σ wwᵀ over the first `count` of `rows`.

    The last term is that of the latest row r with the weight W, for u = Pr and q = rᵀu. A multiple of r only adds to
    W. Steps use only the lower half of a wide matrix. A narrow one is used whole, and has no `rows`.
    """

    saved: ClassVar = {
        "rows": ("deferred_rows", "count", "dim"),
        "count": ("deferred_count",),
        "direction": ("latest.direction", "deferred_dim"),
        "variance": ("latest.variance",),
        "weight": ("latest.total_weight",),
        "multiple": ("latest.multiple",),
    }

    dim: int
    deferred_dim: int  # d if updates wait, and otherwise 0
    is_wide: int
    is_stale: int  # whether the upper half is yet to be mirrored
    direction: Array  # u
    variance: float  # q
    weight: float  # W
    multiple: float  # of r, that the last row was; 0 once its update has gone into P
    rows: Array
    count: int
    overlaps: Array
    negated: Array

    def __init__(self, dim: int, *, defers: bool) -> None:
        is_wide, size = dim >= _WIDE_FROM_DIM, simd.padded(dim)
        capacity = _CAPACITY if is_wide and defers else 0
        super().__init__(
            **{"count": 0, "dim": dim, "deferred_dim": dim * defers, "is_wide": is_wide, "is_stale": 0},
            **dict.fromkeys(("variance", "weight", "multiple"), 0.0),
            direction=np.zeros(size),
            rows=np.zeros((capacity, size)),
            overlaps=np.zeros(capacity),
            negated=np.zeros((capacity, 4)),
        )

    def check(self) -> None:
        require(np.logical_and(self.count >= 0, self.count <= self.rows.shape[-2]), "the count of pending rows")
        require(np.minimum(self.variance, self.weight) >= 0, "the variance or the weight of the latest row")
        require(abs(self.multiple - 1) <= 1, "the multiple of the latest row")
        require((self.deferred_dim > 0) | ((self.weight == 0) & (self.multiple == 0)), "the latest row")

    def subtracted_from(self, matrix: Array) -> Array:
        """V⁻¹, of which a wide one is right only in its lower half. Updates wait only for a lone solver."""
        if not np.any(self.deferred_dim):
            return matrix
        rows = np.vstack([self.rows[: self.count], math.sqrt(self.coefficient()) * self.direction])
        return matrix - rows.T @ rows

    @inlined
    def coefficient(self) -> float:
        """Of uuᵀ."""
        return self.weight / (1.0 + self.weight * self.variance)

    @inlined
    def multiply(self, matrix: Array, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        self._multiply(matrix, vector, out)
        if self.weight:
            combine(out, -self.coefficient() * dot(self.direction, vector), self.direction, out)

    @inlined
    def _multiply(self, matrix: Array, vector: Array, out: Array) -> None:
        if self.is_wide:
            self._multiply_wide(matrix, vector, out)
        else:
            multiply_symmetric(matrix, vector, out)

    @outlined
    def _multiply_wide(self, matrix: Array, vector: Array, out: Array) -> None:
        multiply_lower(matrix, vector, out)
        if self.count:
            apply_updates(self.rows, self.count, vector, out, self.overlaps)

    @inlined
    def add(self, matrix: Array, row: Array, sign: float, ratio: float, gain: Array) -> float:
        """V += sign · row rowᵀ, for a row that is `ratio` times the last one, unless that is 0.

        Returns rowᵀV⁻¹row before the update, and writes sign · V⁻¹row after it to `gain`.
        """
        self.multiple *= ratio
        if self.multiple == 0.0:
            self._begin(matrix, row)
        multiple, variance = self.multiple, self.variance
        before = multiple * multiple * variance / (1.0 + self.weight * variance)
        self.weight += sign * multiple * multiple
        rescale(gain, sign * multiple / (1.0 + self.weight * variance), self.direction)
        if sign < 0.0 or not self.deferred_dim:
            self.close(matrix)
        return before

    @outlined
    def _begin(self, matrix: Array, row: Array) -> None:
        self.close(matrix)
        self._multiply(matrix, row, self.direction)
        self.variance = max(dot(row, self.direction), 0.0)  # rounding can make it negative outside the safe range
        self.multiple = 1.0

    @compiled
    def close(self, matrix: Array) -> None:
        """Take the latest row's update into P."""
        if self.weight > 0.0 and len(self.rows):
            if self.count == _CAPACITY:
                self._subtract_from(matrix)
            rescale(self.rows[self.count], math.sqrt(self.coefficient()), self.direction)
            self.count += 1
        elif self.weight:
            add_square(matrix, -self.coefficient(), self.direction, self.is_wide == 1)
            self.is_stale = self.is_wide
        self.weight = self.multiple = 0.0

    @inlined
    def clear(self) -> None:
        """Drop the updates, as the matrix has been written anew."""
        self.count = self.is_stale = 0
        self.weight = self.multiple = 0.0

    @outlined
    def settle(self, matrix: Array) -> None:
        """Make the whole of `matrix` V⁻¹."""
        self.close(matrix)
        if self.count:
            self._subtract_from(matrix)
        self.mirror(matrix)

    @outlined
    def write(self, matrix: Array, out: Array) -> None:
        """out = V⁻¹."""
        self.mirror(matrix)
        for j in range(len(out)):
            copy(out[j], matrix[j])
        for k in range(self.count):
            add_square(out, -1.0, self.rows[k], False)
        if self.weight:
            add_square(out, -self.coefficient(), self.direction, False)

    @outlined
    def mirror(self, matrix: Array) -> None:
        for i in range(len(matrix) if self.is_stale else 0):
            for j in range(lower_length(i, len(matrix)), len(matrix)):
                matrix[i, j] = matrix[j, i]
        self.is_stale = 0

    @inlined
    def rescale(self, matrix: Array, factor: float) -> None:
        """V⁻¹ *= factor. No update waits in a fit that forgets."""
        for i in range(self.dim):
            rescale(matrix[i, : lower_length(i, len(matrix)) if self.is_wide else len(matrix)], factor, matrix[i])
        self.is_stale = self.is_wide

    @outlined
    def _subtract_from(self, matrix: Array) -> None:
        rows, negated = self.rows[: self.count], self.negated
        for i in range(0, len(matrix), 4):
            for k in range(len(rows)):
                simd.store(negated, (k, 0), simd.multiply(-1.0, simd.load(simd.splat(0.0, 4), rows, (k, i))))
            add_to_columns(matrix[i : i + 4], negated, rows, lower_length(i, len(matrix)))
        self.count, self.is_stale = 0, 1
