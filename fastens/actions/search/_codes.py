"""A catalogue rounded to a byte for each entry, and a large one also to half a byte. All searches share it."""

import math

import numpy as np
from numba import uint64

from fastens._runtime import Array, State, aligned_zeros, inlined, outlined, shared
from fastens.actions.search._copies import Copies
from fastens.actions.search._frame import FARTHEST, Frame, Probe, round_off
from fastens.actions.search._hubs import SAMPLE, Hubs
from fastens.actions.search._scan import Matrix
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK, largest_norm
from fastens.kernels.products import clear, dot, largest_magnitude

MISFIT = 2.0**90
"""The scale of a row that is too far out to be rounded, and more than any other row's bound."""

_LARGEST_FINE, _LARGEST_COARSE = 127.0, 7.49
_HUBS_FROM = 512  # rows; among fewer, seeking crowds would cost more than the codes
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
    rows: Matrix
    frame: Frame
    hubs: Hubs
    copies: Copies
    fine: Rounding
    coarse: Rounding
    extent: float  # the largest ‖z‖; infinite where a shortlist would not pay, as with misfits or hubs
    searcher: int  # the address of `search_screened`
    row: Array

    def __init__(self, features: Array, indices: Array, searcher: int) -> None:
        """With room for all the features, and fitted to those at `indices`. None is encoded yet."""
        count, dim = features.shape
        has_coarse = features.size >= _COARSE_FROM and dim >= _COARSE_LEAST_DIM
        super().__init__(
            rows=Matrix(features),
            frame=Frame(features, indices),
            hubs=Hubs(count, dim),
            copies=Copies(count, dim),
            fine=Rounding(count, dim, 1),
            coarse=Rounding(count * has_coarse, dim, 2),
            extent=0.0,
            searcher=searcher,
            row=np.zeros(simd.padded(dim)),
        )
        if indices.size:
            self._fit(indices, np.zeros((SAMPLE if indices.size >= _HUBS_FROM else 3, simd.padded(dim))))

    @outlined
    def _fit(self, indices: Array, work: Array) -> None:
        self.frame.fit(self.rows, indices, work)
        if len(work) == SAMPLE:
            self.hubs.fit(self.frame, self.rows, indices, work)
        self.extent = math.inf if self.hubs.count > 1 else 0.0

    @inlined
    def is_crowded(self) -> bool:
        """Whether many rows are equal or nearly so."""
        return self.hubs.count > 1 or 2 * self.copies.found > self.copies.seen

    @outlined
    def encode(self, indices: Array) -> int:
        """Returns how many of these rows are misfits, which every search has to score."""
        misfits, row = 0, self.row
        self.copies.forget(indices)
        for place in range(indices.size):
            index = indices[place]
            self.rows.read(index, row)
            self.copies.note(self.rows, index, row)
            top = self.frame.transform(row)
            if not top < FARTHEST:
                misfits, self.extent = misfits + 1, math.inf
                clear(row)
            if self.hubs.count > 1:
                self.hubs.house(index, row)
            length = math.sqrt(dot(row, row))
            self.extent = max(self.extent, length)
            fine = coarse = MISFIT
            if top < FARTHEST:
                top = max(largest_magnitude(row) if self.hubs.count > 1 else top, 1.0 / FARTHEST)
                fine, coarse = max(top / _LARGEST_FINE, length / largest_norm(row.size)), top / _LARGEST_COARSE
            self.fine.put(index, row, fine)
            if self.coarse.scales.size:
                self.coarse.put(index, row, coarse)
        return misfits
