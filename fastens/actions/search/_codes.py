"""A catalogue rounded to a byte for each entry, and a large one also to half a byte. All searches share it."""

import math

import numpy as np
from numba import uint64

from fastens._runtime import Array, State, aligned_zeros, inlined, outlined, shared
from fastens.actions.search._frame import Frame, Probe, round_off
from fastens.actions.search._scan import Matrix
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK, largest_norm
from fastens.kernels.products import dot

MISFIT = 2.0**90
"""The scale of a row that is too far out to be rounded, and more than any other row's bound."""

_LARGEST_FINE, _LARGEST_COARSE = 127.0, 7.49
_SCALE_RANGE = 2.0**40
_COARSE_FROM = 2**21  # entries; fewer come quickly enough from the cache
_COARSE_LEAST_DIM = 8


class Rounding(State):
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
            _, error, four_codes = round_off(exact, self.offset)
            word = word | four_codes << 4 if four & shift else four_codes
            words[uint64((four >> shift) * BLOCK + index % BLOCK)] = word
            norms, errors = simd.multiply_add(exact, exact, norms), simd.multiply_add(error, error, errors)
        roots = simd.sqrt(simd.totals(norms, errors, zero, zero))
        self.norm, self.error = max(self.norm, simd.lane(roots, 0)), max(self.error, simd.lane(roots, 1))

    @inlined
    def margin(self, probe: Probe) -> float:
        """All that rounding may have taken from a row's product, in steps of its codes."""
        return self.error * (probe.factor * probe.length + probe.rounding) + self.norm * probe.rounding + 1.0

    @inlined
    def bias(self, probe: Probe) -> int:
        """Added to a row's product, it takes off the offset and makes an upper bound."""
        return int(self.margin(probe) + 1.0) - int(self.offset * probe.total)


class Codes(State):
    frame: Frame
    fine: Rounding
    coarse: Rounding
    extent: float  # the largest ‖z‖
    searcher: int  # the address of `search_screened`
    row: Array

    def __init__(self, frame: Frame, features: Array, searcher: int) -> None:
        """With room for these rows, none of them encoded yet."""
        count, dim = features.shape
        has_coarse = features.size >= _COARSE_FROM and dim >= _COARSE_LEAST_DIM
        fine, coarse = Rounding(count, dim, 1), Rounding(count * has_coarse, dim, 2)
        super().__init__(
            frame=frame, fine=fine, coarse=coarse, extent=0.0, searcher=searcher, row=np.zeros(simd.padded(dim))
        )

    @outlined
    def encode(self, rows: Matrix, indices: Array) -> int:
        """Returns how many of these rows are misfits, which every search has to score."""
        misfits, row = 0, self.row
        for place in range(indices.size):
            rows.read(indices[place], row)
            top = max(self.frame.transform(row), 1.0 / _SCALE_RANGE)
            length = math.sqrt(dot(row, row))
            self.extent = max(self.extent, length)
            fine, coarse = max(top / _LARGEST_FINE, length / largest_norm(row.size)), top / _LARGEST_COARSE
            if not top < _SCALE_RANGE:
                misfits, fine, coarse, self.extent = misfits + 1, MISFIT, MISFIT, math.inf
                for j in range(row.size):
                    row[j] = 0.0
            self.fine.put(indices[place], row, fine)
            if self.coarse.scales.size:
                self.coarse.put(indices[place], row, coarse)
        return misfits
