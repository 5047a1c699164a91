"""Products with a symmetric P = V⁻¹, and its rank-one updates."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, inlined
from fastens.kernels import simd
from fastens.kernels.outer import add_parts
from fastens.kernels.products import add_four, add_multiples, dot, load_four, multiply, rescale, score_rows, store_four

DIAGONAL_BLOCK = 8
"""`multiply_lower` reads a matrix up to its diagonal blocks of this size."""
_FIRST_ROWS = np.arange(16)  # as many as `apply_updates` takes


@inlined
def _is_narrow(matrix: Array) -> bool:
    """Whether a row is two vectors: its first eight entries, and its last four or eight. It then needs no loop."""
    return 8 <= len(matrix) <= 16 and len(matrix) % 4 == 0


@inlined
def _ends(matrix: Array, row: int, like: Any, start: int) -> Any:
    return simd.load(simd.splat(0.0, 8), matrix, (row, 0)), simd.load(like, matrix, (row, start))


@inlined
def _multiply_narrow(matrix: Array, vector: Array, out: Array, like: Any, start: int) -> None:
    even = odd = simd.splat(0.0, 8), like
    for row in range(0, len(matrix), 2):
        even = add_parts(even[0], even[1], simd.item(vector, row), _ends(matrix, row, like, start))
        odd = add_parts(odd[0], odd[1], simd.item(vector, row + 1), _ends(matrix, row + 1, like, start))
    simd.store(out, start, simd.add(even[1], odd[1]))
    simd.store(out, 0, simd.add(even[0], odd[0]))


@inlined
def _update_narrow(inverse: Array, work: Array, shrink: float, sign: float, like: Any, start: int) -> None:
    low = simd.multiply(shrink, simd.load(simd.splat(0.0, 8), work, 0))
    high = simd.multiply(shrink, simd.load(like, work, start))
    simd.store(work, start, high)
    simd.store(work, 0, low)
    parts = simd.multiply(-sign, low), simd.multiply(-sign, high)
    for row in range(len(inverse)):
        low, high = _ends(inverse, row, like, start)
        low, high = add_parts(low, high, simd.item(work, row), parts)
        simd.store(inverse, (row, start), high)
        simd.store(inverse, (row, 0), low)


@inlined
def _four_items(vector: Array, start: int) -> tuple[float, float, float, float]:
    a, b = simd.item(vector, start), simd.item(vector, start + 1)
    return a, b, simd.item(vector, start + 2), simd.item(vector, start + 3)


@inlined
def multiply_symmetric(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply` for a symmetric matrix."""
    size = len(matrix)
    if size == 16:
        _multiply_narrow(matrix, vector, out, simd.splat(0.0, 8), 8)
    elif _is_narrow(matrix):
        _multiply_narrow(matrix, vector, out, simd.splat(0.0, 4), size - 4)
    elif size % 32 == 0:  # whole rows are added in registers, with no totals to take
        for column in range(0, size, 32):
            total = simd.splat(0.0, 32)
            for row in range(size):
                total = simd.multiply_add(simd.item(vector, row), simd.load(total, matrix, (row, column)), total)
            simd.store(out, column, total)
    else:
        multiply(matrix, vector, out)


@inlined
def _both_ways(block: Any, part: Any, dots: Any, factors: Any, total: Any) -> Any:
    """Use a vector from each of four rows twice: in their `dots` with `part`, and transposed in `total`."""
    total = simd.multiply_add(factors[1], block[1], simd.multiply_add(factors[0], block[0], total))
    total = simd.multiply_add(factors[3], block[3], simd.multiply_add(factors[2], block[2], total))
    return add_four(dots, block, part), total


@inlined
def _finish_four(matrix: Array, row: int, vector: Array, out: Array, dots: Any) -> None:
    total, start = simd.splat(0.0, 4), row & -DIAGONAL_BLOCK
    for k in range(start, min(start + DIAGONAL_BLOCK, len(matrix))):
        total = simd.multiply_add(simd.item(vector, k), simd.load(total, matrix, (k, row)), total)
    simd.store(out, row, simd.add(total, simd.totals(*dots)))


@inlined
def multiply_lower(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply_symmetric` from half of the matrix. It takes eight rows at a time if the registers hold them."""
    zero, row = simd.splat(0.0, 8), 0
    while row < len(matrix):
        is_eight = simd.has_wide_registers() and row + 8 <= len(matrix)
        upper = lower = zero, zero, zero, zero
        factors = _four_items(vector, row), _four_items(vector, row + 4 * is_eight)
        for column in range(0, row & -DIAGONAL_BLOCK, 8):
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
def _update_four(inverse: Array, row: int, column: int, factors: Any, part: Any) -> None:
    store_four(inverse, row, column, add_four(load_four(inverse, row, column, part), factors, part))


@compiled
def update_inverse(inverse: Array, x: Array, sign: float, work: Array) -> float:
    """Sherman–Morrison for V += sign · xxᵀ, in the form P −= sign · wwᵀ, which keeps P exactly symmetric.

    Returns q = xᵀPx before the update, and leaves w = Px / √(1 + sign · q) in `work`.
    """
    dim = len(inverse)
    whole, zero = dim & -4, simd.splat(0.0, 4)
    if whole == dim:
        multiply_symmetric(inverse, x, work)
    else:
        score_rows(inverse, 0, dim, x, work)
    total = zero
    for j in range(0, whole, 4):
        total = simd.multiply_add(simd.load(zero, x, j), simd.load(zero, work, j), total)
    variance = simd.total(total)
    for j in range(whole, dim):
        variance += x[j] * work[j]
    variance = max(variance, 0.0)  # rounding can make it negative outside the safe range
    shrink = 1.0 / math.sqrt(1.0 + sign * variance)
    if dim == 16:
        _update_narrow(inverse, work, shrink, sign, simd.splat(0.0, 8), 8)
        return variance
    if _is_narrow(inverse):
        _update_narrow(inverse, work, shrink, sign, zero, dim - 4)
        return variance
    for j in range(0, whole, 4):
        simd.store(work, j, simd.multiply(shrink, simd.load(zero, work, j)))
    for j in range(whole, dim):
        work[j] *= shrink
    # Backwards, to start on the rows that the product left in the cache.
    for i in range(whole - 4, -1, -4):
        a, b, c, d = _four_items(work, i)
        factors = -sign * a, -sign * b, -sign * c, -sign * d
        for j in range(0, dim & -8, 8):
            _update_four(inverse, i, j, factors, simd.load(simd.splat(0.0, 8), work, j))
        if dim & 4:
            _update_four(inverse, i, whole - 4, factors, simd.load(zero, work, whole - 4))
    for j in range(whole, dim):
        for i in range(j + 1):
            inverse[j, i] = inverse[i, j] = inverse[i, j] - sign * work[i] * work[j]
    return variance


@compiled
def apply_updates(updates: Array, count: int, x: Array, product: Array, overlaps: Array) -> None:
    """Turn `product` from Px into (P − Σ wwᵀ)x, over the first `count` rows w of `updates`."""
    score_rows(updates, 0, count, x, overlaps)
    for k in range(count):
        overlaps[k] = -overlaps[k]
    add_multiples(product, overlaps, updates, _FIRST_ROWS[:count])


@inlined
def product_to_update(x: Array, product: Array) -> float:
    """Turn a padded `product` from Px into the w of `update_inverse`. Returns q."""
    variance = max(dot(x, product), 0.0)
    rescale(product, 1.0 / math.sqrt(1.0 + variance), product)
    return variance
