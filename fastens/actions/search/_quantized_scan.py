"""One query's pass over the codes. It bounds every row's score, and scores the rows with the best bounds first.

That raises the floor before the rest are looked at. Nothing is ruled out where the scores vary far less than the
columns do, as among near-copies of a few rows; every row is then scored.
"""

import math
from typing import Any

import numpy as np
from numba import float32, uint64

from fastens._runtime import Array, State, compiled, inlined, outlined
from fastens.actions.search._filter import CHUNK
from fastens.actions.search._quantize import QuantizedQuery, QuantizedRows
from fastens.actions.search._scan import Scan
from fastens.kernels import simd
from fastens.kernels.quantized import BLOCK, TOPS, byte_dots, fold_block, load_halves, nibble_dots

HELD = 64
"""The most blocks whose bounds wait to be looked at."""

_ALL = np.uint64(2**64 - 1)
_USUAL_REACH = 2.0  # times the least scale that a standardised row may have: a little above that of most
_WIDEST = 0.15  # of the scores' spread; a wider window costs more scoring than the second look that it saves
_DENSE = 24  # with more rows than this in a block, scoring them all is quicker
_BY_LANES = 40  # up to this rank, the lanes' largest bounds nearly are the largest bounds


@inlined
def bounds_of(sums: Any, scales: Any) -> Any:
    return simd.multiply(simd.convert(scales, sums), scales)


@inlined
def _load(bounds: Array, index: Any) -> Any:
    return simd.load(simd.splat(float32(0.0), BLOCK), bounds, index)


class QuantizedScan(State):
    query: QuantizedQuery
    is_coarse: int
    bias: int
    cut: float  # a row with a lower bound cannot end among the best
    window: float  # about how far the cut ends up below the k-th bound
    held: int
    bounds: Array  # of each held block
    tops: Array  # the largest of each four of them
    blocks: Array
    sample: Array
    scored: int  # rows, for this query
    coarse_pause: int  # how many more queries skip the coarse codes, since they last ruled out too little

    def __init__(self, dim: int, held: int) -> None:
        super().__init__(
            **dict.fromkeys(("is_coarse", "bias", "held", "scored", "coarse_pause"), 0),
            cut=0.0,
            window=0.0,
            query=QuantizedQuery(dim),
            blocks=np.zeros(held, np.int64),
            sample=np.zeros(BLOCK if held else 0, np.float32),
            bounds=np.zeros(held * BLOCK, np.float32),
            tops=np.zeros((held + 3) * TOPS, np.float32),
        )

    @inlined
    def start(self, rounding: QuantizedRows, floor: float) -> None:
        query = self.query
        self.is_coarse, self.bias, self.held, self.scored = rounding.planes == 2, rounding.bias(query), 0, 0
        usual = _USUAL_REACH * math.sqrt(query.direction.size) / rounding.norm * rounding.margin(query)
        self.window = 0.0 if self.is_coarse else min(_WIDEST * query.factor * query.length, usual)
        self.cut = query.cut(floor)

    @inlined
    def hold(self, block: int, bounds: Any) -> None:
        tops, held = fold_block(bounds), self.held
        if simd.lanes_at_least(tops, float32(self.cut)):
            self._put(held, block, bounds, tops)
            self.held = held + 1

    @inlined
    def _put(self, place: int, block: int, bounds: Any, tops: Any) -> None:
        simd.store(self.bounds, place * BLOCK, bounds)
        simd.store(self.tops, place * TOPS, tops)
        self.blocks[uint64(place)] = block

    @outlined
    def sweep(self, packed: Array, scales: Array, start: int, stop: int) -> int:
        """Bound the blocks from `start` on, until `stop` or until no more can be held. Returns where it ended."""
        weights, bias, block = (self.query.weights,), (self.bias,), start
        cut, held = float32(self.cut), self.held
        while block < stop and held < HELD:
            if self.is_coarse:
                sums = nibble_dots(packed, block, weights, bias)
            else:
                sums = byte_dots(packed, block, weights, bias)
            bounds = bounds_of(sums[0], load_halves(scales, block * BLOCK))
            tops = fold_block(bounds)
            self._put(held, block, bounds, tops)  # with no branch, as it would often be a guess
            block, held = block + 1, held + (simd.lanes_at_least(tops, cut) != 0)
        self.held = held
        return block

    @outlined
    def offer_held(self, scan: Scan, order: Array, count: int) -> None:
        """Offer the held rows that may win. They lie among `count` places, which hold the rows `order` if given.

        The best bounds go first, as their scores raise the cut to nearly its final height.
        """
        best, ceiling = scan.best, math.inf
        rank, spread = best.size, self.query.factor * self.query.length
        while self.held and self.cut < ceiling:
            is_searching = not best.is_full() or ceiling - self.cut > spread  # as the cut may yet rise far
            level = max(self._level(rank) - self.window, self.cut) if is_searching else self.cut
            if level < ceiling:
                self._offer_between(level, ceiling, scan, order, count)
                self.cut = self.query.cut(best.floor)
            ceiling, rank = min(level, ceiling), 4 * rank
        self.held = 0

    @inlined
    def _level(self, rank: int) -> float:
        """About the bound that has this rank among those held."""
        if rank <= _BY_LANES and 4 * rank <= TOPS * self.held:
            for place in range(self.held, simd.whole_fours(self.held)):
                simd.store(self.tops, place * TOPS, simd.splat(float32(-math.inf), TOPS))
            sample = _load(self.tops, 0)
            for place in range(4, self.held, 4):
                sample = simd.maximum(_load(self.tops, place * TOPS), sample)
            if rank == 1:
                return simd.largest(sample)
        else:
            sample, rank = _load(self.bounds, (self.held >> 1) * BLOCK), (rank - 1) // self.held + 1
        simd.store(self.sample, 0, sample)
        level, left = -math.inf, _ALL
        while left:  # quickselect, with a bit for each lane that is still in question
            pivot = simd.item(self.sample, simd.lowest_bit(left))
            bits = simd.lanes_at_least(sample, pivot)
            excess = simd.count_bits(bits) - rank
            if 0 <= excess <= rank >> 3:
                return pivot
            level = pivot if excess > 0 else level
            left &= ~(simd.lanes_at_least(simd.multiply(sample, float32(-1.0)), -pivot) if excess > 0 else bits)
        return level

    @compiled
    def _offer_between(self, level: float, ceiling: float, scan: Scan, order: Array, count: int) -> None:
        places, marked = scan.places, uint64(0)
        for place in range(self.held):  # with no branch, as each would be a guess
            places[marked], tops = place, simd.load(simd.splat(float32(0.0), TOPS), self.tops, place * TOPS)
            marked += uint64(simd.lanes_at_least(tops, float32(level)) != 0)
        indices, listed = scan.indices, 0
        takes_blocks = ceiling == math.inf or scan.best.size == 1  # a row offered twice could take two places
        for mark in range(marked):
            bounds, first = _load(self.bounds, places[mark] * BLOCK), simd.item(self.blocks, places[mark]) * BLOCK
            bits = simd.lanes_at_least(bounds, float32(level))
            if ceiling < math.inf:
                bits &= ~simd.lanes_at_least(bounds, float32(ceiling))
            if simd.count_bits(bits) > _DENSE and takes_blocks and order.size == 0:
                self.scored += BLOCK
                scan.offer_range(first, min(first + BLOCK, count))
                simd.store(self.bounds, places[mark] * BLOCK, simd.splat(float32(-math.inf), BLOCK))
                continue
            if count - first < BLOCK:
                bits &= (uint64(1) << uint64(count - first)) - uint64(1)
            while bits:
                index, bits = first + simd.lowest_bit(bits), bits & (bits - uint64(1))
                indices[uint64(listed)] = index = simd.item(order, index) if order.size else index
                listed += scan.best.allows(index)
            if listed > CHUNK - BLOCK:
                scan.offer_listed(listed)
                self.scored, listed = self.scored + listed, 0
        scan.offer_listed(listed)
        self.scored += listed


@outlined
def sweep_four(
    a: QuantizedScan, b: QuantizedScan, c: QuantizedScan, d: QuantizedScan, fine: QuantizedRows, start: int, stop: int
) -> None:
    """`sweep` for four queries that have room for these blocks, and share each load of the fine codes."""
    packed, halves = fine.packed, fine.scales
    weights, biases = (
        (a.query.weights, b.query.weights, c.query.weights, d.query.weights),
        (a.bias, b.bias, c.bias, d.bias),
    )
    for block in range(start, stop):
        sums, scales = byte_dots(packed, block, weights, biases), load_halves(halves, block * BLOCK)
        a.hold(block, bounds_of(sums[0], scales))
        b.hold(block, bounds_of(sums[1], scales))
        c.hold(block, bounds_of(sums[2], scales))
        d.hold(block, bounds_of(sums[3], scales))
