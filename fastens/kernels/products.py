"""Dot products and matrix products, for rows of any length.

Every dot product here adds its terms in the same order, so equal rows get equal scores wherever they lie.
"""

import math
from typing import Any

from numba import uint64

from fastens._runtime import Array, inlined, outlined
from fastens.kernels import simd


@inlined
def row_dot(matrix: Array, row: int, vector: Array) -> float:
    length = matrix.shape[1]
    total = zero = simd.splat(0.0, 4)
    whole = length & -4
    for j in range(0, whole, 4):
        total = simd.multiply_add(simd.load(zero, matrix, (row, j)), simd.load(zero, vector, j), total)
    if whole < length:
        last = simd.load_first(zero, vector, whole, length - whole)
        total = simd.multiply_add(simd.load_first(zero, matrix, (row, whole), length - whole), last, total)
    return simd.total(total)


@inlined
def dot(a: Array, b: Array) -> float:
    """`row_dot` for two padded vectors."""
    total = zero = simd.splat(0.0, 4)
    for j in range(0, a.size, 4):
        total = simd.multiply_add(simd.load(zero, a, j), simd.load(zero, b, j), total)
    return simd.total(total)


@inlined
def last_part(vector: Array, length: int) -> Any:
    """The last one to four of `length` entries: those from (length − 1) & −4 on."""
    whole = (length - 1) & -4
    return simd.load_first(simd.splat(0.0, 4), vector, whole, length - whole)


@inlined
def partial_dots(matrix: Array, rows: tuple[int, int, int, int], vector: Array, start: int, stop: int) -> Any:
    """For each of four rows, the lanes of its product with `vector` over the columns from `start` to `stop`."""
    a = b = c = d = zero = simd.splat(0.0, 4)
    j = start
    while j < stop:
        part = simd.load(zero, vector, j)
        a = simd.multiply_add(simd.load(zero, matrix, (rows[0], j)), part, a)
        b = simd.multiply_add(simd.load(zero, matrix, (rows[1], j)), part, b)
        c = simd.multiply_add(simd.load(zero, matrix, (rows[2], j)), part, c)
        d = simd.multiply_add(simd.load(zero, matrix, (rows[3], j)), part, d)
        j += 4
    return a, b, c, d


@inlined
def four_dots(matrix: Array, rows: tuple[int, int, int, int], vector: Array, last: Any) -> Any:
    """The products of four rows with `vector`, whose `last_part` is `last`."""
    whole = (matrix.shape[1] - 1) & -4
    rest, (a, b, c, d) = matrix.shape[1] - whole, partial_dots(matrix, rows, vector, 0, whole)
    a = simd.multiply_add(simd.load_first(a, matrix, (rows[0], whole), rest), last, a)
    b = simd.multiply_add(simd.load_first(b, matrix, (rows[1], whole), rest), last, b)
    c = simd.multiply_add(simd.load_first(c, matrix, (rows[2], whole), rest), last, c)
    d = simd.multiply_add(simd.load_first(d, matrix, (rows[3], whole), rest), last, d)
    return simd.totals(a, b, c, d)


@inlined
def four_from(row: int, stop: int) -> tuple[int, int, int, int]:
    """Four rows in a row, repeating the last where they would reach `stop`."""
    return row, min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)


@outlined
def score_rows(matrix: Array, start: int, stop: int, vector: Array, out: Array) -> float:
    """out[:stop − start] = matrix[start:stop] @ vector. Returns the largest."""
    top, last = simd.splat(-math.inf, 4), last_part(vector, matrix.shape[1])
    row = start
    while row + 4 <= stop:
        scores = four_dots(matrix, (row, row + 1, row + 2, row + 3), vector, last)
        simd.store(out, row - start, scores)
        top = simd.maximum(scores, top)
        row += 4
    if row < stop:
        scores = four_dots(matrix, four_from(row, stop), vector, last)
        top = simd.maximum(scores, top)
        for rest in range(stop - row):
            out[row - start + rest] = simd.lane(scores, rest)
    return simd.largest(top)


@inlined
def multiply(matrix: Array, vector: Array, out: Array) -> None:
    """out = matrix @ vector, for a padded square matrix."""
    for row in range(0, len(matrix), 4):
        a, b, c, d = partial_dots(matrix, (row, row + 1, row + 2, row + 3), vector, 0, len(matrix))
        simd.store(out, row, simd.totals(a, b, c, d))


@inlined
def _use_twice(matrix: Array, index: tuple[int, int], vector: Array, part: Any, dots: Any, total: Any) -> Any:
    entries = simd.load(part, matrix, index)
    return simd.multiply_add(entries, part, dots), simd.multiply_add(simd.item(vector, index[0]), entries, total)


@inlined
def _both_ways(matrix: Array, row: int, column: int, vector: Array, out: Array, dots: Any) -> Any:
    """Use one vector of each of four rows twice: in their `dots`, and transposed in `out`."""
    part, total = simd.load(dots[0], vector, column), simd.load(dots[0], out, column)
    a, total = _use_twice(matrix, (row, column), vector, part, dots[0], total)
    b, total = _use_twice(matrix, (row + 1, column), vector, part, dots[1], total)
    c, total = _use_twice(matrix, (row + 2, column), vector, part, dots[2], total)
    d, total = _use_twice(matrix, (row + 3, column), vector, part, dots[3], total)
    simd.store(out, column, total)
    return a, b, c, d


@inlined
def multiply_lower(matrix: Array, vector: Array, out: Array) -> None:
    """`multiply` for a symmetric matrix, which is read only up to its diagonal blocks of 4 × 4."""
    zero = simd.splat(0.0, 8)
    for row in range(0, len(matrix), 4):
        dots = zero, zero, zero, zero
        for column in range(0, row & -8, 8):
            dots = _both_ways(matrix, row, column, vector, out, dots)
        rest = partial_dots(matrix, (row, row + 1, row + 2, row + 3), vector, row, row + 4)
        if row & 4:
            rest = _both_ways(matrix, row, row - 4, vector, out, rest)
        simd.store(out, row, simd.add(simd.totals(*dots), simd.totals(*rest)))


@inlined
def largest_magnitude(vector: Array) -> float:
    top = zero = simd.splat(0.0, 4)
    for j in range(0, vector.size, 4):
        part = simd.load(zero, vector, j)
        top = simd.maximum(simd.absolute(part), top)
    return simd.largest(top)


@inlined
def is_within(vector: Array, limit: float) -> bool:
    """Whether no entry of a padded vector is NaN or beyond ±limit."""
    lanes = uint64(15)
    for j in range(0, vector.size, 4):
        part = simd.load(simd.splat(0.0, 4), vector, j)
        lanes &= simd.lanes_at_least(simd.multiply(simd.absolute(part), -1.0), -limit)
    return lanes == uint64(15)


@inlined
def combine(out: Array, factor: float, a: Array, b: Array) -> None:
    """out = factor · a + b, for padded vectors; `out` may be either."""
    zero = simd.splat(0.0, 4)
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.multiply_add(factor, simd.load(zero, a, j), simd.load(zero, b, j)))


@inlined
def rescale(out: Array, factor: float, a: Array) -> None:
    """out = factor · a, for padded vectors; `out` may be `a`."""
    zero = simd.splat(0.0, 4)
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.multiply(factor, simd.load(zero, a, j)))


@inlined
def copy(out: Array, a: Array) -> None:
    """out = a, for padded vectors."""
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.load(simd.splat(0.0, 4), a, j))


@inlined
def clear(out: Array) -> None:
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.splat(0.0, 4))


@inlined
def divide(out: Array, by: Array) -> None:
    zero = simd.splat(0.0, 4)
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.divide(simd.load(zero, out, j), simd.load(zero, by, j)))


@inlined
def rescale_rows(matrix: Array, factor: float) -> None:
    for row in range(len(matrix)):
        rescale(matrix[row], factor, matrix[row])


@inlined
def copy_row(out: Array, matrix: Array, row: int) -> None:
    """Copy a row of any length into a padded vector, in whole vectors that the next load can reuse."""
    length, zero = matrix.shape[1], simd.splat(0.0, 4)
    whole = length & -4
    for j in range(0, whole, 4):
        simd.store(out, j, simd.load(zero, matrix, (row, j)))
    if whole < length:
        simd.store(out, whole, simd.load_first(zero, matrix, (row, whole), length - whole))


@inlined
def copy_vector(out: Array, vector: Array) -> None:
    """`copy_row` for a vector of any length and stride."""
    zero, whole = simd.splat(0.0, 4), (vector.size - 1) & -4
    for j in range(0, whole, 4):
        simd.store(out, j, simd.load(zero, vector, j))
    simd.store(out, whole, last_part(vector, vector.size))


@inlined
def _load_four(sums: Array, member: int, column: int, like: Any) -> Any:
    a, b = simd.load(like, sums, (member, column)), simd.load(like, sums, (member + 1, column))
    return a, b, simd.load(like, sums, (member + 2, column)), simd.load(like, sums, (member + 3, column))


@inlined
def _store_four(sums: Array, member: int, column: int, block: Any) -> None:
    simd.store(sums, (member, column), block[0])
    simd.store(sums, (member + 1, column), block[1])
    simd.store(sums, (member + 2, column), block[2])
    simd.store(sums, (member + 3, column), block[3])


@inlined
def _add_row(block: Any, targets: Array, i: int, member: int, rows: Array, column: int) -> Any:
    part = simd.load(block[0], rows, (i, column))
    return (
        simd.multiply_add(simd.item(targets, (i, member)), part, block[0]),
        simd.multiply_add(simd.item(targets, (i, member + 1)), part, block[1]),
        simd.multiply_add(simd.item(targets, (i, member + 2)), part, block[2]),
        simd.multiply_add(simd.item(targets, (i, member + 3)), part, block[3]),
    )


@inlined
def _add_to_four(sums: Array, targets: Array, rows: Array, member: int, column: int, like: Any) -> None:
    """Keep a block of four members in registers while every row is added to it."""
    block = _load_four(sums, member, column, like)
    for i in range(len(rows)):
        block = _add_row(block, targets, i, member, rows, column)
    _store_four(sums, member, column, block)


@inlined
def add_parts(left: Any, right: Any, target: float, parts: Any) -> Any:
    """(left, right) + target · parts, for a row held as two vectors."""
    return simd.multiply_add(target, parts[0], left), simd.multiply_add(target, parts[1], right)


@inlined
def _add_to_four_by_twelve(sums: Array, targets: Array, rows: Array, member: int, column: int) -> None:
    """As 8 + 4 columns, since LLVM keeps a vector in registers only if its length is a power of two."""
    left = _load_four(sums, member, column, simd.splat(0.0, 8))
    right = _load_four(sums, member, column + 8, simd.splat(0.0, 4))
    for i in range(len(rows)):
        # Member by member: 12 sums, 3 parts of the row and 1 target fill AVX2's 16 registers exactly.
        parts = simd.load(left[0], rows, (i, column)), simd.load(right[0], rows, (i, column + 8))
        a = add_parts(left[0], right[0], simd.item(targets, (i, member)), parts)
        b = add_parts(left[1], right[1], simd.item(targets, (i, member + 1)), parts)
        c = add_parts(left[2], right[2], simd.item(targets, (i, member + 2)), parts)
        d = add_parts(left[3], right[3], simd.item(targets, (i, member + 3)), parts)
        left, right = (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1])
    _store_four(sums, member, column, left)
    _store_four(sums, member, column + 8, right)


@inlined
def add_products(sums: Array, targets: Array, rows: Array) -> None:
    """sums += targetsᵀ rows, as far as the sides of `sums` fill whole fours.

    Rows are added in order, so the result does not depend on how they are split into calls.
    """
    add_to_columns(sums, targets, rows, sums.shape[1] & -4)


@outlined
def add_to_columns(sums: Array, targets: Array, rows: Array, length: int) -> None:
    """`add_products` for the first `length` columns, a multiple of four."""
    column = 0
    while column < length:
        rest = length - column
        step = 12 if rest >= 12 and rest != 16 else min(rest, 8)
        if simd.has_wide_registers() and rest >= 16:
            step = 32 if rest >= 32 else 16
        for member in range(0, len(sums) & -4, 4):
            if step == 32:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 32))
            elif step == 16:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 16))
            elif step == 12:
                _add_to_four_by_twelve(sums, targets, rows, member, column)
            elif step == 8:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 8))
            else:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 4))
        column += step
