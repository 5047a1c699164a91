"""Products with a symmetric P = V⁻¹, and its rank-one updates."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, inlined
from fastens.kernels import simd
from fastens.kernels.products import (
    add_four,
    add_multiples,
    dot,
    load_four,
    multiply,
    prefetch_four,
    rescale,
    score_rows,
    store_four,
)

_DIAGONAL_BLOCK = 8
_WIDEST_IN_STRIPS = 128  # a longer walk down the columns defeats the processor's fetching ahead
_FIRST_ROWS = np.arange(16)  # as many as `apply_updates` takes


@inlined
def _four_items(vector: Array, start: int) -> tuple[float, float, float, float]:
    a, b = simd.item(vector, start), simd.item(vector, start + 1)
    return a, b, simd.item(vector, start + 2), simd.item(vector, start + 3)


@inlined
def _sum_of_rows(matrix: Array, start: int, stop: int, column: int, vector: Array, zero: Any) -> Any:
    """vector[start:stop] @ matrix[start:stop], for as many columns from `column` on as `zero` has lanes."""
    a = b = c = d = zero
    for row in range(start, stop, 4):
        block, factors = load_four(matrix, row, column, a), _four_items(vector, row)
        a, b = simd.multiply_add(factors[0], block[0], a), simd.multiply_add(factors[1], block[1], b)
        c, d = simd.multiply_add(factors[2], block[2], c), simd.multiply_add(factors[3], block[3], d)
    return simd.add(simd.add(a, b), simd.add(c, d))


@inlined
def multiply_symmetric(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply` for a symmetric matrix, as a sum of its rows where that is quicker than taking totals."""
    size = len(matrix)
    if size > _WIDEST_IN_STRIPS:
        multiply(matrix, vector, out)
        return
    for column in range(0, size & -8, 8):
        simd.store(out, column, _sum_of_rows(matrix, 0, size, column, vector, simd.splat(0.0, 8)))
    if size & 4:
        simd.store(out, size - 4, _sum_of_rows(matrix, 0, size, size - 4, vector, simd.splat(0.0, 4)))


@inlined
def lower_length(row: int, size: int) -> int:
    """How much of a row is in the lower half of a matrix, which ends with whole blocks on the diagonal."""
    return min((row & -_DIAGONAL_BLOCK) + _DIAGONAL_BLOCK, size)


@inlined
def _use_twice(matrix: Array, row: int, column: int, factor: float, part: Any, dots: Any, total: Any) -> Any:
    entries = simd.load(part, matrix, (row, column))
    return simd.multiply_add(entries, part, dots), simd.multiply_add(factor, entries, total)


@inlined
def _both_ways(matrix: Array, row: int, column: int, factors: Any, part: Any, dots: Any, total: Any) -> Any:
    """Use a vector from each of four rows twice: in their `dots` with `part`, and transposed in `total`."""
    a, total = _use_twice(matrix, row, column, factors[0], part, dots[0], total)
    b, total = _use_twice(matrix, row + 1, column, factors[1], part, dots[1], total)
    c, total = _use_twice(matrix, row + 2, column, factors[2], part, dots[2], total)
    d, total = _use_twice(matrix, row + 3, column, factors[3], part, dots[3], total)
    return (a, b, c, d), total


@inlined
def _finish_four(matrix: Array, row: int, vector: Array, out: Array, dots: Any) -> None:
    block = _sum_of_rows(
        matrix, row & -_DIAGONAL_BLOCK, lower_length(row, len(matrix)), row, vector, simd.splat(0.0, 4)
    )
    simd.store(out, row, simd.add(block, simd.totals(*dots)))


@inlined
def _take_eight(matrix: Array, row: int, vector: Array, out: Array) -> None:
    zero, factors = simd.splat(0.0, 8), (_four_items(vector, row), _four_items(vector, row + 4))
    upper = lower = zero, zero, zero, zero
    for column in range(0, row, 8):
        part, total = simd.load(zero, vector, column), simd.load(zero, out, column)
        upper, total = _both_ways(matrix, row, column, factors[0], part, upper, total)
        lower, total = _both_ways(matrix, row + 4, column, factors[1], part, lower, total)
        simd.store(out, column, total)
    _finish_four(matrix, row, vector, out, upper)
    _finish_four(matrix, row + 4, vector, out, lower)


@inlined
def _take_four(matrix: Array, row: int, vector: Array, out: Array) -> None:
    """The same sums as `_take_eight`. The factors are read anew, as 16 registers cannot keep them."""
    zero = simd.splat(0.0, 8)
    dots, ahead = (zero, zero, zero, zero), min(row + 4, len(matrix) - 4)
    for column in range(0, row & -_DIAGONAL_BLOCK, 8):
        prefetch_four(matrix, ahead, column)  # the rows are too short for the processor to get ahead by itself
        part, total = simd.load(zero, vector, column), simd.load(zero, out, column)
        dots, total = _both_ways(matrix, row, column, _four_items(vector, row), part, dots, total)
        simd.store(out, column, total)
    _finish_four(matrix, row, vector, out, dots)


@inlined
def multiply_lower(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply_symmetric` from the lower half."""
    eights = len(matrix) & -8 if simd.has_wide_registers() else 0
    for row in range(0, eights, 8):
        _take_eight(matrix, row, vector, out)
    for row in range(eights, len(matrix), 4):
        _take_four(matrix, row, vector, out)


@inlined
def _add_square_block(matrix: Array, row: int, column: int, weight: float, factors: Any, part: Any) -> None:
    a, b = simd.multiply(factors[0], part), simd.multiply(factors[1], part)
    squares = a, b, simd.multiply(factors[2], part), simd.multiply(factors[3], part)
    store_four(matrix, row, column, add_four(load_four(matrix, row, column, part), squares, weight))


@inlined
def add_square(matrix: Array, weight: float, g: Array, is_half: bool) -> None:
    """matrix += weight · ggᵀ over whole fours, or over what `multiply_lower` reads. It stays exactly symmetric."""
    whole = len(matrix) & -4
    for row in range(whole - 4, -1, -4):  # backwards, to start on the rows that a product left in the cache
        factors, length = _four_items(g, row), lower_length(row, whole) if is_half else whole
        for column in range(0, length & -8, 8):
            _add_square_block(matrix, row, column, weight, factors, simd.load(simd.splat(0.0, 8), g, column))
        if length & 4:
            _add_square_block(matrix, row, length - 4, weight, factors, simd.load(simd.splat(0.0, 4), g, length - 4))


@compiled
def apply_updates(updates: Array, count: int, x: Array, product: Array, overlaps: Array) -> None:
    """Turn `product` from Px into (P − Σ wwᵀ)x, over the first `count` rows w of `updates`."""
    score_rows(updates, 0, count, x, overlaps)
    for k in range(count):
        overlaps[k] = -overlaps[k]
    add_multiples(product, overlaps, updates, _FIRST_ROWS[:count])


@inlined
def product_to_update(x: Array, product: Array) -> float:
    """Turn a padded `product` from Px into w = Px / √(1 + q), so that P − wwᵀ is the new inverse. Returns q = xᵀPx."""
    variance = max(dot(x, product), 0.0)
    rescale(product, 1.0 / math.sqrt(1.0 + variance), product)
    return variance
