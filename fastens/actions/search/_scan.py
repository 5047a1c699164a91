"""Float64 scoring of a catalogue's rows. It alone decides a search; other strategies only skip rows."""

from typing import Any

import numpy as np
from numba import uint64

from fastens._runtime import Array, State, borrow, compiled, inlined, outlined, shared
from fastens.actions.search._filter import CHUNK
from fastens.actions.search._leaders import Leaders
from fastens.kernels import simd
from fastens.kernels.products import copy_row, four_dots, four_from, last_part, row_dot, score_rows

_AHEAD = 8  # scattered rows are fetched this many before their turn
_CROWDED = 32  # with more rows than this among 64, scoring them all is quicker


class Rows(State):
    """Features where they lie. Only one of `doubles` and `singles` has rows."""

    doubles: Array
    singles: Array
    count: int

    def __init__(self, features: Array) -> None:
        doubles, singles = (
            features if features.dtype == dtype else np.zeros((0, features.shape[1]), dtype)
            for dtype in (np.float64, np.float32)
        )
        super().__init__(count=len(features), doubles=shared(doubles), singles=shared(singles))

    @inlined
    def point_at(self, doubles: Array, singles: Array) -> None:
        borrow(self, "doubles", doubles)
        borrow(self, "singles", singles)
        self.count = len(doubles) + len(singles)

    @compiled
    def score(self, start: int, stop: int, query: Array, out: Array) -> float:
        if len(self.singles):
            return score_rows(self.singles, start, stop, query, out)
        return score_rows(self.doubles, start, stop, query, out)

    @compiled
    def score_one(self, index: int, query: Array) -> float:
        return row_dot(self.singles, index, query) if len(self.singles) else row_dot(self.doubles, index, query)

    @inlined
    def score_four(self, indices: tuple[int, int, int, int], query: Array) -> Any:
        last = last_part(query, self.doubles.shape[1])
        if len(self.singles):
            return four_dots(self.singles, indices, query, last)
        return four_dots(self.doubles, indices, query, last)

    @compiled
    def score_listed(self, indices: Array, count: int, query: Array, out: Array) -> None:
        for place in range(min(count, _AHEAD)):
            self.prefetch(indices[place])
        for first in range(0, count, 4):
            for place in range(first + _AHEAD, min(first + _AHEAD + 4, count)):
                self.prefetch(indices[place])
            a, b, c, d = four_from(first, count)
            scores = self.score_four((indices[a], indices[b], indices[c], indices[d]), query)
            for place in range(first, d + 1):
                out[place] = simd.lane(scores, place - first)

    @inlined
    def prefetch(self, index: int) -> None:
        for column in range(0, self.doubles.shape[1], 8):
            if len(self.singles):
                simd.prefetch(self.singles, (index, column))
            else:
                simd.prefetch(self.doubles, (index, column))

    @compiled
    def read(self, index: int, out: Array) -> None:
        if len(self.singles):
            copy_row(out, self.singles, index)
        else:
            copy_row(out, self.doubles, index)


class Scan(State):
    """One query, and the best rows found for it so far."""

    rows: Rows
    query: Array
    scores: Array
    indices: Array
    places: Array
    leaders: Leaders

    def __init__(self, features: Array, size: int, capacity: int) -> None:
        query = np.zeros(simd.padded(features.shape[1]))
        chunk = np.zeros(CHUNK, np.int64)
        scratch = {"scores": np.zeros(CHUNK), "indices": chunk, "places": chunk}
        super().__init__(rows=Rows(features), leaders=Leaders(size, capacity), query=query, **scratch)

    @outlined
    def offer_candidates(self) -> None:
        leaders, indices, scores = self.leaders, self.indices, self.scores
        for start in range(0, leaders.filter.span(), CHUNK):
            count = leaders.filter.gather(start, indices, self.places)
            self.rows.score_listed(indices, count, self.query, scores)
            for place in range(count):
                leaders.offer(scores[place], indices[place])

    @compiled
    def offer_range(self, start: int, stop: int) -> None:
        for first in range(start, stop, CHUNK):
            last = min(first + CHUNK, stop)
            top = self.rows.score(first, last, self.query, self.scores)
            self.leaders.offer_scores(self.scores, first, last - first, top)

    @compiled
    def offer_row(self, index: int) -> None:
        if self.leaders.allows(index):
            self.leaders.offer(self.rows.score_one(index, self.query), index)

    @inlined
    def offer_bits(self, bits: int, first: int, stop: int) -> None:
        """Offer at least the rows before `stop` that the 64 bits mark, counting from `first`."""
        if stop - first < 64:
            bits &= (uint64(1) << uint64(stop - first)) - uint64(1)
        if simd.count_bits(bits) > _CROWDED:
            self.offer_range(first, min(first + 64, stop))
            return
        while simd.count_bits(bits) > 2:
            bits = self._offer_four(bits, first)
        while bits:
            offset, bits = _take_lowest(bits)
            self.offer_row(first + offset)

    @compiled
    def _offer_four(self, bits: int, first: int) -> int:
        """Score three or four marked rows at once, as one alone waits on its own sum. Returns the other marks."""
        count = min(simd.count_bits(bits), 4)
        a, bits = _take_lowest(bits)
        b, bits = _take_lowest(bits)
        c, bits = _take_lowest(bits)
        d, bits = _take_lowest(bits) if count == 4 else (c, bits)
        indices = first + a, first + b, first + c, first + d
        scores = self.rows.score_four(indices, self.query)
        if simd.lanes_at_least(scores, self.leaders.floor):
            for place in range(count):
                if self.leaders.allows(indices[place]):
                    self.leaders.offer(simd.lane(scores, place), indices[place])
        return bits


@inlined
def _take_lowest(bits: int) -> tuple[int, int]:
    return simd.lowest_bit(bits), bits & (bits - uint64(1))
