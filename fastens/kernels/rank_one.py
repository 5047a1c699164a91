"""Rank-one updates of V, kept either as its inverse or as the factors of V = Uᵀ D U.

U is upper triangular with a unit diagonal, and D is a vector of pivots: a Cholesky factor without square roots.
"""

import math
from typing import Any

from fastens._runtime import Array, compiled, inlined, outlined
from fastens.kernels import simd
from fastens.kernels.products import add_parts, clear, combine, copy, dot, multiply, partial_dots, rescale, score_rows


@inlined
def _subtract_multiple(inverse: Array, row: int, column: int, factor: float, part: Any) -> None:
    simd.store(inverse, (row, column), simd.multiply_add(-factor, part, simd.load(part, inverse, (row, column))))


@inlined
def _is_narrow(matrix: Array) -> bool:
    """Whether two vectors of eight, which may overlap, cover a row. Then a row needs no loop and no total."""
    return 8 <= len(matrix) <= 16 and len(matrix) % 4 == 0


@inlined
def _ends(matrix: Array, row: int) -> Any:
    zero = simd.splat(0.0, 8)
    return simd.load(zero, matrix, (row, 0)), simd.load(zero, matrix, (row, matrix.shape[1] - 8))


@inlined
def multiply_symmetric(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply` for a symmetric matrix."""
    if not _is_narrow(matrix):
        multiply(matrix, vector, out)
        return
    even = odd = simd.splat(0.0, 8), simd.splat(0.0, 8)
    for row in range(0, len(matrix), 2):
        even = add_parts(even[0], even[1], simd.item(vector, row), _ends(matrix, row))
        odd = add_parts(odd[0], odd[1], simd.item(vector, row + 1), _ends(matrix, row + 1))
    simd.store(out, len(matrix) - 8, simd.add(even[1], odd[1]))
    simd.store(out, 0, simd.add(even[0], odd[0]))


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
    if _is_narrow(inverse):
        like = simd.splat(0.0, 8)
        ends = simd.multiply(shrink, simd.load(like, work, 0)), simd.multiply(shrink, simd.load(like, work, dim - 8))
        simd.store(work, dim - 8, ends[1])
        simd.store(work, 0, ends[0])
        for i in range(dim):
            low, high = _ends(inverse, i)
            low, high = add_parts(low, high, -sign * simd.item(work, i), ends)
            simd.store(inverse, (i, dim - 8), high)
            simd.store(inverse, (i, 0), low)
        return variance
    for j in range(0, whole, 4):
        simd.store(work, j, simd.multiply(shrink, simd.load(zero, work, j)))
    for j in range(whole, dim):
        work[j] *= shrink
    # Backwards, to start on the rows that the product left in the cache.
    for i in range(whole - 4, -1, -4):
        a, b = sign * simd.item(work, i), sign * simd.item(work, i + 1)
        c, d = sign * simd.item(work, i + 2), sign * simd.item(work, i + 3)
        for j in range(0, whole, 4):
            part = simd.load(zero, work, j)
            _subtract_multiple(inverse, i, j, a, part)
            _subtract_multiple(inverse, i + 1, j, b, part)
            _subtract_multiple(inverse, i + 2, j, c, part)
            _subtract_multiple(inverse, i + 3, j, d, part)
    for j in range(whole, dim):
        for i in range(j + 1):
            inverse[j, i] = inverse[i, j] = inverse[i, j] - sign * work[i] * work[j]
    return variance


@inlined
def apply_updates(updates: Array, count: int, x: Array, product: Array, overlaps: Array) -> None:
    """Turn `product` from Px into (P − Σ wwᵀ)x, over the first `count` rows w of `updates`."""
    score_rows(updates, 0, count, x, overlaps)
    for k in range(count):
        combine(product, -overlaps[k], updates[k], product)


@inlined
def product_to_update(x: Array, product: Array) -> float:
    """Turn a padded `product` from Px into the w of `update_inverse`. Returns q."""
    variance = max(dot(x, product), 0.0)
    rescale(product, 1.0 / math.sqrt(1.0 + variance), product)
    return variance


@inlined
def _rotate(unit: Array, row: int, x: Array, column: int, head: float, keep: float, take: float, like: Any) -> None:
    old, incoming = simd.load(like, unit, (row, column)), simd.load(like, x, column)
    simd.store(x, column, simd.multiply_add(-head, old, incoming))
    simd.store(unit, (row, column), simd.multiply_add(take, incoming, simd.multiply(keep, old)))


@outlined
def update_factors(unit: Array, pivots: Array, x: Array, sign: float, turns: Array) -> float:
    """Gentleman's Givens rotations for V += sign · xxᵀ, which use up `x`. Returns xᵀV⁻¹x before the update.

    Each row of `turns`, if it has any, records one rotation for `follow_turns`.
    """
    dim = len(unit)
    whole, variance = dim & -4, 0.0
    for i in range(dim):
        head, keep, take = x[i], 1.0, 0.0
        if head != 0.0:
            ratio = head / pivots[i]
            before = sign + variance
            variance += head * ratio
            shrink = 1.0 / (sign + variance)
            keep, take = before * shrink, ratio * shrink
            pivots[i] += head * (head / before)
            for j in range(i & -4, whole, 4):
                _rotate(unit, i, x, j, head, keep, take, simd.splat(0.0, 4))
            for j in range(max(i, whole), dim):
                _rotate(unit, i, x, j, head, keep, take, simd.splat(0.0, 1))
            unit[i, i] = 1.0
        if len(turns):
            turns[i, 0], turns[i, 1], turns[i, 2] = head, keep, take
    return variance


@inlined
def follow_turns(turns: Array, rotated: Array, target: float) -> float:
    """Carry Uθ̂ through the rotations of a row that has this target. Returns the row's residual."""
    for i in range(len(turns)):
        old = rotated[i]
        rotated[i], target = turns[i, 1] * old + turns[i, 2] * target, target - turns[i, 0] * old
    return target


@outlined
def solve_lower(unit: Array, x: Array) -> None:
    """x = U⁻ᵀx, for padded sizes."""
    zero = simd.splat(0.0, 4)
    for i in range(0, len(unit), 4):
        a = x[i]
        b = x[i + 1] - a * unit[i, i + 1]
        c = x[i + 2] - a * unit[i, i + 2] - b * unit[i + 1, i + 2]
        d = x[i + 3] - a * unit[i, i + 3] - b * unit[i + 1, i + 3] - c * unit[i + 2, i + 3]
        simd.store(x, i, simd.pack(a, b, c, d))
        for j in range(i + 4, len(unit), 4):
            part = simd.multiply_add(-a, simd.load(zero, unit, (i, j)), simd.load(zero, x, j))
            part = simd.multiply_add(-b, simd.load(zero, unit, (i + 1, j)), part)
            part = simd.multiply_add(-c, simd.load(zero, unit, (i + 2, j)), part)
            simd.store(x, j, simd.multiply_add(-d, simd.load(zero, unit, (i + 3, j)), part))


@outlined
def solve_upper(unit: Array, x: Array) -> None:
    """x = U⁻¹x, for padded sizes."""
    for i in range(len(unit) - 4, -1, -4):
        known = simd.totals(*partial_dots(unit, (i, i + 1, i + 2, i + 3), x, i + 4, len(unit)))
        d = x[i + 3] - simd.lane(known, 3)
        c = x[i + 2] - simd.lane(known, 2) - d * unit[i + 2, i + 3]
        b = x[i + 1] - simd.lane(known, 1) - d * unit[i + 1, i + 3] - c * unit[i + 1, i + 2]
        a = x[i] - simd.lane(known, 0) - d * unit[i, i + 3] - c * unit[i, i + 2] - b * unit[i, i + 1]
        simd.store(x, i, simd.pack(a, b, c, d))


@outlined
def factor_inverse(matrix: Array, pivots: Array, work: Array) -> None:
    """Turn V⁻¹ into U in place, and fill D; for padded sizes, in O(d³)."""
    dim = len(matrix)
    # Eliminating from the last row up gives V⁻¹ = W D⁻¹ Wᵀ with W = U⁻¹; row k ends as column k of W.
    for k in range(dim - 1, -1, -1):
        pivots[k] = 1.0 / max(matrix[k, k], 1e-300)
        for j in range(dim):
            work[j] = matrix[k, j] * pivots[k] if j < k else 0.0
        for i in range(k):
            combine(matrix[i, : (i + 4) & -4], -matrix[k, i], work, matrix[i])
        copy(matrix[k], work)
    # Rows of Uᵀ = W⁻ᵀ, each from those above it.
    for k in range(dim):
        copy(work, matrix[k])
        clear(matrix[k])
        for i in range(k):
            combine(matrix[k, : (i + 4) & -4], -work[i], matrix[i], matrix[k])
        matrix[k, k] = 1.0
    for k in range(dim):
        for i in range(k):
            matrix[i, k], matrix[k, i] = matrix[k, i], 0.0
