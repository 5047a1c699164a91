"""Many points on the unit sphere at once, from normals drawn 32 at a time by Box and Muller's transform.

The normals are float32, with tails to 6.5 sd. Rows are normalised in float64.
"""

import math
from typing import Any

import numpy as np
from numba import float32, int32, uint64

from fastens._runtime import Array, compiled, inlined
from fastens.kernels import simd
from fastens.kernels.products import four_from, load_four, store_four
from fastens.kernels.random import step_wide

_STREAMS = 8
_PAIRS = 16
SPARE = 8
"""`fill_directions` may write this many entries past the last row."""

_ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))
_NEVER_ZERO = 1e-30  # added to each normal, so that every row has a direction


def new_streams() -> Array:
    """Eight SFC64 streams, one in each column, for `random.seed_wide` to start."""
    return np.zeros((4, _STREAMS), np.uint64)


def new_normals(size: int) -> Array:
    """Room for the normals of rows with `size` entries in all."""
    return np.zeros(simd.padded(size + SPARE, 2 * _PAIRS) if size else 0, np.float32)


@inlined
def _step(state: Any) -> Any:
    """Sixteen random int32, and the next state."""
    words, state = step_wide(state)
    return simd.reinterpret(simd.splat(int32(0), _PAIRS), words), state


@inlined
def _signed_radii(bits: Any) -> Any:
    """±√(−2 log u). The low 31 bits give u = 2^(exponent − 31) · m, with m between √½ and √2."""
    singles = simd.splat(float32(0.0), _PAIRS)
    number = simd.reinterpret(bits, simd.convert(singles, simd.maximum(simd.both(bits, 2**31 - 1), 1)))
    exponent = simd.shift_right(simd.add(number, -_ROOT_HALF), 23)
    m = simd.reinterpret(singles, simd.add(simd.both(simd.add(number, -_ROOT_HALF), 2**23 - 1), _ROOT_HALF))
    s = simd.divide(simd.add(m, -1.0), simd.add(m, 1.0))  # log m = 2 artanh s
    q = simd.multiply(s, s)
    series = simd.multiply_add(q, simd.multiply_add(q, simd.multiply_add(q, -4 / 7, -4 / 5), -4 / 3), -4.0)
    powers = simd.multiply(simd.convert(singles, simd.add(exponent, -31)), -2 * math.log(2.0))
    radii = simd.reinterpret(bits, simd.sqrt(simd.absolute(simd.multiply_add(s, series, powers))))
    return simd.reinterpret(singles, simd.xor(radii, simd.both(bits, -(2**31))))


@compiled
def fill_normals(streams: Array, out: Array) -> None:
    """Fill a float32 vector whose length is a multiple of 32."""
    state = load_four(streams, 0, 0, simd.splat(uint64(0), _STREAMS))
    for first in range(0, out.size, 2 * _PAIRS):
        bits, state = _step(state)
        radii = _signed_radii(bits)
        bits, state = _step(state)
        # Half a circle, as the radius has a sign. There Taylor's series are as exact as float32.
        angle = simd.multiply(simd.convert(radii, bits), math.pi * 2.0**-32)
        q = simd.multiply(angle, angle)
        sine = simd.multiply_add(q, simd.multiply_add(q, -1 / 39916800, 1 / 362880), -1 / 5040)
        sine = simd.multiply_add(q, simd.multiply_add(q, simd.multiply_add(q, sine, 1 / 120), -1 / 6), 1.0)
        cosine = simd.multiply_add(q, simd.multiply_add(q, 1 / 479001600, -1 / 3628800), 1 / 40320)
        cosine = simd.multiply_add(q, simd.multiply_add(q, simd.multiply_add(q, cosine, -1 / 720), 1 / 24), -0.5)
        simd.store(out, first, simd.multiply_add(simd.multiply(radii, angle), sine, _NEVER_ZERO))
        simd.store(out, first + _PAIRS, simd.multiply_add(radii, simd.multiply_add(q, cosine, 1.0), _NEVER_ZERO))
    store_four(streams, 0, 0, state)


@inlined
def _add_squares(total: Any, normals: Array, start: int, kept: Any) -> Any:
    part = simd.load(total, normals, start)
    return simd.multiply_add(simd.multiply(part, kept), part, total)


@inlined
def _scale_row(out: Array, normals: Array, start: int, dim: int, factor: float) -> None:
    """What spills over the row's end is overwritten by the next row."""
    like = simd.splat(0.0, SPARE)
    for j in range(start, start + dim, SPARE):
        simd.store(out, j, simd.multiply(factor, simd.load(like, normals, j)))


_RAMP = np.arange(SPARE, dtype=np.float64)


@compiled
def fill_directions(streams: Array, normals: Array, out: Array, count: int, dim: int) -> None:
    """Write `count` unit vectors of length `dim`, end to end, into the vector `out`. `normals` is scratch."""
    fill_normals(streams, normals)
    zero, whole = simd.splat(0.0, SPARE), (dim - 1) & -SPARE
    kept = simd.where_above(float(dim - whole), simd.load(zero, _RAMP, 0), 1.0)
    for row in range(0, count, 4):
        rows = four_from(row, count)
        i, j, k, m = rows[0] * dim, rows[1] * dim, rows[2] * dim, rows[3] * dim
        a, b = _add_squares(zero, normals, i + whole, kept), _add_squares(zero, normals, j + whole, kept)
        c, d = _add_squares(zero, normals, k + whole, kept), _add_squares(zero, normals, m + whole, kept)
        for at in range(0, whole, SPARE):
            a, b = _add_squares(a, normals, i + at, 1.0), _add_squares(b, normals, j + at, 1.0)
            c, d = _add_squares(c, normals, k + at, 1.0), _add_squares(d, normals, m + at, 1.0)
        factors = simd.divide(1.0, simd.sqrt(simd.totals(a, b, c, d)))
        _scale_row(out, normals, i, dim, simd.lane(factors, 0))
        _scale_row(out, normals, j, dim, simd.lane(factors, 1))
        _scale_row(out, normals, k, dim, simd.lane(factors, 2))
        _scale_row(out, normals, m, dim, simd.lane(factors, 3))
