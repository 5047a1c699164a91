"""Scratch with which the Sherman–Morrison updates of 16 rows become two matrix products."""

import numpy as np

from fastens._runtime import Array, State, inlined, outlined
from fastens.fits._solver import Solver
from fastens.kernels.outer import add_products
from fastens.kernels.products import dot, rescale
from fastens.kernels.rank_one import apply_updates, product_to_update
from fastens.kernels.simd import padded

BLOCK = 16
BLOCKS_FROM_DIM = 24  # a smaller matrix is updated as quickly row by row


class Block(State):
    rows: Array
    transposed: Array
    gains: Array
    negated: Array
    overlaps: Array
    variances: Array

    def __init__(self, dim: int) -> None:
        block, zeros = np.zeros((BLOCK, padded(dim))), np.zeros(BLOCK)
        super().__init__(rows=block, transposed=block.T, gains=block, negated=block, overlaps=zeros, variances=zeros)

    @outlined
    def add_to(self, solver: Solver, mass: float) -> bool:
        """Add `rows` to V⁻¹, unless that is unsafe. Each must then be `record`ed in turn."""
        rows, gains, transposed, inverse, squares = self.rows, self.gains, self.transposed, solver.matrix, 0.0
        for i in range(BLOCK):
            squares += dot(rows[i], rows[i])
        if solver.factored or not solver.is_safe(squares, mass, 1.0):
            return False
        solver.pending.settle(inverse)
        for i in range(BLOCK):
            for j in range(len(inverse)):
                transposed[j, i], gains[i, j] = rows[i, j], 0.0
        add_products(gains, transposed, inverse)
        for i in range(BLOCK):
            apply_updates(gains, i, rows[i], gains[i], self.overlaps)
            self.variances[i] = product_to_update(rows[i], gains[i])
            rescale(self.negated[i], -1.0, gains[i])
        add_products(inverse, self.negated, gains)
        return True

    @inlined
    def record(self, number: int, solver: Solver) -> None:
        solver.record(self.variances[number], dot(self.rows[number], self.rows[number]), 1.0)
        rescale(solver.gain, solver.shrink, self.gains[number])
