"""The rows that lie furthest along recent queries, and the proof that no other row can win."""

import math

import numpy as np

from fastens._runtime import Array, State, inlined, outlined
from fastens.actions.search._codes import BLOCK, Codes, Probe
from fastens.actions.search._scan import Scan
from fastens.actions.search._screen import Screen
from fastens.kernels.products import combine, dot, rescale
from fastens.kernels.simd import padded

SHARE = 16
"""A shortlist holds at most one row in this many."""

_SAMPLE = 512
_MEMORY = 0.9  # of the running means, for each query
_PATIENCE = 16  # scans to spend before a rebuild, which costs about as much


@inlined
def _level_needed(cosine: float, level: float, radius: float) -> float:
    """How far along the anchor a row in the ball of `radius` must lie to reach `level` along a query."""
    share = min(max(level / radius, -1.0), 1.0)
    if cosine + share <= 0.0:
        return -math.inf
    sines = math.sqrt(max(1.0 - cosine * cosine, 0.0) * (1.0 - share * share))
    return radius * (cosine * share - sines - 4e-6)  # near 0 a sine keeps only half its digits


class Shortlist(State):
    anchor: Probe
    ranking: Scan  # its leaders are the listed rows, furthest along the anchor first
    codes: Codes
    mean_direction: Array
    mean_level: float
    spent: int  # rows read since the last rebuild
    work: Array

    def __init__(self, features: Array, capacity: int) -> None:
        dim = features.shape[1]
        super().__init__(
            spent=0,
            mean_level=0.0,
            mean_direction=np.zeros(padded(dim)),
            anchor=Probe(dim),
            ranking=Scan(features, capacity, 0),
            codes=Codes(capacity, dim),
            work=np.zeros((BLOCK if capacity else 0, padded(dim))),
        )

    @outlined
    def settle(self, screen: Screen, probe: Probe, scan: Scan) -> bool:
        """Search the list from its top. True if that proves the leaders right for the whole catalogue."""
        total, leaders = scan.rows.count, self.ranking.leaders
        if self.spent > _PATIENCE * total:
            self._rebuild(screen)
        count, place = self.codes.count, 0
        cosine = dot(self.anchor.direction, probe.direction) / (self.anchor.length * probe.length)
        while place < count:
            stop = min(count, place + BLOCK * (1 + place // (2 * BLOCK)))
            self.codes.sift(probe, scan, leaders.indices, place, stop)
            place = stop
            rest = self.anchor.greatest_level(leaders.scores[place] if place < count else leaders.floor)
            if rest < _level_needed(cosine, probe.least_level(scan.leaders.floor), screen.codes.radius):
                self.spent += place
                return True
        self.spent += total
        scan.leaders.clear(scan.leaders.key, scan.leaders.floor)  # the full scan meets these rows again
        return False

    @inlined
    def remember(self, probe: Probe, floor: float) -> None:
        rescale(self.mean_direction, _MEMORY, self.mean_direction)
        combine(self.mean_direction, (1.0 - _MEMORY) / probe.length, probe.direction, self.mean_direction)
        self.mean_level = _MEMORY * self.mean_level + (1.0 - _MEMORY) * max(probe.least_level(floor), 0.0)

    @outlined
    def _rebuild(self, screen: Screen) -> None:
        """List the rows along the mean query, unless a sample shows that the list would settle too little."""
        anchor, ranking, frame = self.anchor, self.ranking, screen.frame
        leaders, total = ranking.leaders, ranking.rows.count
        self.spent = self.codes.count = 0
        for j in range(frame.dim):
            ranking.query[j] = self.mean_direction[j] * frame.inverse_spread[j]
        if not anchor.aim(ranking.query, frame, screen.weight_limit):
            return
        leaders.size = 3 * _SAMPLE // (4 * SHARE)
        leaders.clear(0, -math.inf)
        for sample in range(_SAMPLE):
            ranking.offer_row(sample * total // _SAMPLE)
        cosine = math.sqrt(dot(self.mean_direction, self.mean_direction))
        if anchor.greatest_level(leaders.floor) > _level_needed(cosine, self.mean_level, screen.codes.radius):
            return
        leaders.size = leaders.own_scores.size
        leaders.clear(0, leaders.floor)
        screen.codes.sift(anchor, ranking, screen.in_order, 0, total)
        leaders.sort()
        count = leaders.size
        while leaders.scores[count - 1] == -math.inf:
            count -= 1
        self.codes.encode(ranking.rows, frame, leaders.indices, count, screen.codes.norm, self.work)
