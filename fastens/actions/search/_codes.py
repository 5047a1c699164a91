"""A catalogue rounded to a byte for each entry, and a large one also to half a byte. All searches share it."""

import math

import numpy as np
from numba import int32

from fastens._runtime import Array, State, aligned_zeros, inlined, outlined, shared
from fastens.actions.search._frame import Frame, Probe, round_off
from fastens.actions.search._scan import Rows
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK

COARSE_STEP = 17.0
"""In steps of the fine codes, which lie within ±127; so the coarse ones lie within ±7."""

MISFIT = 2.0**90
"""The scale of a row that is too far out to be rounded, and more than any other row's bound."""

_LARGEST_CODE = 127.0
_FINE_OFFSET, _COARSE_OFFSET = 128.0, 8.0  # the instruction wants unsigned codes
_SCALE_RANGE = 2.0**40
_COARSE_FROM = 2**20  # entries; fewer come quickly enough from the cache
_COARSE_LEAST_DIM = 8


class Codes(State):
    """Each row is z = scale · y, and its codes are y, rounded. The norms only grow as rows are added."""

    frame: Frame
    fine: Array
    coarse: Array
    scales: Array  # the upper halves of float32
    fine_error: float  # the largest norm of a row's rounding error
    coarse_error: float
    norm: float  # the largest ‖y‖
    radius: float  # the largest ‖z‖
    searcher: int  # the address of `search_screened`
    row: Array

    def __init__(self, frame: Frame, features: Array, searcher: int) -> None:
        """With room for these rows, none of them encoded yet."""
        dim, blocks = features.shape[1], -(-len(features) // BLOCK)
        words, has_coarse = simd.padded(dim) // 4, features.size >= _COARSE_FROM and dim >= _COARSE_LEAST_DIM
        super().__init__(
            frame=frame,
            fine=shared(aligned_zeros((blocks, words * BLOCK), np.int32)),
            coarse=shared(aligned_zeros((blocks * has_coarse, -(-words // 2) * BLOCK), np.int32)),
            scales=shared(aligned_zeros((blocks * BLOCK,), np.uint16)),
            **dict.fromkeys(("fine_error", "coarse_error", "norm", "radius"), 0.0),
            searcher=searcher,
            row=np.zeros(simd.padded(dim)),
        )

    @outlined
    def encode(self, rows: Rows, indices: Array) -> int:
        """Returns how many of these rows are misfits, which every search has to score."""
        misfits = 0
        for place in range(indices.size):
            index = indices[place]
            rows.read(index, self.row)
            least = max(self.frame.transform(self.row) / _LARGEST_CODE, 1.0 / _SCALE_RANGE)
            if not least < _SCALE_RANGE:
                misfits, least, self.radius = misfits + 1, MISFIT, math.inf
                for j in range(self.row.size):
                    self.row[j] = 0.0
            self.scales[index] = half = (np.float32(least).view(np.uint32) >> 16) + 1  # rounded up
            self._round(index, float(np.uint32(half << 16).view(np.float32)))
        return misfits

    @inlined
    def _round(self, index: int, scale: float) -> None:
        row, fine, coarse, block, lane, gain = (
            self.row,
            self.fine,
            self.coarse,
            index // BLOCK,
            index % BLOCK,
            1.0 / scale,
        )
        norms = errors = coarse_errors = zero = simd.splat(0.0, 4)
        low = int32(0)
        for word in range(row.size >> 2):
            exact = simd.multiply(gain, simd.load(zero, row, 4 * word))
            _, error, fine[block, word * BLOCK + lane] = round_off(exact, _FINE_OFFSET)
            norms, errors = simd.multiply_add(exact, exact, norms), simd.multiply_add(error, error, errors)
            if len(coarse):
                _, error, nibbles = round_off(simd.multiply(exact, 1.0 / COARSE_STEP), _COARSE_OFFSET)
                coarse[block, (word >> 1) * BLOCK + lane] = low | nibbles << 4 if word & 1 else nibbles
                low, coarse_errors = nibbles, simd.multiply_add(error, error, coarse_errors)
        roots = simd.sqrt(simd.totals(norms, errors, coarse_errors, zero))
        self.norm, self.radius = max(self.norm, simd.lane(roots, 0)), max(self.radius, scale * simd.lane(roots, 0))
        self.fine_error = max(self.fine_error, simd.lane(roots, 1))
        self.coarse_error = max(self.coarse_error, simd.lane(roots, 2))

    @inlined
    def margin(self, probe: Probe, is_coarse: bool) -> float:
        """All that rounding may have taken from a row's product, in steps of its codes."""
        error, norm = (self.coarse_error, self.norm / COARSE_STEP) if is_coarse else (self.fine_error, self.norm)
        return error * (probe.factor * probe.length + probe.rounding) + norm * probe.rounding + 1.0

    @inlined
    def bias(self, probe: Probe, is_coarse: bool) -> int:
        """Added to a row's product, it takes off the codes' offset and makes an upper bound."""
        offset = _COARSE_OFFSET if is_coarse else _FINE_OFFSET
        return int(self.margin(probe, is_coarse) + 1.0) - int(offset * probe.total)
