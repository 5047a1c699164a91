"""The rows that lie furthest along recent queries, among which most searches end.

If the list runs out before the proof holds, the whole catalogue is screened. Any change to it drops the list.
"""

import math

import numpy as np

from fastens._runtime import Array, inlined, outlined
from fastens.actions.search._bands import ALL_BANDS, Bands
from fastens.actions.search._quantize import QuantizedCatalogue, QuantizedQuery
from fastens.actions.search._quantized_scan import QuantizedScan
from fastens.actions.search._scan import Scan
from fastens.kernels import simd
from fastens.kernels.products import combine, dot, rescale
from fastens.kernels.quantized import BLOCK

_SHARE = 12  # a shortlist holds at most one row in this many
_FROM = 4096  # rows
_MOST_DIM = 128  # beyond, the best rows lie too far from any query for the proof to work
_SAMPLE = 32  # blocks
_FIRST_BLOCKS = 8
_MEMORY = 0.9  # of the running means, for each query
_BREAK_EVEN = 16  # scans to spend before a rebuild, which costs about as much


def shortlist_blocks(dim: int, rows: int) -> int:
    return rows // (_SHARE * BLOCK) if rows >= _FROM and dim <= _MOST_DIM else 0


class Shortlist(Bands):
    """The first bands along the mean direction of recent queries."""

    mean_direction: Array
    mean_level: float
    spent: int  # rows read since the last rebuild
    query: Array

    def __init__(self, dim: int, rows: int) -> None:
        zeros = np.zeros(simd.padded(dim))
        super().__init__(dim, shortlist_blocks(dim, rows), spent=0, mean_level=0.0, mean_direction=zeros, query=zeros)

    @inlined
    def forget(self) -> None:
        self.bands = self.spent = 0

    @outlined
    def settle(self, codes: QuantizedCatalogue, screen: QuantizedScan, scan: Scan) -> bool:
        """Search the list from its top. True if that proves the best rows right for the whole catalogue."""
        total, best, query = scan.rows.count, scan.best, screen.query
        if self.spent > _BREAK_EVEN * total:
            self._rebuild(codes, total)
        if self.bands:
            count, block, stop, cosine = self.ends[self.bands - 1], 0, _FIRST_BLOCKS, self.cosine(query)
            screen.start(codes.fine, best.floor)
            while block * BLOCK < count:
                block = screen.sweep(self.packed, self.scales, block, min(stop, self.blocks_of(self.bands)))
                screen.offer_held(scan, self.order, count)
                bands = self.bands_needed(cosine, query.least_level(best.floor))
                needed = self.blocks_of(min(bands, self.bands))
                if bands <= self.bands and needed <= block:
                    self.spent += block * BLOCK
                    return True
                stop = min(needed, 4 * block)
            best.clear(best.key, best.floor)  # the full pass meets these rows again
        self.spent += total
        return False

    @inlined
    def remember(self, query: QuantizedQuery, floor: float) -> None:
        rescale(self.mean_direction, _MEMORY, self.mean_direction)
        combine(self.mean_direction, (1.0 - _MEMORY) / query.length, query.direction, self.mean_direction)
        self.mean_level = _MEMORY * self.mean_level + (1.0 - _MEMORY) * max(query.least_level(floor), 0.0)

    @outlined
    def _rebuild(self, codes: QuantizedCatalogue, total: int) -> None:
        """List the rows along the mean query, unless a sample shows that the list would settle too little."""
        self.forget()
        for j in range(self.query.size):
            self.query[j] = self.mean_direction[j] * codes.standardizer.inverse_spread[j]
        if self.aim(codes, self.query):
            needed = self.bands_needed(math.sqrt(dot(self.mean_direction, self.mean_direction)), self.mean_level)
            stride = max(total // (BLOCK * _SAMPLE), 1)
            bands = self.count(codes, (0, total), stride, ALL_BANDS - 1) if needed < ALL_BANDS else 0
            if bands >= needed:
                self.fill(codes, (0, total), bands)
