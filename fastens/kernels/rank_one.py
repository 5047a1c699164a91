"""Products with a symmetric P = V⁻¹, and its rank-one updates."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, inlined
from fastens.kernels import simd
from fastens.kernels.products import add_four, add_multiples, dot, load_four, multiply, rescale, score_rows, store_four

_DIAGONAL_BLOCK = 8
_NARROW = 16
_FIRST_ROWS = np.arange(16)  # as many as `apply_updates` takes


@inlined
def _four_items(vector: Array, start: int) -> tuple[float, float, float, float]:
    a, b = simd.item(vector, start), simd.item(vector, start + 1)
    return a, b, simd.item(vector, start + 2), simd.item(vector, start + 3)


@inlined
def _sum_of_rows(matrix: Array, start: int, stop: int, column: int, vector: Array) -> Any:
    """vector[start:stop] @ matrix[start:stop, column : column + 4]."""
    a = b = c = d = simd.splat(0.0, 4)
    for row in range(start, stop, 4):
        block, factors = load_four(matrix, row, column, a), _four_items(vector, row)
        a, b = simd.multiply_add(factors[0], block[0], a), simd.multiply_add(factors[1], block[1], b)
        c, d = simd.multiply_add(factors[2], block[2], c), simd.multiply_add(factors[3], block[3], d)
    return simd.add(simd.add(a, b), simd.add(c, d))


@inlined
def multiply_symmetric(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply` for a symmetric matrix, as a sum of its rows where that is quicker than taking totals."""
    size = len(matrix)
    if size <= _NARROW:
        for column in range(0, size, 4):
            simd.store(out, column, _sum_of_rows(matrix, 0, size, column, vector))
    elif size % 32 == 0:
        for column in range(0, size, 32):
            total = simd.splat(0.0, 32)
            for row in range(size):
                total = simd.multiply_add(simd.item(vector, row), simd.load(total, matrix, (row, column)), total)
            simd.store(out, column, total)
    else:
        multiply(matrix, vector, out)


@inlined
def lower_length(row: int, size: int) -> int:
    """How much of a row is in the lower half of a matrix, which ends with whole blocks on the diagonal."""
    return min((row & -_DIAGONAL_BLOCK) + _DIAGONAL_BLOCK, size)


@inlined
def _both_ways(block: Any, part: Any, dots: Any, factors: Any, total: Any) -> Any:
    """Use a vector from each of four rows twice: in their `dots` with `part`, and transposed in `total`."""
    total = simd.multiply_add(factors[1], block[1], simd.multiply_add(factors[0], block[0], total))
    total = simd.multiply_add(factors[3], block[3], simd.multiply_add(factors[2], block[2], total))
    return add_four(dots, block, part), total


@inlined
def _finish_four(matrix: Array, row: int, vector: Array, out: Array, dots: Any) -> None:
    block = _sum_of_rows(matrix, row & -_DIAGONAL_BLOCK, lower_length(row, len(matrix)), row, vector)
    simd.store(out, row, simd.add(block, simd.totals(*dots)))


@inlined
def multiply_lower(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply_symmetric` from the lower half. It takes eight rows at a time if the registers hold them."""
    zero, row = simd.splat(0.0, 8), 0
    while row < len(matrix):
        is_eight = simd.has_wide_registers() and row + 8 <= len(matrix)
        upper = lower = zero, zero, zero, zero
        factors = _four_items(vector, row), _four_items(vector, row + 4 * is_eight)
        for column in range(0, row & -_DIAGONAL_BLOCK, 8):
            part, total = simd.load(zero, vector, column), simd.load(zero, out, column)
            upper, total = _both_ways(load_four(matrix, row, column, zero), part, upper, factors[0], total)
            if is_eight:
                lower, total = _both_ways(load_four(matrix, row + 4, column, zero), part, lower, factors[1], total)
            simd.store(out, column, total)
        _finish_four(matrix, row, vector, out, upper)
        if is_eight:
            _finish_four(matrix, row + 4, vector, out, lower)
        row += 4 + 4 * is_eight


@inlined
def add_square(matrix: Array, weight: float, g: Array, is_half: bool) -> None:
    """matrix += weight · ggᵀ over whole fours, or over what `multiply_lower` reads. It stays exactly symmetric."""
    whole = len(matrix) & -4
    for row in range(whole - 4, -1, -4):  # backwards, to start on the rows that a product left in the cache
        a, b, c, d = _four_items(g, row)
        for column in range(0, lower_length(row, whole) if is_half else whole, 4):
            part = simd.load(simd.splat(0.0, 4), g, column)
            squares = simd.multiply(a, part), simd.multiply(b, part), simd.multiply(c, part), simd.multiply(d, part)
            store_four(matrix, row, column, add_four(load_four(matrix, row, column, part), squares, weight))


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
