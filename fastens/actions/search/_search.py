"""One caller's search of a finite set: by whichever strategy is quickest, with the same result."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, allocating, compiled, inlined, outlined, shared
from fastens.actions._base import Chooser
from fastens.actions.search._codes import BLOCK, Probe
from fastens.actions.search._filter import fill_table
from fastens.actions.search._scan import Scan
from fastens.actions.search._screen import Screen
from fastens.actions.search._shortlist import SHARE, Shortlist
from fastens.kernels.products import rescale
from fastens.kernels.simd import padded

ROOM = 32
"""A search holds this many leaders by itself."""

_TILE_BYTES = 24576  # stays in the first-level cache while every search of a group reads it
_SHORTLIST_FROM = 4096


class Search(Chooser):
    scan: Scan
    screen: Screen
    probe: Probe
    shortlist: Shortlist
    token: int  # names the catalogue; 0 if its rows may change
    first: int  # threads that split a query each search rows `first` to `last`
    last: int
    position: int
    screened: int
    distrust: int  # how many more queries skip the coarse copy, since it last ruled out too little
    tops: Array
    survivors: Array
    weights: Array
    rough: Array
    tile: int

    def __init__(
        self,
        dim: int,
        features: Array | None = None,
        screen: Screen | None = None,
        token: int = 0,
        shortlist: bool = False,
    ) -> None:
        features = np.zeros((0, dim)) if features is None else features
        count, screen = len(features), screen or Screen(np.zeros((0, dim)))
        listed = shortlist and screen.codes.count >= _SHORTLIST_FROM
        super().__init__(
            dim,
            token=token,
            first=0,
            last=count,
            position=0,
            screened=0,
            distrust=0,
            tops=np.zeros(len(screen.coarse.gains), np.int16),
            survivors=np.zeros(len(screen.coarse.gains), np.int64),
            weights=np.zeros(padded(dim), np.float32),
            rough=np.zeros(screen.columns.blocks.size // max(dim, 1), np.float32),
            tile=BLOCK * max(1, _TILE_BYTES // (BLOCK * (padded(dim) + 2))),
            screen=shared(screen),
            scan=Scan(features, 1, ROOM),
            probe=Probe(dim),
            shortlist=Shortlist(features, count // SHARE if listed else 0),
        )
        self.scan.leaders.filter.count = count

    @inlined
    def point_at(self, features: Array) -> None:
        """Search these float64 rows from now on. Only for a search that has no screen."""
        self.point_at_either(features, self.scan.rows.singles[:0])

    @inlined
    def point_at_either(self, doubles: Array, singles: Array) -> None:
        self.scan.rows.point_at(doubles, singles)
        self.last = self.scan.leaders.filter.count = self.scan.rows.count

    @inlined
    def count(self) -> int:
        """The number of rows, allowed or not."""
        return self.scan.rows.count

    @inlined
    def dim(self) -> int:
        return self.scan.rows.doubles.shape[1]

    @inlined
    def k(self) -> int:
        return self.scan.leaders.size

    @inlined
    def leader(self, place: int) -> int:
        """After `answer`, the row in this place of the slate, or −1."""
        return self.scan.leaders.indices[place]

    @inlined
    def allows(self, index: int) -> bool:
        return self.scan.leaders.filter.allows(index)

    @inlined
    def count_allowed(self) -> int:
        return self.scan.leaders.filter.count_allowed(self.count())

    @inlined
    def has_candidates(self) -> bool:
        return self.scan.leaders.filter.listed != 0

    @inlined
    def span(self) -> int:
        """The number of places that `gather` walks: the candidates, or else all rows."""
        return self.scan.leaders.filter.span()

    @inlined
    def gather(self, start: int, indices: Array, places: Array) -> int:
        """List the allowed rows in `CHUNK` places from `start` on, and their places. Returns their number."""
        return self.scan.leaders.filter.gather(start, indices, places)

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

    @compiled
    def ask(self, theta: Array, key: int) -> None:
        scan, screen = self.scan, self.screen
        rescale(scan.query, 1.0, theta)
        scan.leaders.clear(key, -math.inf)
        self.position = self.first
        if scan.leaders.filter.listed:
            scan.offer_candidates()
            self.position, self.screened = self.last, 0
            return
        self.screened = screen.codes.count > 0 and self.probe.aim(theta, screen.frame, screen.weight_limit)
        if self.rough.size and scan.leaders.size == 1 and scan.leaders.filter.is_open:
            if screen.columns.sift(scan, theta, self.weights, self.rough):
                self.position = self.last
        elif self.screened:
            if scan.leaders.size == 1 and self.first <= self.index < self.last and scan.leaders.allows(self.index):
                scan.leaders.floor = scan.rows.score_one(self.index, theta)  # the last winner is hard to beat
            if self.shortlist.work.size and self.shortlist.settle(screen, self.probe, scan):
                self.position = self.last

    @inlined
    def begin(self, key: int) -> None:
        """In place of `ask`, for a caller that scores rows itself and will `offer` them."""
        self.scan.leaders.clear(key, -math.inf)
        self.position, self.screened = self.last, 0

    @inlined
    def offer(self, score: float, index: int) -> None:
        """Offer an allowed row, at most once."""
        self.scan.leaders.offer(score, index)

    @inlined
    def floor(self) -> float:
        """A row that scores less cannot be chosen."""
        return self.scan.leaders.floor

    @inlined
    def ask_optimist(self, model: Any, scale: float, key: int) -> None:
        self.begin(key)
        model.search_rows(self, scale)

    @compiled
    def _read(self, start: int, stop: int) -> None:
        if self.screened:
            self.screen.codes.sift(self.probe, self.scan, self.screen.in_order, start, stop)
        else:
            self.scan.offer_range(start, stop)

    @inlined
    def _read_rest(self) -> None:
        scan, start, self.position = self.scan, self.position, self.last
        # The coarse search offers some rows twice, which only a single leader ignores.
        if self.screened and self.tops.size and scan.leaders.size == 1:
            if self.distrust > 0:
                self.distrust -= 1
            elif self.screen.coarse.settle(self.probe, scan, start, self.last, self.tops, self.survivors):
                return
            else:
                self.distrust = 16
        self._read(start, self.last)

    @inlined
    def _read_tile(self) -> None:
        if self.position < self.last:
            start, self.position = self.position, min(self.position + self.tile, self.last)
            self._read(start, self.position)

    @compiled
    def advance(self, partner: Any) -> bool:
        start, stop = self.position, min(self.position + self.tile, self.last)
        if start < stop and start == partner.position and self.screened and partner.screened:
            probes, scans = (self.probe, partner.probe), (self.scan, partner.scan)
            self.screen.codes.sift_two(probes, scans, self.screen.in_order, start, stop)
            self.position = partner.position = stop
        else:
            self._read_tile()
            partner._read_tile()
        return min(self.position, partner.position) < self.last

    @compiled
    def answer(self) -> None:
        leaders = self.scan.leaders
        if self.position < self.last:
            self._read_rest()
        if self.screened and self.shortlist.work.size:
            self.shortlist.remember(self.probe, leaders.floor)
        if leaders.size > 1:
            leaders.sort()
        self.index = max(leaders.indices[0], 0)
        if self.count():
            self.scan.rows.read(self.index, self.chosen)

    @inlined
    def report(self, out: Array) -> None:
        for place in range(out.size):
            out[place] = self.scan.leaders.indices[place]

    @outlined
    def rank_many(self, queries: Array, key: int, slates: Array, scores: Array) -> None:
        """For each query, fill a row of `slates` with the best allowed rows, and a row of `scores`."""
        leaders, query = self.scan.leaders, self.scan.query
        size, old_scores, old_indices = leaders.size, leaders.scores, leaders.indices
        for number in range(len(queries)):
            leaders.resize(slates.shape[1], scores[number], slates[number])
            for j in range(self.dim()):
                query[j] = queries[number, j]
            self.ask(query, key)
            self.answer()
            for place in range(leaders.size):
                slates[number, place], scores[number, place] = leaders.indices[place], leaders.scores[place]
        leaders.resize(size, old_scores, old_indices)

    @allocating
    def serve(self, asker: Any, slate: Array, mask: Any, candidates: Any, exclude: Any, padded: bool) -> None:
        """Check and answer one request from compiled code. Each filter is a vector or None."""
        k = slate.size
        if k == 0:
            raise ValueError("a slate must have room for at least one action")
        scores, indices, found = np.empty(k), np.empty(k, np.int64), np.empty(k, np.int64)
        held = self._restrict(mask, candidates, exclude, 0 if padded else k)
        self.scan.leaders.resize(k, scores, indices)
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

    @allocating
    def _restrict(self, mask: Any, candidates: Any, exclude: Any, least: int) -> Any:
        """Returns the arrays that the filter points at."""
        allowed, named, barred = _copy(mask, np.bool_), _copy(candidates, np.int64), _copy(exclude, np.int64)
        included, excluded = np.empty(2 * named.size, np.int64), np.empty(2 * barred.size, np.int64)
        if mask is not None and allowed.size != self.count():
            raise ValueError("mask must have an entry for each action")
        if fill_table(included, named, self.count(), True) >= 0:
            raise ValueError("candidates has an index that is out of range or repeated")
        if fill_table(excluded, barred, self.count(), False) >= 0:
            raise ValueError("exclude has an index that is out of range")
        self.scan.leaders.filter.restrict(allowed, candidates is not None, named, included, excluded)
        held = allowed, named, included, excluded
        if self.scan.leaders.filter.count_allowed(least) < least:
            self._lift(held)
            raise ValueError("the request allows too few actions")
        return held

    @outlined
    def _lift(self, held: Any) -> None:
        """Numba frees an array after its last use, so `held` is passed here to last as long as the filter."""
        self.scan.leaders.filter.lift()
        self.scan.leaders.size = 1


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
