"""A catalogue's rows and a query rounded to small integers, whose products bound the scores.

Columns are standardised, x = c + w ∘ z, and each row has a scale of its own, z = g y with y in [−127, 127]^d. For a
query q, let v = w ∘ q. Then

    score(x) = ⟨c, q⟩ + g ⟨y, v⟩ ± s,    s = (d + 16) 2⁻⁵⁰ Σ_j |q_j| |c_j|,

apart from roundings in proportion to the row's own size, which the 1 below covers. The row's *codes* are the integers
k = y − e, and the query's *weights* are the integers n = hv − r, for a factor h. While encoding, E ≥ ‖e‖ and Y ≥ ‖y‖
are measured over all rows. By Cauchy–Schwarz,

    h ⟨y, v⟩ = ⟨k, n⟩ + ⟨e, n⟩ + ⟨y, r⟩ ≤ ⟨k, n⟩ + E ‖n‖ + Y ‖r‖.

So a row can reach a score f only if its *bound*, g (⟨k, n⟩ + E ‖n‖ + Y ‖r‖ + 1), reaches h (f − ⟨c, q⟩ − s). The
product is exact in int32. g and h are chosen so that it also fits the narrower sums of `kernels.quantized`.

Any c and w give exact results, so rows can be added and edited under the old ones. A large catalogue also has *coarse*
codes of 4 bits, with y in (−7.5, 7.5)^d and the same bound, which halve the memory traffic of a single query.
"""

import math
from typing import Any

import numpy as np
from numba import float32, uint64

from fastens._runtime import Array, State, aligned_zeros, inlined, outlined, shared
from fastens.actions.search._scan import Matrix
from fastens.kernels import simd
from fastens.kernels.products import clear, dot
from fastens.kernels.quantized import BLOCK, largest_norm, largest_weight, to_word

OUTLIER = 2.0**90
"""The scale of an outlier, a row too far out to be rounded. It is above any other row's bound, so the row is scored."""

_LARGEST_FINE, _LARGEST_COARSE = 127.0, 7.49
# Coarse codes pay once reading is slower than multiplying: from memory or, with wide registers, the last-level cache.
_COARSE_FROM, _COARSE_FROM_IF_WIDE = 2**24, 2**22  # entries
_COARSE_DIMS = range(8, 129)  # their error grows with √d, and beyond these they rule out too little
_FARTHEST = 2.0**40  # a row with a standardised coordinate this large is an outlier
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which the lowest bits then hold
_SAMPLE = 31
_OUTLYING = 8.0  # times the deviation that nine sampled rows in ten stay within
_LEAST_SPREAD = 1e-140
_CONSTANT = 1e300  # the inverse spread of a constant column, so that a later row that differs in it is a outlier
_UNSEEN = 1e-270  # its rounding slack covers a difference that is too small even for that


@inlined
def _round_off(exact: Any, offset: float) -> Any:
    """The nearest integers, what they leave out, and a word whose bytes are the integers plus `offset`."""
    shifted = simd.add(exact, _ROUNDER + offset)
    rounded = simd.add(shifted, -_ROUNDER - offset)
    return rounded, simd.multiply_add(-1.0, rounded, exact), to_word(shifted)


class Standardizer(State):
    """z = (x − centre) / spread. Any centre and spread give exact results; the columns' own give quick ones."""

    centre: Array
    spread: Array
    inverse_spread: Array

    def __init__(self, features: Array, indices: Array) -> None:
        count, dim = len(indices), features.shape[1]
        centre, reach = np.zeros((2, simd.padded(dim)))
        if count:  # a few wild rows must not move the centre, so deviations from a sample's median are clipped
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


class QuantizedQuery(State):
    """A row's score is base + ⟨z, direction⟩, to within `slack` and a share of its own size."""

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
    def quantize(self, query: Array, standardizer: Standardizer) -> bool:
        """False if the query is zero, or so near overflow or underflow that the bound may not hold."""
        direction, weights = self.direction, self.weights
        reach = squares = tops = bases = zero = simd.splat(0.0, 4)
        for j in range(0, query.size, 4):
            part, centre = simd.load(zero, query, j), simd.load(zero, standardizer.centre, j)
            scaled = simd.multiply(part, simd.load(zero, standardizer.spread, j))
            simd.store(direction, j, scaled)
            squares, tops = simd.multiply_add(scaled, scaled, squares), simd.maximum(simd.absolute(scaled), tops)
            bases = simd.multiply_add(part, centre, bases)
            reach = simd.multiply_add(simd.absolute(part), simd.add(simd.absolute(centre), _UNSEEN), reach)
        top, sums = simd.largest(tops), simd.totals(squares, bases, reach, zero)
        if not (1e-140 < top < 1e140 and simd.lane(sums, 2) < 1e140):
            return False
        length, limit = math.sqrt(simd.lane(sums, 0)), largest_norm(query.size)
        factor = largest_weight() / top
        self.factor = factor = min(factor, limit / length) if limit < math.inf else factor
        errors = total = zero
        for j in range(0, query.size, 4):
            rounded, error, weights[j >> 2] = _round_off(simd.multiply(factor, simd.load(zero, direction, j)), 0.0)
            errors, total = simd.multiply_add(error, error, errors), simd.add(rounded, total)
        self.length, self.base = length, simd.lane(sums, 1)
        self.slack = (query.size + 16) * 2.0**-50 * simd.lane(sums, 2)
        self.total, self.rounding = simd.total(total), math.sqrt(simd.total(errors))
        return True

    @inlined
    def cut(self, score: float) -> float:
        """A row that reaches `score` has at least this bound, though bounds are rounded to float32."""
        least = self.factor * (score - self.base - self.slack)
        return float32(max(min(least - 2.0**-21 * abs(least), OUTLIER), -OUTLIER))

    @inlined
    def least_level(self, score: float) -> float:
        """A row that reaches `score` has at least this level."""
        return (score - self.base - self.slack) / self.length


class QuantizedRows(State):
    """Each row is z = scale · y, and its codes are y, rounded. The norms only grow as rows are added."""

    planes: int  # codes in a byte
    offset: float  # is added to each code, as the instruction wants them unsigned
    packed: Array
    scales: Array  # the upper halves of float32
    error: float  # the largest norm of a row's rounding error
    norm: float  # the largest ‖y‖

    def __init__(self, count: int, dim: int, planes: int) -> None:
        blocks, words = -(-count // BLOCK), -(-dim // (4 * planes))
        super().__init__(
            planes=planes,
            offset=2.0 ** (8 // planes - 1),
            error=0.0,
            norm=0.0,
            packed=shared(aligned_zeros((blocks, words * BLOCK), np.int32)),
            scales=shared(aligned_zeros((blocks * BLOCK,), np.uint16)),
        )

    @outlined
    def put(self, index: int, row: Array, least_scale: float) -> None:
        self.scales[index] = half = (np.float32(least_scale).view(np.uint32) >> 16) + 1  # rounded up
        gain, words, shift = (
            1.0 / np.float64(np.uint32(half << 16).view(np.float32)),
            self.packed[index // BLOCK],
            self.planes - 1,
        )
        norms = errors = zero = simd.splat(0.0, 4)
        word = 0
        for four in range(row.size >> 2):
            exact = simd.multiply(gain, simd.load(zero, row, 4 * four))
            _, error, four_codes = _round_off(exact, self.offset)
            word = word | four_codes << 4 if four & shift else four_codes
            words[uint64((four >> shift) * BLOCK + index % BLOCK)] = word
            norms, errors = simd.multiply_add(exact, exact, norms), simd.multiply_add(error, error, errors)
        roots = simd.sqrt(simd.totals(norms, errors, zero, zero))
        self.norm, self.error = max(self.norm, simd.lane(roots, 0)), max(self.error, simd.lane(roots, 1))

    @inlined
    def margin(self, query: QuantizedQuery) -> float:
        """All that rounding may have taken from a row's product, in steps of its codes."""
        return self.error * (query.factor * query.length + query.rounding) + self.norm * query.rounding + 1.0

    @inlined
    def bias(self, query: QuantizedQuery) -> int:
        """Added to a row's product, it takes off the offset and makes an upper bound."""
        return int(self.margin(query) + 1.0) - int(self.offset * query.total)


class QuantizedCatalogue(State):
    rows: Matrix
    standardizer: Standardizer
    fine: QuantizedRows
    coarse: QuantizedRows
    extent: float  # the largest ‖z‖; infinite where a shortlist would not pay, as with outliers
    searcher: int  # the address of `search_screened`
    row: Array

    def __init__(self, features: Array, indices: Array, searcher: int) -> None:
        """With room for all the features, and fitted to those at `indices`. None is encoded yet."""
        count, dim = features.shape
        least = _COARSE_FROM_IF_WIDE if simd.is_wide_target() else _COARSE_FROM
        has_coarse = features.size >= least and dim in _COARSE_DIMS
        super().__init__(
            rows=Matrix(features),
            standardizer=Standardizer(features, indices),
            fine=QuantizedRows(count, dim, 1),
            coarse=QuantizedRows(count * has_coarse, dim, 2),
            extent=0.0,
            searcher=searcher,
            row=np.zeros(simd.padded(dim)),
        )
        if indices.size:
            self.standardizer.fit(self.rows, indices, np.zeros((3, simd.padded(dim))))

    @outlined
    def encode(self, indices: Array) -> int:
        """Returns how many of these rows are outliers, which every search has to score."""
        outliers, row = 0, self.row
        for place in range(indices.size):
            index = indices[place]
            self.rows.read(index, row)
            top = self.standardizer.transform(row)
            if not top < _FARTHEST:
                outliers, self.extent = outliers + 1, math.inf
                clear(row)
            length = math.sqrt(dot(row, row))
            self.extent = max(self.extent, length)
            fine = coarse = OUTLIER
            if top < _FARTHEST:
                top = max(top, 1.0 / _FARTHEST)
                fine, coarse = max(top / _LARGEST_FINE, length / largest_norm(row.size)), top / _LARGEST_COARSE
            self.fine.put(index, row, fine)
            if self.coarse.scales.size:
                self.coarse.put(index, row, coarse)
        return outliers
