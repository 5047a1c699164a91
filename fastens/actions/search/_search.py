"""One caller's search of a finite set: by whichever strategy is quickest, with the same result."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, inlined, shared
from fastens.actions._base import Chooser
from fastens.actions.search._codes import BLOCK, Probe
from fastens.actions.search._scan import Scan
from fastens.actions.search._screen import Screen
from fastens.actions.search._shortlist import SHARE, Shortlist
from fastens.kernels.products import copy_vector, is_within, rescale
from fastens.kernels.simd import padded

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
        features: Array,
        screen: Screen | None = None,
        *,
        size: int = 1,
        token: int = 0,
        shortlist: bool = False,
    ) -> None:
        count, dim = features.shape
        screen = screen or Screen(np.zeros((0, dim)))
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
            rough=np.zeros(screen.columns.blocks.size // dim, np.float32),
            tile=BLOCK * max(1, _TILE_BYTES // (BLOCK * (padded(dim) + 2))),
            screen=shared(screen),
            scan=Scan(features, size),
            probe=Probe(dim),
            shortlist=Shortlist(features, count // SHARE if listed else 0),
        )

    @compiled
    def point_at(self, features: Array) -> None:
        """Search these rows from now on. Only for a search that has no screen."""
        self.scan.rows.point_at(features)
        self.last = len(features)

    @compiled
    def restrict(self, mask: Array) -> None:
        self.scan.leaders.restrict(mask)

    @compiled
    def ask(self, theta: Array, key: int) -> None:
        scan, screen = self.scan, self.screen
        rescale(scan.query, 1.0, theta)
        scan.leaders.clear(key, -math.inf)
        self.position = self.first
        self.screened = screen.codes.count > 0 and self.probe.aim(theta, screen.frame, screen.weight_limit)
        if self.rough.size and scan.leaders.size == 1 and scan.leaders.mask.size == 0:
            if screen.columns.sift(scan, theta, self.weights, self.rough):
                self.position = self.last
        elif self.screened:
            if scan.leaders.size == 1 and self.first <= self.index < self.last and scan.leaders.allows(self.index):
                scan.leaders.floor = scan.rows.score_one(self.index, theta)  # the last winner is hard to beat
            if self.shortlist.work.size and self.shortlist.settle(screen, self.probe, scan):
                self.position = self.last

    @compiled
    def try_argmax(self, theta: Array, least: float, greatest: float) -> int:
        """The best row under no mask, or −1 if the query is NaN or its magnitude is outside these limits."""
        query = self.scan.query
        copy_vector(query, theta)
        if not is_within(query, greatest) or is_within(query, least):
            return -1
        self.restrict(self.scan.leaders.mask[:0])
        self.ask(query, 0)
        self.answer()
        return self.index

    @inlined
    def ask_optimist(self, model: Any, scale: float, key: int) -> None:
        self.scan.leaders.clear(key, -math.inf)
        model.search_rows(self, scale)
        self.position, self.screened = self.last, 0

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
        self.index = leaders.indices[0]
        self.scan.rows.read(self.index, self.chosen)

    @inlined
    def report(self, out: Array) -> None:
        for place in range(out.size):
            out[place] = self.scan.leaders.indices[place]
