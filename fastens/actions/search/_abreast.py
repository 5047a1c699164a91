"""The best rows for a batch of bare queries by a scan with a query in each lane, for where a screen does not pay."""

import math
from typing import Any

import numpy as np
from numba import float32

from fastens._runtime import Array, allocating, inlined, outlined
from fastens.actions._base import Queries
from fastens.actions.search._search import Search
from fastens.kernels import simd
from fastens.kernels.abreast import RESULTS, SECOND, START, TOP, copy_rows, raise_tops
from fastens.kernels.products import four_from, largest_magnitude

DOUBLES_ABREAST, SINGLES_ABREAST = 8, 16
_LINE_BYTES = 64
_STRIP_ENTRIES, _LEAST_STRIP = 2048, 16  # rows that are converted once for all the queries
_RANGE = 1e15  # features and queries within this factor of 1 neither overflow float32 nor vanish in it


@outlined
def scan_doubles(queries: Queries, search: Search, slates: Array) -> None:
    """Fill slates of one row for the first `queries`, from a search whose filter bars only discarded rows."""
    _scan(queries, search, slates, 0.0, np.float64, simd.splat(0.0, DOUBLES_ABREAST))


@outlined
def scan_singles(queries: Queries, search: Search, slates: Array, magnitude: float) -> None:
    """`scan_doubles` for under 2²⁴ rows, with −1 where float32 leaves a doubt. `magnitude` bounds the features."""
    error = (search.dim() + 4) * 2.0**-22 * search.dim() * magnitude if 1 / _RANGE < magnitude < _RANGE else math.inf
    _scan(queries, search, slates, error, np.float32, simd.splat(float32(0.0), SINGLES_ABREAST))


@allocating
def _scan(queries: Queries, search: Search, slates: Array, error: float, dtype: Any, zero: Any) -> None:
    """`error` times a query's largest magnitude bounds the rounding of two scores, or is 0 if they are exact."""
    dim, count = search.dim(), search.count()
    strip = np.empty((max(_STRIP_ENTRIES // dim & -4, _LEAST_STRIP), dim), dtype)
    lanes = _LINE_BYTES // strip.itemsize
    shape = (len(slates) + lanes - 1) // lanes, dim + RESULTS, lanes
    room = np.zeros((shape[0] * shape[1] + 1) * lanes, dtype)
    room = room[-np.int64(room.ctypes.data) % _LINE_BYTES // strip.itemsize :]
    panels = room[: shape[0] * shape[1] * lanes].reshape(shape)
    for number in range(len(slates)):
        queries.load(number)
        column = panels[number // lanes, :, number % lanes]
        for j in range(dim):
            column[j] = queries.query[j]
        column[dim + TOP] = column[dim + SECOND] = -math.inf
    for first in range(0, count, len(strip)):
        rows = _read(search, first, strip)
        for panel in range(len(panels)):
            raise_tops(rows, first, panels[panel], zero)
    for number in range(len(slates)):
        queries.load(number)
        results, size = panels[number // lanes, dim:, number % lanes], largest_magnitude(queries.query)
        is_sure = error == 0.0 or (1 / _RANGE < size < _RANGE and results[TOP] - results[SECOND] > error * size)
        slates[number, 0] = _best_of_four(search, int(results[START]), queries.query) if is_sure else -1


@inlined
def _read(search: Search, first: int, strip: Array) -> Array:
    """The next fours of rows, with NaN in those that are barred or beyond the end."""
    matrix, count = search.scan.rows, min(len(strip), search.count() - first)
    if len(matrix.singles):
        copy_rows(strip[:count], matrix.singles, first)
    else:
        copy_rows(strip[:count], matrix.doubles, first)
    rows = strip[: simd.whole_fours(count)]
    for row in range(count * search.scan.leaders.filter.is_open, len(rows)):
        if not search.allows(first + row):
            rows[row, 0] = math.nan
    return rows


@inlined
def _best_of_four(search: Search, start: int, query: Array) -> int:
    scores, best, top = search.scan.rows.score_four(four_from(start, search.count()), query), -1, -math.inf
    for index in range(start, min(start + 4, search.count())):
        score = simd.lane(scores, index - start) if search.scan.leaders.allows(index) else -math.inf
        best, top = (index, score) if score > top else (best, top)
    return best
