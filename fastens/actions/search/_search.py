"""One caller's search of a finite set: by whichever strategy is quickest, with the same result.

A row's *score* is its float64 product with the query, summed in one fixed order. Only scores decide a search. The other
modules here skip rows that provably score less than the *floor*, the k-th best score found so far.
"""

import functools
import math
from typing import Any

import numpy as np

from fastens._runtime import (
    Array,
    State,
    allocating,
    borrow,
    call_kernel,
    compiled,
    inlined,
    outlined,
    shared,
    sibling,
)
from fastens.actions._base import Chooser
from fastens.actions.search._filter import NO_INDICES, fill_table
from fastens.actions.search._quantize import QuantizedCatalogue
from fastens.actions.search._quantized_scan import HELD, QuantizedScan
from fastens.actions.search._ranks import RANKED_FROM, RankCounter
from fastens.actions.search._scan import Scan
from fastens.actions.search._shortlist import Shortlist
from fastens.actions.search._small import Float32Screen, most_small_rows
from fastens.kernels import heap
from fastens.kernels.products import copy, largest_magnitude

ROOM = 32
"""A search holds a slate of this many rows by itself."""

_SCREEN_SHARE = 4  # with more than one row in this many as candidates, screening all rows is quicker than scoring those
_DRAW_FROM = 1024  # rows; among fewer, a random slate is found like any other


class CatalogueArrays(State):
    """The compiled side of a `RowBuffer`: all of its room, of which a search is shown the first rows."""

    discards: Array
    doubles: Array  # only one of the two has rows
    singles: Array
    codes: QuantizedCatalogue


@functools.lru_cache(maxsize=16)
def empty_arrays(dim: int) -> CatalogueArrays:
    nothing = np.zeros((0, dim))
    return CatalogueArrays(
        discards=shared(NO_INDICES),
        doubles=shared(nothing),
        singles=shared(nothing.astype(np.float32)),
        codes=shared(QuantizedCatalogue(nothing, NO_INDICES, 0)),
    )


@functools.cache
def _no_ranks() -> RankCounter:
    return RankCounter(0, 0)


class Search(Chooser):
    """A search of plain rows of this length, or of a catalogue with room for `coded` rows that have codes."""

    token: int  # names the snapshot; 0 for rows that are only pointed at
    arrays: CatalogueArrays
    searcher: int  # of the codes; 0 if there are none
    has_query: int  # and not scores that a caller has offered
    waiting: int  # whether the query is yet to be searched by the codes
    first: int  # threads that split a query each search rows `first` to `last`
    last: int
    ranks: RankCounter  # it has room only in the searches that may be asked for probabilities
    alone: Array
    scan: Scan
    small: Float32Screen
    screen: QuantizedScan
    shortlist: Shortlist

    def __init__(self, dim: int, *, coded: int = 0, shortlist: bool = False) -> None:
        super().__init__(
            dim,
            **dict.fromkeys(("token", "searcher", "has_query", "waiting", "first", "last"), 0),
            arrays=shared(empty_arrays(dim)),
            ranks=shared(_no_ranks()),
            alone=np.zeros(1, np.int64),
            scan=Scan(dim, ROOM),
            small=Float32Screen(dim, coded or most_small_rows(dim)),
            screen=QuantizedScan(dim, HELD if coded else 0),
            shortlist=Shortlist(dim, coded * shortlist),
        )

    @compiled
    def attach(self, arrays: CatalogueArrays, token: int, count: int, discarded: int) -> None:
        """Search this snapshot of a catalogue, which the caller keeps alive, from now on."""
        allowed = self.scan.best.filter
        self.point_at_either(arrays.doubles[:count], arrays.singles[:count])
        self.shortlist.forget()
        borrow(self, "arrays", arrays)
        borrow(allowed, "discards", arrays.discards)
        self.token, self.searcher, allowed.discarded = token, arrays.codes.searcher, discarded
        allowed.lift()

    @inlined
    def point_at(self, features: Array) -> None:
        """Search these float64 rows from now on. Point at them again after changing them."""
        self.point_at_either(features, self.scan.rows.singles[:0])

    @inlined
    def point_at_either(self, doubles: Array, singles: Array) -> None:
        allowed = self.scan.best.filter
        self.scan.rows.point_at(doubles, singles)
        self.small.forget()
        self.token = self.searcher = self.first = allowed.discarded = 0
        self.last = allowed.count = self.scan.rows.count

    @inlined
    def count(self) -> int:
        """The number of rows, allowed or not."""
        return self.scan.rows.count

    @inlined
    def sees_all(self) -> bool:
        """False for one of the threads that split the rows."""
        return self.last - self.first == self.count()

    @inlined
    def dim(self) -> int:
        return self.scan.rows.doubles.shape[1]

    @inlined
    def k(self) -> int:
        return self.scan.best.size

    @inlined
    def leader(self, place: int) -> int:
        """After `answer`, the row in this place of the slate, or −1."""
        return self.scan.best.indices[place]

    @inlined
    def allows(self, index: int) -> bool:
        return self.scan.best.filter.allows(index)

    @inlined
    def count_allowed(self) -> int:
        return self.scan.best.filter.count_allowed(self.count())

    @inlined
    def has_candidates(self) -> bool:
        return self.scan.best.filter.listed != 0

    @inlined
    def can_count_ranks(self) -> bool:
        """Whether `ranks` serves this request."""
        has_codes = self.ranks.order.size > 0 and self.searcher != 0 and not self.has_candidates()
        return has_codes and self.scan.best.filter.count_allowed(RANKED_FROM) >= RANKED_FROM

    @inlined
    def span(self) -> int:
        """The number of places that `gather` walks: the candidates, or else all rows."""
        return self.scan.best.filter.span()

    @inlined
    def gather(self, start: int, indices: Array, places: Array) -> int:
        """List the allowed rows in `CHUNK` places from `start` on, and their places. Returns their number."""
        return self.scan.best.filter.gather(start, indices, places)

    @inlined
    def read(self, index: int, out: Array) -> None:
        self.scan.rows.read(index, out)

    @inlined
    def score(self, index: int, query: Array) -> float:
        return self.scan.rows.score_one(index, query)

    @inlined
    def score_range(self, start: int, stop: int, query: Array, out: Array) -> float:
        """Returns the largest score."""
        return self.scan.rows.score(start, stop, query, out)

    @inlined
    def score_listed(self, indices: Array, count: int, query: Array, out: Array) -> None:
        self.scan.rows.score_listed(indices, count, query, out)

    @inlined
    def present(self, asker: Any, number: int) -> None:
        asker.view_rows(self, number)

    @compiled
    def ask(self, theta: Array, key: int) -> None:
        scan, allowed = self.scan, self.scan.best.filter
        copy(scan.query, theta)
        self.begin(key)
        self.has_query = 1
        if allowed.span() >= _DRAW_FROM and key != 0 and largest_magnitude(theta) == 0.0:
            scan.offer_at_random()
            return
        is_bare = self.k() == 1 and allowed.is_open
        if is_bare and self.small.is_ready(scan.rows, self.padded) and self.small.offer_contenders(scan, theta):
            return
        if allowed.listed and not (self.searcher and allowed.span() * _SCREEN_SHARE > self.count()):
            scan.offer_candidates()
        elif self.searcher:
            self.waiting = 1
        else:
            scan.offer_range(self.first, self.last)

    @inlined
    def begin(self, key: int) -> None:
        """In place of `ask`, for a caller that scores rows itself and will `offer` them."""
        self.scan.best.clear(key, -math.inf)
        self.waiting = self.has_query = 0

    @inlined
    def offer(self, score: float, index: int) -> None:
        """Offer an allowed row, at most once."""
        self.scan.best.offer(score, index)

    @inlined
    def floor(self) -> float:
        """A row that scores less cannot be chosen."""
        return self.scan.best.floor

    @inlined
    def ask_scorer(self, scorer: Any, context: Any, key: int) -> None:
        self.begin(key)
        scorer.search_rows(self, context)

    @inlined
    def answer_group(self, offsets: Array) -> None:
        if self.searcher and (self.waiting or offsets.size > 1):
            call_kernel(self.searcher, (self, offsets))
        for i in range(offsets.size):
            sibling(self, offsets[i]).answer()

    @compiled
    def answer(self) -> None:
        best = self.scan.best
        if self.waiting:
            call_kernel(self.searcher, (self, self.alone))
        if best.size > 1:
            heap.sort(best.scores, best.indices, best.size, best.key)
        self.index = max(best.indices[0], 0)
        if self.count():
            self.scan.rows.read(self.index, self.padded)

    @inlined
    def report(self, out: Array) -> None:
        for place in range(out.size):
            out[place] = self.scan.best.indices[place]

    @outlined
    def report_scores(self, out: Array) -> None:
        """Those of the slate, with −∞ in empty places. A row may have won a query without being scored."""
        best = self.scan.best
        for place in range(out.size):
            is_unscored = self.has_query and best.indices[place] >= 0
            out[place] = self.score(best.indices[place], self.scan.query) if is_unscored else best.scores[place]

    @allocating
    def serve(self, asker: Any, slate: Array, mask: Any, candidates: Any, exclude: Any) -> None:
        """Check and answer one request from compiled code. Each filter is a vector or None."""
        k = slate.size
        if k == 0:
            raise ValueError("a slate must have room for at least one action")
        scores, indices, found = np.empty(k), np.empty(k, np.int64), np.empty(k, np.int64)
        held = self._restrict(mask, candidates, exclude, k)
        self.scan.best.resize(k, scores, indices)
        asker.ask(self, 0)
        self.answer()
        self.report(found)
        asker.review(self, 0, found)
        for place in range(k):
            slate[place] = found[place]
        self._lift((held, scores, indices))

    @allocating
    def visit(self, asker: Any, mask: Any, candidates: Any, exclude: Any) -> None:
        held = self._restrict(mask, candidates, exclude, 1)
        asker.visit(self, 0)
        self._lift(held)

    @inlined
    def unrestrict(self) -> None:
        """Needed before a bare query too, as a hook that raised may have left a request's freed arrays behind."""
        self.scan.best.filter.lift()
        self.scan.best.size = 1

    @allocating
    def _restrict(self, mask: Any, candidates: Any, exclude: Any, least: int) -> Any:
        """Returns the arrays that the filter points at."""
        self.unrestrict()
        allowed, named, barred = _copy(mask, np.bool_), _copy(candidates, np.int64), _copy(exclude, np.int64)
        included, excluded = np.empty(2 * named.size, np.int64), np.empty(2 * barred.size, np.int64)
        if mask is not None and allowed.size != self.scan.rows.count:
            raise ValueError("mask must have an entry for each action")
        if fill_table(included, named, self.scan.rows.count, True) >= 0:
            raise ValueError("candidates has an index that is out of range or repeated")
        if fill_table(excluded, barred, self.scan.rows.count, False) >= 0:
            raise ValueError("exclude has an index that is out of range")
        self.scan.best.filter.restrict(allowed, candidates is not None, named, included, excluded)
        held = allowed, named, included, excluded
        if self.scan.best.filter.count_allowed(least) < least:
            self._lift(held)
            raise ValueError("the request allows too few actions")
        return held

    @outlined
    def _lift(self, held: Any) -> None:
        """Numba frees an array after its last use, so `held` is passed here to last as long as the filter."""
        self.unrestrict()


@allocating
def _copy(vector: Any, dtype: Any) -> Array:
    if vector is None:
        return np.empty(0, dtype)
    out = np.empty(len(vector), dtype)
    for place in range(len(vector)):
        out[place] = vector[place]
        if out[place] != vector[place]:
            raise ValueError("a mask must be boolean, and indices must be integers")
    return out
