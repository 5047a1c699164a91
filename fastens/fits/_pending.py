"""Sherman–Morrison for a V⁻¹ that outgrows the first-level cache, where memory traffic is the cost of a step."""

from typing import ClassVar

import numpy as np

from fastens._runtime import Array, State, inlined, outlined, require
from fastens.kernels import simd
from fastens.kernels.outer import add_to_columns
from fastens.kernels.products import copy
from fastens.kernels.rank_one import DIAGONAL_BLOCK, apply_updates, multiply_lower

PENDING_FROM_DIM = 64
_CAPACITY = 8


class Pending(State):
    """V⁻¹ = matrix − Σ wwᵀ over the first `count` of `rows`. So a step only reads the matrix, and only half of it.

    Above its diagonal blocks the matrix is stale until it is mirrored.
    """

    saved: ClassVar = {"rows": ("count", "dim"), "count": ()}

    dim: int
    rows: Array
    count: int
    overlaps: Array
    negated: Array

    def __init__(self, dim: int, *, used: bool) -> None:
        capacity = _CAPACITY if used else 0
        rows, negated = np.zeros((capacity, simd.padded(dim))), np.zeros((capacity, 4))
        super().__init__(count=0, dim=dim, rows=rows, overlaps=np.zeros(capacity), negated=negated)

    def check(self) -> None:
        require(np.logical_and(self.count >= 0, self.count <= self.rows.shape[-2]), "the count of pending rows")

    @outlined
    def multiply(self, matrix: Array, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        multiply_lower(matrix, vector, out)
        apply_updates(self.rows, self.count, vector, out, self.overlaps)

    @inlined
    def make_room(self, matrix: Array) -> None:
        if self.count == _CAPACITY:
            self._subtract_from(matrix)

    @inlined
    def append(self, w: Array) -> None:
        copy(self.rows[self.count], w)
        self.count += 1

    @outlined
    def settle(self, matrix: Array) -> None:
        """Make the whole of `matrix` V⁻¹."""
        if self.count:
            self._subtract_from(matrix)
            self.mirror(matrix)

    @outlined
    def mirror(self, matrix: Array) -> None:
        for i in range(len(matrix)):
            for j in range(i & -DIAGONAL_BLOCK):
                matrix[j, i] = matrix[i, j]

    @outlined
    def _subtract_from(self, matrix: Array) -> None:
        rows, negated = self.rows[: self.count], self.negated
        for i in range(0, len(matrix), 4):
            for k in range(len(rows)):
                simd.store(negated, (k, 0), simd.multiply(-1.0, simd.load(simd.splat(0.0, 4), rows, (k, i))))
            add_to_columns(matrix[i : i + 4], negated, rows, min((i & -DIAGONAL_BLOCK) + DIAGONAL_BLOCK, len(matrix)))
        self.count = 0
