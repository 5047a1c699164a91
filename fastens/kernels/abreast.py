"""Scoring rows under many queries at once, one in each lane of a vector, in float64 or float32.

A panel has a column for each query. Below the query lie its best score so far, where the first four rows with that
score start, and the best score outside those four.
"""

import math
from typing import Any

from numba.core.typing import signature
from numba.extending import intrinsic

from fastens._runtime import Array, compiled, inlined
from fastens.kernels import simd
from fastens.kernels.forms import _down
from fastens.kernels.products import add_four

TOP, START, SECOND, RESULTS = range(4)


@intrinsic
def _as_lanes_of(_: Any, array: Any, vector: Any) -> Any:
    """A vector of float64 in the precision of an array."""
    result = simd.Vector(array.dtype, vector.count)
    return signature(result, array, vector), lambda c, b, s, args: b.fptrunc(args[1], c.get_value_type(result))


@inlined
def copy_rows(out: Array, matrix: Array, start: int) -> None:
    """out = matrix[start : start + len(out)], in either precision."""
    target, source = out.reshape(out.size), matrix.reshape(matrix.size)[start * matrix.shape[1] :]
    for j in range(0, out.size & -8, 8):
        simd.store(target, j, _as_lanes_of(out, simd.load(simd.splat(0.0, 8), source, j)))
    for j in range(out.size & -8, out.size):
        target[j] = source[j]


@inlined
def _add(a: Any, b: Any) -> Any:
    return simd.add(a[0], b[0]), simd.add(a[1], b[1]), simd.add(a[2], b[2]), simd.add(a[3], b[3])


@inlined
def _half_scores(rows: Array, row: int, panel: Array, j: int, zero: Any) -> Any:
    """For four rows, the sum of lanes j and j + 1 of `row_dot`, whose order of summation this keeps."""
    even = odd = zero, zero, zero, zero
    while j + 1 < rows.shape[1]:
        even = add_four(even, _down(rows, row, j), simd.load(zero, panel, (j, 0)))
        odd = add_four(odd, _down(rows, row, j + 1), simd.load(zero, panel, (j + 1, 0)))
        j += 4
    if j < rows.shape[1]:
        even = add_four(even, _down(rows, row, j), simd.load(zero, panel, (j, 0)))
    return _add(even, odd)


@compiled
def raise_tops(rows: Array, first: int, panel: Array, zero: Any) -> None:
    """Score some fours of rows, numbered from `first`, but none that holds NaN. `zero` is as wide as the panel."""
    dim = rows.shape[1]
    tops, starts = simd.load(zero, panel, (dim + TOP, 0)), simd.load(zero, panel, (dim + START, 0))
    seconds, start = simd.load(zero, panel, (dim + SECOND, 0)), simd.add(zero, first)
    for row in range(0, len(rows), 4):
        scores = _half_scores(rows, row, panel, 0, zero)
        a, b, c, d = _add(scores, _half_scores(rows, row, panel, 2, zero)) if dim > 2 else scores
        best = simd.maximum(d, simd.maximum(c, simd.maximum(b, simd.maximum(a, -math.inf))))
        starts, start = simd.maximum(simd.where_above(best, tops, start), starts), simd.add(start, 4.0)
        tops, seconds = simd.maximum(best, tops), simd.maximum(simd.minimum(best, tops), seconds)
    simd.store(panel, (dim + TOP, 0), tops)
    simd.store(panel, (dim + START, 0), starts)
    simd.store(panel, (dim + SECOND, 0), seconds)
