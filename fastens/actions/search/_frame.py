"""The coordinates in which a catalogue is rounded to codes, and a query to weights.

docs/accuracy.md proves the bound that rests on them.
"""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, State, inlined, outlined
from fastens.actions.search._scan import Matrix
from fastens.kernels import codes, simd

FARTHEST = 2.0**40
"""A row with a coordinate this large is too far out to be rounded."""

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which the lowest bits then hold
_SAMPLE = 31
_OUTLYING = 8.0  # times the deviation that nine sampled rows in ten stay within
_LEAST_SPREAD = 1e-140
_CONSTANT = 1e300  # the inverse spread of a constant column, so that a later row that differs in it is a misfit
_UNSEEN = 1e-270  # its rounding slack covers a difference that is too small even for that


@inlined
def round_off(exact: Any, offset: float) -> Any:
    """The nearest integers, what they leave out, and a word whose bytes are the integers plus `offset`."""
    shifted = simd.add(exact, _ROUNDER + offset)
    rounded = simd.add(shifted, -_ROUNDER - offset)
    return rounded, simd.multiply_add(-1.0, rounded, exact), codes.to_word(shifted)


@inlined
def rounding_share(dim: int) -> float:
    """Ample for the rounding of a few float64 products of this length, as a share of their terms' magnitudes."""
    return (dim + 16) * 2.0**-50


class Frame(State):
    """z = (x − centre) / spread. Any frame gives exact results; one that standardises the columns, quick ones."""

    centre: Array
    spread: Array
    inverse_spread: Array

    def __init__(self, features: Array, indices: Array) -> None:
        count, dim = len(indices), features.shape[1]
        centre, reach = np.zeros((2, simd.padded(dim)))
        if count:  # a few wild rows must not move the frame, so deviations from a sample's median are clipped
            sample = features[indices[np.arange(_SAMPLE) * count // _SAMPLE]].astype(np.float64)
            centre[:dim] = np.sort(sample, axis=0)[_SAMPLE // 2]
            reach[:dim] = _OUTLYING * np.sort(np.abs(sample - centre[:dim]), axis=0)[9 * _SAMPLE // 10]
            reach[reach == 0] = np.inf
        super().__init__(centre=centre, spread=reach, inverse_spread=reach)

    @outlined
    def fit(self, rows: Matrix, indices: Array, work: Array) -> None:
        """Move to the mean and standard deviation, with deviations clipped at the present spread. `work` is zeros."""
        row, sums, squares, zero = work[0], work[1], work[2], simd.splat(0.0, 4)
        for place in range(indices.size):
            rows.read(indices[place], row)
            for j in range(0, row.size, 4):
                part = simd.multiply_add(-1.0, simd.load(zero, self.centre, j), simd.load(zero, row, j))
                reach = simd.load(zero, self.spread, j)
                part = simd.minimum(simd.maximum(part, simd.multiply(reach, -1.0)), reach)
                simd.store(sums, j, simd.add(part, simd.load(zero, sums, j)))
                simd.store(squares, j, simd.multiply_add(part, part, simd.load(zero, squares, j)))
        for j in range(row.size):
            is_sparse = self.spread[j] == math.inf  # most rows have one value, which then has no rounding error
            mean = 0.0 if is_sparse else sums[j] / indices.size
            spread = math.sqrt(squares[j] / indices.size - mean * mean)
            varies = _LEAST_SPREAD < spread < math.inf
            self.centre[j] += mean
            self.spread[j], self.inverse_spread[j] = (spread, 1.0 / spread) if varies else (0.0, _CONSTANT)

    @inlined
    def transform(self, row: Array) -> float:
        """Returns the largest magnitude of the result."""
        top = zero = simd.splat(0.0, 4)
        for j in range(0, row.size, 4):
            shifted = simd.multiply_add(-1.0, simd.load(zero, self.centre, j), simd.load(zero, row, j))
            part = simd.multiply(shifted, simd.load(zero, self.inverse_spread, j))
            simd.store(row, j, part)
            top = simd.maximum(simd.absolute(part), top)
        return simd.largest(top)


class Probe(State):
    """A query in a frame: a row's score is base + ⟨z, direction⟩, to within `slack` and a share of its own size."""

    base: float
    slack: float
    direction: Array
    length: float  # of `direction`; a level is ⟨z, direction⟩ / length
    factor: float
    weights: Array  # factor · direction, rounded; four to a word
    total: float  # of the weights
    rounding: float  # the norm of what they leave out

    def __init__(self, dim: int) -> None:
        numbers = dict.fromkeys(("base", "slack", "length", "factor", "total", "rounding"), 0.0)
        weights = np.zeros(simd.padded(dim, 8) // 4, np.int32)
        super().__init__(**numbers, direction=np.zeros(simd.padded(dim)), weights=weights)

    @outlined
    def aim(self, query: Array, frame: Frame) -> bool:
        """False if the query is zero, or so near overflow or underflow that the bound may not hold."""
        direction, weights = self.direction, self.weights
        reach = squares = tops = bases = zero = simd.splat(0.0, 4)
        for j in range(0, query.size, 4):
            part, centre = simd.load(zero, query, j), simd.load(zero, frame.centre, j)
            scaled = simd.multiply(part, simd.load(zero, frame.spread, j))
            simd.store(direction, j, scaled)
            squares, tops = simd.multiply_add(scaled, scaled, squares), simd.maximum(simd.absolute(scaled), tops)
            bases = simd.multiply_add(part, centre, bases)
            reach = simd.multiply_add(simd.absolute(part), simd.add(simd.absolute(centre), _UNSEEN), reach)
        top, sums = simd.largest(tops), simd.totals(squares, bases, reach, zero)
        if not (1e-140 < top < 1e140 and simd.lane(sums, 2) < 1e140):
            return False
        length, limit = math.sqrt(simd.lane(sums, 0)), codes.largest_norm(query.size)
        factor = codes.largest_weight() / top
        self.factor = factor = min(factor, limit / length) if limit < math.inf else factor
        errors = total = zero
        for j in range(0, query.size, 4):
            rounded, error, weights[j >> 2] = round_off(simd.multiply(factor, simd.load(zero, direction, j)), 0.0)
            errors, total = simd.multiply_add(error, error, errors), simd.add(rounded, total)
        self.length, self.base = length, simd.lane(sums, 1)
        self.slack = rounding_share(query.size) * simd.lane(sums, 2)
        self.total, self.rounding = simd.total(total), math.sqrt(simd.total(errors))
        return True

    @inlined
    def least_sum(self, score: float) -> float:
        """A row that reaches `score` has factor · ⟨z, direction⟩ at least this."""
        return self.factor * (score - self.base - self.slack)

    @inlined
    def least_level(self, score: float) -> float:
        """A row that reaches `score` has at least this level."""
        return (score - self.base - self.slack) / self.length
