"""Learning from many rows at once."""

from typing import Any

import numpy as np

from fastens._runtime import Array, State, compiled
from fastens.kernels.products import add_products, copy_row, dot, rescale
from fastens.kernels.rank_one import apply_updates, product_to_update
from fastens.kernels.simd import padded

_BLOCK = 16
_BLOCKS_FROM_DIM = 24  # a smaller matrix is updated as quickly row by row


class Batch(State):
    """Scratch with which the Sherman–Morrison updates of 16 rows become two matrix products."""

    rows: Array
    transposed: Array
    gains: Array
    negated: Array
    overlaps: Array
    variances: Array

    def __init__(self, dim: int) -> None:
        block, zeros = np.zeros((_BLOCK, padded(dim))), np.zeros(_BLOCK)
        super().__init__(rows=block, transposed=block.T, gains=block, negated=block, overlaps=zeros, variances=zeros)

    @compiled
    def teach(self, model: Any, features: Array, rewards: Array, root_weights: Array) -> None:
        ridge, rows = model.ridge, self.rows
        for start in range(0, len(features), _BLOCK):
            count, squares = min(_BLOCK, len(features) - start), 0.0
            for i in range(count):
                copy_row(rows[i], features, start + i)
                rescale(rows[i], root_weights[start + i], rows[i])
                squares += dot(rows[i], rows[i])
            together = count == _BLOCK and ridge.dim >= _BLOCKS_FROM_DIM and ridge.forgetting == 1.0
            together = together and not ridge.factored and ridge.inverse_is_safe(squares)
            if together:
                ridge.pending.settle(ridge.matrix)
                self._update_inverse(ridge.matrix)
                ridge.trace += squares
            for i in range(count):
                root_weight = root_weights[start + i]
                reward = root_weight * rewards[start + i]
                if together:
                    rescale(ridge.gain, 1.0, self.gains[i])
                    ridge.finish_inverse_update(rows[i], reward, root_weight, self.variances[i])
                    model.absorb(rows[i], False)
                    ridge.steps += 1
                else:
                    model.observe(rows[i], reward, root_weight)

    @compiled
    def _update_inverse(self, inverse: Array) -> None:
        rows, gains, transposed = self.rows, self.gains, self.transposed
        for i in range(_BLOCK):
            for j in range(len(inverse)):
                transposed[j, i], gains[i, j] = rows[i, j], 0.0
        add_products(gains, transposed, inverse)
        for i in range(_BLOCK):
            apply_updates(gains, i, rows[i], gains[i], self.overlaps)
            self.variances[i] = product_to_update(rows[i], gains[i])
            rescale(self.negated[i], -1.0, gains[i])
        add_products(inverse, self.negated, gains)
