"""A user's features, crossed with those of actions."""

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined
from fastens.kernels import simd
from fastens.kernels.products import copy
from fastens.kernels.simd import padded


def require_crossing(dim: int, context_length: int, action_length: int, name: str) -> None:
    if context_length * action_length != dim and not context_length == action_length == dim:
        raise ValueError(
            f"context has {context_length} features and {name} has {action_length}, but the policy's dim, {dim}, "
            "must be their product or equal to both"
        )


def cross_rows(dim: int, contexts: Array, rows: Array) -> Array:
    """The crossed features of each pair; a single row on either side serves all."""
    if contexts.shape[1] == rows.shape[1] == dim:
        return contexts * rows
    return (contexts[:, :, None] * rows[:, None, :]).reshape(-1, dim)


class Context(State):
    """Crosses elementwise if it has as many features as an action and the policy, and otherwise as c ⊗ x."""

    dim: int
    length: int  # 0 for no context
    action_length: int
    values: Array
    scratch: Array

    def __init__(self, dim: int) -> None:
        super().__init__(
            dim=dim, length=0, action_length=0, values=np.zeros(padded(dim)), scratch=np.zeros(padded(dim))
        )

    @compiled
    def set(self, values: Array, action_length: int) -> None:
        self.length, self.action_length = values.size, action_length
        for i in range(values.size):
            self.values[i] = values[i]

    @inlined
    def fold(self, theta: Array) -> int:
        """Turn θ into the query q with ⟨x, q⟩ = ⟨cross(x), θ⟩ for every action x. Returns its padded length."""
        if self.length == 0:
            return theta.size
        self._fold(theta)
        return simd.whole_fours(self.action_length)

    @inlined
    def cross(self, row: Array) -> None:
        """Turn an action at the start of `row` into its crossed features."""
        if self.length:
            self._cross(row)

    @outlined
    def _fold(self, theta: Array) -> None:
        count, values = self.action_length, self.values
        if self.length * count != self.dim:
            self._multiply(theta)
            return
        query, zero = self.scratch[: simd.whole_fours(count)], simd.splat(0.0, 4)
        for j in range(0, count, 4):
            total = zero
            for i in range(self.length):
                part = simd.load_first(zero, theta, i * count + j, min(count - j, 4))
                total = simd.multiply_add(values[i], part, total)
            simd.store(query, j, total)
        copy(theta[: query.size], query)

    @outlined
    def _cross(self, row: Array) -> None:
        count, values = self.action_length, self.values
        if self.length * count != self.dim:
            self._multiply(row)
            return
        for i in range(self.length - 1, -1, -1):
            for j in range(count):
                row[i * count + j] = values[i] * row[j]

    @inlined
    def _multiply(self, vector: Array) -> None:
        zero = simd.splat(0.0, 4)
        for j in range(0, vector.size, 4):
            simd.store(vector, j, simd.multiply(simd.load(zero, self.values, j), simd.load(zero, vector, j)))
