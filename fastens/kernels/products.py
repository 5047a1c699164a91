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
def next_four_dots(matrix: Array, row: int, vector: Array) -> Any:
    """The products of four padded rows, from this one on, with `vector`."""
    return simd.totals(*partial_dots(matrix, (row, row + 1, row + 2, row + 3), vector, 0, matrix.shape[1]))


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
        simd.store(out, row, next_four_dots(matrix, row, vector))


@inlined
def add_multiples(out: Array, factors: Array, matrix: Array, rows: Array) -> None:
    """out += factors[n] · matrix[rows[n]] for each n in turn, for a padded vector."""
    for column in range(0, out.size & -32, 32):
        total = simd.load(simd.splat(0.0, 32), out, column)
        for number in range(rows.size):
            part = simd.load(total, matrix, (simd.item(rows, number), column))
            total = simd.multiply_add(simd.item(factors, number), part, total)
        simd.store(out, column, total)
    last, zero = out.size - 4, simd.splat(0.0, 4)
    for i in range(out.size & -32, out.size, 12):  # three sums hide most of the wait for each
        j, k = min(i + 4, last), min(i + 8, last)
        a, b, c = simd.load(zero, out, i), simd.load(zero, out, j), simd.load(zero, out, k)
        for number in range(rows.size):
            factor, row = simd.item(factors, number), simd.item(rows, number)
            a = simd.multiply_add(factor, simd.load(zero, matrix, (row, i)), a)
            b = simd.multiply_add(factor, simd.load(zero, matrix, (row, j)), b)
            c = simd.multiply_add(factor, simd.load(zero, matrix, (row, k)), c)
        simd.store(out, i, a)
        simd.store(out, j, b)
        simd.store(out, k, c)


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
def rescale_into(matrix: Array, row: int, factor: float, a: Array) -> None:
    """The start of a row = factor · a, for a padded vector."""
    for j in range(0, a.size, 4):
        simd.store(matrix, (row, j), simd.multiply(factor, simd.load(simd.splat(0.0, 4), a, j)))


@inlined
def copy(out: Array, a: Array) -> None:
    """out = a, for padded vectors."""
    for j in range(0, out.size, 4):
        simd.store(out, j, simd.load(simd.splat(0.0, 4), a, j))


@inlined
def replace(out: Array, a: Array) -> bool:
    """`copy`. Returns whether `out` was equal to `a` already."""
    gap = zero = simd.splat(0.0, 4)
    for j in range(0, out.size, 4):
        part = simd.load(zero, a, j)
        gap = simd.maximum(simd.absolute(simd.multiply_add(-1.0, part, simd.load(zero, out, j))), gap)
        simd.store(out, j, part)
    return simd.lanes_at_least(gap, 5e-324) == 0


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
def load_four(matrix: Array, row: int, column: int, like: Any) -> Any:
    """A vector from each of four rows."""
    a, b = simd.load(like, matrix, (row, column)), simd.load(like, matrix, (row + 1, column))
    return a, b, simd.load(like, matrix, (row + 2, column)), simd.load(like, matrix, (row + 3, column))


@inlined
def prefetch_four(matrix: Array, row: int, column: int) -> None:
    simd.prefetch(matrix, (row, column))
    simd.prefetch(matrix, (row + 1, column))
    simd.prefetch(matrix, (row + 2, column))
    simd.prefetch(matrix, (row + 3, column))


@inlined
def store_four(matrix: Array, row: int, column: int, block: Any) -> None:
    simd.store(matrix, (row, column), block[0])
    simd.store(matrix, (row + 1, column), block[1])
    simd.store(matrix, (row + 2, column), block[2])
    simd.store(matrix, (row + 3, column), block[3])


@inlined
def four_across(matrix: Array, row: int, column: int) -> tuple[float, float, float, float]:
    a, b = simd.item(matrix, (row, column)), simd.item(matrix, (row, column + 1))
    return a, b, simd.item(matrix, (row, column + 2)), simd.item(matrix, (row, column + 3))


@inlined
def add_four(sums: Any, factors: Any, vector: Any) -> Any:
    """sums[k] + factors[k] · vector, for four numbers or four vectors as factors."""
    a, b = simd.multiply_add(factors[0], vector, sums[0]), simd.multiply_add(factors[1], vector, sums[1])
    return a, b, simd.multiply_add(factors[2], vector, sums[2]), simd.multiply_add(factors[3], vector, sums[3])
