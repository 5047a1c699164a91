"""Rows in order of how far they lie along a direction, and the proof that those further down cannot reach a score.

In the terms of `_quantize`, let a be that direction, the *anchor*. The list is screened from its top, so that every row
not yet read has ⟨z, a⟩ ≤ τ and ‖z‖ ≤ R. If v makes the angle φ with a, and cos ψ = (f − ⟨c, q⟩ − s) / (R ‖v‖), then a
row that reaches the floor f has

    ⟨z, a⟩ ≥ R cos(φ + ψ).

Once τ is below that, less a margin for rounding, the search is over.
"""

import math
from typing import Any

import numpy as np
from numba import float32, uint64

from fastens._runtime import Array, State, inlined, outlined
from fastens.actions.search._quantize import QuantizedCatalogue, QuantizedQuery
from fastens.actions.search._quantized_scan import bounds_of
from fastens.kernels import simd
from fastens.kernels.products import dot
from fastens.kernels.quantized import BLOCK, byte_dots, load_halves

ALL_BANDS = 129
"""The last band holds all the rows that point away from the anchor."""
_BANDS = ALL_BANDS - 1
_TOP = _BANDS - 1e-3  # so that rounding can only put a row in too early a band


@inlined
def _level_needed(cosine: float, level: float, extent: float) -> float:
    """How far along the anchor a row in the ball of `extent` must lie to reach `level` along a query."""
    share = min(max(level / extent, -1.0), 1.0)
    if cosine + share <= 0.0:
        return -math.inf
    sines = math.sqrt(max(1.0 - cosine * cosine, 0.0) * (1.0 - share * share))
    return extent * (cosine * share - sines - 4e-6)  # near 0 a sine keeps only half its digits


class Bands(State):
    """A copy of some rows' codes, in bands. No row of band b or beyond has a level above extent · (1 − b / _BANDS)."""

    anchor: QuantizedQuery
    bias: int
    extent: float
    bands: int  # how many are listed
    ends: Array  # of each band in the list
    order: Array
    packed: Array
    scales: Array
    depths: Array

    def __init__(self, dim: int, blocks: int, **fields: Any) -> None:
        super().__init__(
            **{"extent": 0.0, "bias": 0, "bands": 0},
            **fields,
            anchor=QuantizedQuery(dim),
            ends=np.zeros(ALL_BANDS if blocks else 0, np.int64),
            depths=np.zeros(BLOCK if blocks else 0, np.float32),
            order=np.zeros(blocks * BLOCK, np.int64),
            scales=np.zeros(blocks * BLOCK, np.uint16),
            packed=np.zeros((blocks, simd.padded(dim) // 4 * BLOCK), np.int32),
        )

    @inlined
    def aim(self, codes: QuantizedCatalogue, direction: Array) -> bool:
        """Drop the list, and take a query as the anchor of the next. False if it has no bounds."""
        self.bands, self.extent = 0, codes.extent
        if not self.anchor.quantize(direction, codes.standardizer):
            return False
        self.bias = codes.fine.bias(self.anchor)  # fixed, as another thread may be adding rows
        return True

    @inlined
    def cosine(self, query: QuantizedQuery) -> float:
        return dot(self.anchor.direction, query.direction) / (self.anchor.length * query.length)

    @inlined
    def bands_needed(self, cosine: float, level: float) -> int:
        """How many bands hold every row that may reach `level` along a query at this angle to the anchor."""
        share = _level_needed(cosine, level, self.extent) / self.extent
        return max(int((1.0 - share) * _BANDS), 0) + 1 if share > 0.0 else ALL_BANDS

    @inlined
    def blocks_of(self, bands: int) -> int:
        """Of the list, that hold these bands."""
        return (self.ends[bands - 1] + BLOCK - 1) // BLOCK

    @inlined
    def count(self, codes: QuantizedCatalogue, rows: tuple[int, int], stride: int, bands: int) -> int:
        """Set the ends of at most this many bands, over one block in `stride`. Returns how many there is room for."""
        ends = self.ends
        for band in range(bands):
            ends[band] = 0
        self._distribute(codes, rows, stride, bands, False)
        for band in range(bands):
            ends[band] += ends[band - 1] if band else 0
            if ends[band] > self.order.size // stride:
                return band
        return bands

    @outlined
    def fill(self, codes: QuantizedCatalogue, rows: tuple[int, int], bands: int) -> None:
        """List those of a range of rows that lie in the first bands, as many as there is room for."""
        ends, bands = self.ends, self.count(codes, rows, 1, bands)
        for band in range(bands - 1, -1, -1):
            ends[band] = ends[band - 1] if band else 0
        self._distribute(codes, rows, 1, bands, True)  # which moves each band's start to its end
        self.bands = bands

    @outlined
    def _distribute(
        self, codes: QuantizedCatalogue, rows: tuple[int, int], stride: int, bands: int, fills: bool
    ) -> None:
        """Count the rows of the first bands in `ends`, and if `fills`, list each at the place of its count."""
        anchor, ends, packed, fine = self.anchor, self.ends, self.packed, codes.fine
        gain = float32(-_BANDS / (anchor.factor * anchor.length * self.extent))
        for block in range(rows[0] // BLOCK, (rows[1] + BLOCK - 1) // BLOCK, stride):
            sums = byte_dots(fine.packed, block, (anchor.weights,), (self.bias,))[0]
            depths = simd.multiply_add(bounds_of(sums, load_halves(fine.scales, block * BLOCK)), gain, _TOP)
            depths = simd.minimum(simd.maximum(depths, float32(0.0)), float32(_BANDS))
            simd.store(self.depths, 0, depths)
            bits = ~simd.lanes_at_least(depths, float32(bands))
            while bits:
                lane, bits = simd.lowest_bit(bits), bits & (bits - uint64(1))
                if block * BLOCK + lane < rows[1]:
                    band = uint64(simd.item(self.depths, lane))
                    place = uint64(ends[band])
                    ends[band] += 1
                    if fills:
                        self.order[place] = index = block * BLOCK + lane
                        self.scales[place] = simd.item(fine.scales, index)
                        target, source = packed[place // uint64(BLOCK), place % uint64(BLOCK) :], fine.packed[block]
                        for word in range(0, source.size, BLOCK):
                            target[uint64(word)] = simd.item(source, word + lane)
