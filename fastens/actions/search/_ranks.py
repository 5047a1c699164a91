"""Where rows of a large catalogue rank under each of many like queries, such as the draws of one policy.

Only rows that reach the lowest score still in question matter. So the catalogue is put in bands along the mean query, a
part at a time, and each query reads from the top until its answer is settled.
"""

import math
from typing import Any

import numpy as np
from numba import float32, uint64

from fastens._runtime import Array, compiled, inlined, outlined
from fastens.actions.search._bands import ALL_BANDS, Bands
from fastens.actions.search._quantize import QuantizedCatalogue, QuantizedQuery
from fastens.actions.search._quantized_scan import bounds_of
from fastens.actions.search._scan import Scan
from fastens.kernels import simd
from fastens.kernels.products import clear, combine
from fastens.kernels.quantized import BLOCK, byte_dots, fold_block, load_halves

SLOTS = 16
"""Of a slate, in one pass."""
RANKED_FROM = 1024
"""Fewer rows are quicker to score under every query."""

_QUERIES = 256
_PART_BYTES = 2**19  # stay in the second-level cache while every query reads them
_MOST_BLOCKS = 256
_SORT_FROM = 32  # queries; sorting costs about as much as a dozen passes
_SAME_ANCHOR = 0.995  # a cosine from which the last list serves nearly as well as a new one
_SCORED_AT_ONCE = 8
_RANKS, _BEST, _TIES = range(3)
_PLACES = np.arange(float(SLOTS))


@inlined
def count_against(scores: Any, marks: Any, above: Any, level: Any) -> Any:
    """In each lane, add 1 to `above` if the score passes the mark, and take 1 from `level` if it falls short."""
    return simd.add(above, simd.where_above(scores, marks, 1.0)), simd.add(level, simd.where_above(marks, scores, -1.0))


@inlined
def share_of_place(above: float, level: float, place: int) -> float:
    """The chance that a row takes this place, if so many rows pass it, so many reach it, and ties are shuffled."""
    return 1.0 / (level - above) if above <= place < level else 0.0


class RankCounter(Bands):
    """The caller writes `queries`. It has room for a catalogue of this many rows."""

    token: int  # of the catalogue whose part is listed
    first: int  # the part's first row
    queries: Array
    query: QuantizedQuery
    mean: Array
    places: Array  # for each query and slot: the last place that is of interest,
    marks: Array  # the score of the slot's row,
    above: Array  # how many rows pass that,
    level: Array  # and how many reach it
    winners: Array

    def __init__(self, dim: int, rows: int) -> None:
        size = simd.padded(dim)
        blocks = min(-(-rows // BLOCK), max(_PART_BYTES // (BLOCK * size or 1), 1), _MOST_BLOCKS)
        count = _QUERIES if blocks else 0
        tables: dict[str, Any] = dict.fromkeys(("places", "marks", "above", "level"), np.zeros((count, SLOTS)))
        tables |= {"queries": np.zeros((count, size)), "mean": np.zeros(size), "winners": np.zeros(count, np.int64)}
        super().__init__(dim, blocks, token=0, first=0, query=QuantizedQuery(dim), **tables)

    @outlined
    def add_slots(self, search: Any, count: int, slate: Array, first: int, keeps_ties: bool, out: Array) -> None:
        """Add to `out` the chance that each of the first queries puts each row of `slate` in its slot.

        `slate` is a part of one, from slot `first` on. If it `keeps_ties`, the first query counts them all.
        """
        for number in range(count):
            simd.store(self.above, (number, 0), simd.splat(0.0, SLOTS))
            simd.store(self.level, (number, 0), simd.splat(0.0, SLOTS))
            last = math.inf if keeps_ties and number == 0 else float(first)
            simd.store(self.places, (number, 0), simd.add(simd.load(simd.splat(0.0, SLOTS), _PLACES, 0), last))
            search.scan.rows.score_fetched(slate, slate.size, self.queries[number], self.marks[number])
            for slot in range(slate.size, SLOTS):
                self.marks[number, slot] = math.inf
        self._walk_parts(search, count, _RANKS, out)
        for number in range(count):
            for slot in range(slate.size):
                out[slot] += share_of_place(self.above[number, slot], self.level[number, slot], first + slot)

    @outlined
    def add_winners(self, search: Any, count: int, out: Array) -> None:
        """Add to `out` the chance that each of the first queries puts each row first."""
        for number in range(count):
            self.marks[number, 0], self.level[number, 0] = -math.inf, 0.0
        self._walk_parts(search, count, _BEST, out)
        has_ties = False
        for number in range(count):
            has_ties |= self.level[number, 0] > 1.0
            if self.level[number, 0] == 1.0:
                out[self.winners[number]] += 1.0
        if has_ties:
            self._walk_parts(search, count, _TIES, out)

    @inlined
    def _floor(self, number: int, task: int) -> float:
        """A row that scores less changes nothing."""
        if task != _RANKS:
            return self.marks[number, 0] if task == _BEST or self.level[number, 0] > 1.0 else math.inf
        zero = simd.splat(0.0, SLOTS)
        above, places = simd.load(zero, self.above, (number, 0)), simd.load(zero, self.places, (number, 0))
        marks = simd.add(simd.load(zero, self.marks, (number, 0)), simd.where_above(above, places, math.inf))
        return -simd.largest(simd.multiply(marks, -1.0))

    @compiled
    def _take(self, scan: Scan, listed: int, number: int, task: int, out: Array) -> None:
        """Score the rows that a query has listed in the scan."""
        indices, scores, zero = scan.indices, scan.scores, simd.splat(0.0, SLOTS)
        scan.rows.score_fetched(indices, listed, self.queries[number], scores)
        if task == _RANKS:
            marks, above = simd.load(zero, self.marks, (number, 0)), simd.load(zero, self.above, (number, 0))
            level = simd.add(simd.load(zero, self.level, (number, 0)), float(listed))
            for i in range(listed):
                above, level = count_against(simd.item(scores, i), marks, above, level)
            simd.store(self.above, (number, 0), above)
            simd.store(self.level, (number, 0), level)
            return
        for i in range(listed):
            if task == _TIES and scores[i] == self.marks[number, 0]:
                out[indices[i]] += 1.0 / self.level[number, 0]
            elif task == _BEST and scores[i] >= self.marks[number, 0]:
                self.level[number, 0] = 1.0 + self.level[number, 0] * (scores[i] == self.marks[number, 0])
                self.marks[number, 0], self.winners[number] = scores[i], indices[i]

    @outlined
    def _walk_parts(self, search: Any, count: int, task: int, out: Array) -> None:
        codes, total = search.arrays.codes, search.count()
        clear(self.mean)
        for number in range(count):
            combine(self.mean, 1.0 / count, self.queries[number], self.mean)
        for first in range(0, total, self.order.size):
            rows = first, min(first + self.order.size, total)
            is_sorted = self.query.quantize(self.mean, codes.standardizer) and self._sort(search, rows, count)
            for number in range(count):
                if self._floor(number, task) < math.inf:
                    self._walk(codes, search.scan, rows, is_sorted, number, task, out)

    @inlined
    def _sort(self, search: Any, rows: tuple[int, int], count: int) -> bool:
        """Whether these rows are now listed along `query`, or near enough."""
        if (self.token, self.first) == (search.token, rows[0]) and self.cosine(self.query) > _SAME_ANCHOR:
            return True
        if count >= _SORT_FROM:
            self.aim(search.arrays.codes, self.mean)
            self.fill(search.arrays.codes, rows, ALL_BANDS)
            self.token, self.first = search.token, rows[0]
        return count >= _SORT_FROM

    @inlined
    def _walk(
        self,
        codes: QuantizedCatalogue,
        scan: Scan,
        rows: tuple[int, int],
        is_sorted: bool,
        number: int,
        task: int,
        out: Array,
    ) -> None:
        """One query's way through a part: down the list or, if there is none, through the codes where they lie."""
        query, count, block = self.query, rows[1] - rows[0], 0
        has_bounds = query.quantize(self.queries[number], codes.standardizer)
        bias, cosine = codes.fine.bias(query), self.cosine(query) if has_bounds and is_sorted else -1.0
        packed = self.packed if is_sorted else codes.fine.packed[rows[0] // BLOCK :]
        scales = self.scales if is_sorted else codes.fine.scales[rows[0] :]
        floor = self._floor(number, task)
        while floor < math.inf:
            cut, stop, listed = query.cut(floor) if has_bounds else -math.inf, (count + BLOCK - 1) // BLOCK, 0
            if cosine > -1.0:
                stop = self.blocks_of(self.bands_needed(cosine, query.least_level(floor)))
            while block < stop and listed < _SCORED_AT_ONCE:
                sums = byte_dots(packed, block, (query.weights,), (bias,))[0]
                bounds = bounds_of(sums, load_halves(scales, block * BLOCK))
                is_any = simd.lanes_at_least(fold_block(bounds), float32(cut))
                bits = simd.lanes_at_least(bounds, float32(cut)) if is_any else uint64(0)
                while bits:
                    place, bits = block * BLOCK + simd.lowest_bit(bits), bits & (bits - uint64(1))
                    index = simd.item(self.order, place) if is_sorted else rows[0] + place
                    scan.indices[uint64(listed)] = index
                    listed += place < count and scan.best.allows(index)
                block += 1
            if listed == 0:
                return
            self._take(scan, listed, number, task, out)
            floor = self._floor(number, task)
