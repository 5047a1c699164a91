"""Float64 scoring of a catalogue's rows. It alone decides a search; other strategies only skip rows."""

from typing import Any

import numpy as np
from numba import int64, uint64

from fastens._runtime import Array, State, borrow, compiled, inlined, outlined, shared
from fastens.actions.search._filter import CHUNK, fill_table, holds
from fastens.actions.search._top_k import TopK
from fastens.kernels import simd
from fastens.kernels.products import copy_row, four_dots, four_from, last_part, row_dot, score_rows
from fastens.kernels.random import mix

_CACHED = 2**16  # entries that need no fetching ahead
_FETCHED = 128  # columns; the processor fetches the rest of a long row by itself
_DRAWS = CHUNK // 2  # for a random slate, before every row is hashed instead


class Matrix(State):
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

    @outlined
    def score_listed(self, indices: Array, count: int, query: Array, out: Array) -> None:
        """Up to three entries of `out` beyond `count` may be overwritten."""
        for place in range(count if self.count * query.size > _CACHED else 0):
            self.prefetch(simd.item(indices, place))
        self.score_fetched(indices, count, query, out)

    @outlined
    def score_fetched(self, indices: Array, count: int, query: Array, out: Array) -> None:
        """`score_listed`, for rows that are likely to be in the cache."""
        for first in range(0, count, 4):
            a, b, c, d = four_from(first, count)
            four = simd.item(indices, a), simd.item(indices, b), simd.item(indices, c), simd.item(indices, d)
            scores = self.score_four(four, query)
            if first + 4 <= out.size:
                simd.store(out, first, scores)
            else:
                for place in range(first, count):
                    out[place] = simd.lane(scores, place - first)

    @inlined
    def prefetch(self, index: int) -> None:
        for column in range(0, min(self.doubles.shape[1], _FETCHED), 16 if len(self.singles) else 8):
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

    rows: Matrix
    query: Array
    scores: Array
    indices: Array
    places: Array
    best: TopK

    def __init__(self, dim: int, capacity: int) -> None:
        query = np.zeros(simd.padded(dim))
        chunk = np.zeros(CHUNK, np.int64)
        scratch = {"scores": np.zeros(CHUNK), "indices": chunk, "places": chunk}
        super().__init__(rows=Matrix(np.zeros((0, dim))), best=TopK(capacity), query=query, **scratch)

    @outlined
    def offer_candidates(self) -> None:
        allowed = self.best.filter
        for start in range(0, allowed.span(), CHUNK):
            self.offer_listed(allowed.gather(start, self.indices, self.places))

    @compiled
    def offer_range(self, start: int, stop: int) -> None:
        for first in range(start, stop, CHUNK):
            last = min(first + CHUNK, stop)
            top = self.rows.score(first, last, self.query, self.scores)
            self.best.offer_scores(self.scores, first, last - first, top)

    @outlined
    def offer_listed(self, count: int) -> None:
        """Offer the first `count` of `indices`, which are allowed."""
        best, indices, scores = self.best, self.indices, self.scores
        if count == 1:
            best.offer(self.rows.score_one(indices[0], self.query), indices[0])
            return
        self.rows.score_listed(indices, count, self.query, scores)
        if best.size == 1:  # so that only the best are offered
            top = best.floor
            for place in range(count):
                top = max(top, scores[place])
            best.floor = top
        else:
            best.raise_floor(scores, count)
        for place in range(count):
            best.offer(scores[place], indices[place])

    @outlined
    def offer_at_random(self) -> None:
        """For a query under which all rows tie. Drawn rows come first, in order, and the rest by their hashes."""
        best, drawn, found = self.best, self.indices, 0
        allowed, stream = best.filter, mix(best.key, -1)  # apart from those hashes
        for draw in range(_DRAWS):
            drawn[found] = index = allowed.at(int64(uint64(mix(stream, draw)) % uint64(allowed.span())))
            is_new = allowed.passes(index)
            for place in range(found):
                is_new &= drawn[place] != index
            if is_new:
                best.offer(float(_DRAWS - draw), index)
                found += 1
                if found == best.size:
                    return
        fill_table(self.places, drawn[:found], allowed.count, False)
        for place in range(allowed.span()):
            if allowed.passes(allowed.at(place)) and not holds(self.places, allowed.at(place)):
                best.offer(0.0, allowed.at(place))
