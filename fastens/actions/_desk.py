"""The compiled side of serving: a batch of requests, and the searches that answer it."""

import math
from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, State, borrow, brief, compiled, inlined, memory, rows, shared, sibling, stack
from fastens.actions._base import Queries
from fastens.actions.search._filter import NO_INDICES, fill_table
from fastens.actions.search._search import Contents, Search
from fastens.kernels.products import copy_vector, is_within

BAD_MASK, BAD_CANDIDATE, BAD_EXCLUSION, TOO_FEW, BAD_ROW = range(1, 6)


class _Lists(State):
    """The compiled side of `Lists`, with a hash table for each list."""

    indices: Array
    starts: Array
    tables: Array

    def __init__(self) -> None:
        super().__init__(**dict.fromkeys(("indices", "starts", "tables"), shared(NO_INDICES)))

    @inlined
    def point_at(self, indices: Array, starts: Array, tables: Array) -> None:
        borrow(self, "indices", indices)
        borrow(self, "starts", starts)
        borrow(self, "tables", tables)

    @inlined
    def of(self, number: int) -> tuple[Array, Array]:
        if self.starts.size == 0:
            return self.indices, self.tables
        start, stop = self.starts[number], self.starts[number + 1]
        return self.indices[start:stop], self.tables[2 * start : 2 * stop]


class Desk(State):
    """One caller at a time opens a batch here, and has it answered."""

    search: Search  # the first of a stack
    helper: Search
    offsets: Array  # of each search of the stack, in bytes
    queries: Queries
    count: int
    masks: Array
    listed: int
    candidates: _Lists
    exclude: _Lists
    doubles: Array  # unprepared rows, for all requests or for each
    singles: Array
    magnitude: float  # of the edition's features
    no_scores: Array
    doubted: int  # for how many more queries `argmax_many` shuns float32, which lately left too many in doubt,
    distrust: int  # and the screen, which lately ruled out too little
    slate: Array  # of `choose_briefly`
    faulty: int  # the request that `open` refused,
    culprit: int  # and the index or number at fault

    def __init__(self, search: Search, group: int, helper: Search | None, helpers: int) -> None:
        dim = search.scan.rows.doubles.shape[1]
        searches: Any = stack(search, group)
        first, offsets = rows(searches, 0), np.arange(group, dtype=np.int64) * memory(search).nbytes
        first_helper = first if helper is None else rows(stack(helper, helpers), 0)
        if helper is not None:
            searches.to_helpers = int(first_helper) - int(first) - offsets
            searches.helpers = np.arange(helpers, dtype=np.int64) * memory(helper).nbytes
        super().__init__(
            search=shared(first),
            helper=shared(first_helper),
            offsets=offsets,
            queries=Queries(np.zeros((0, dim))),
            masks=shared(np.zeros((0, 0), np.bool_)),
            magnitude=0.0,
            no_scores=np.zeros((0, 0)),
            slate=np.zeros(1, np.int64),
            candidates=_Lists(),
            exclude=_Lists(),
            doubles=shared(np.zeros((0, 0, dim))),
            singles=shared(np.zeros((0, 0, dim), np.float32)),
            **dict.fromkeys(("count", "listed", "doubted", "distrust", "faulty", "culprit"), 0),
        )

    @compiled
    def attach(
        self, contents: Contents, token: int, count: int, discarded: int, magnitude: float, first: int, last: int
    ) -> None:
        """Search rows `first` to `last` of this edition from now on."""
        self.lay_out(self.doubles[:0], self.singles[:0])
        self.magnitude, self.doubted, self.distrust = magnitude, 0, 0
        reach = math.frexp(magnitude)[1]
        self.queries.least, self.queries.greatest = -400 - reach, min(1020, 980 - reach)  # so that scores stay in range
        for i in range(self.offsets.size):
            search = sibling(self.search, self.offsets[i])
            search.attach(contents, token, count, discarded)
            search.first, search.last = first, last

    @compiled
    def lay_out(self, doubles: Array, singles: Array) -> None:
        borrow(self, "doubles", doubles)
        borrow(self, "singles", singles)

    @compiled
    def open(
        self,
        count: int,
        least: int,
        masks: Array,
        listed: int,
        candidates: Array,
        candidate_starts: Array,
        exclude: Array,
        exclude_starts: Array,
        tables: Array,
    ) -> int:
        """Take a batch whose requests must each allow `least` rows. Returns its first fault, or 0."""
        self.count, self.listed, search = count, listed, self.search
        borrow(self, "masks", masks)
        self.candidates.point_at(candidates, candidate_starts, tables[: 2 * candidates.size])
        self.exclude.point_at(exclude, exclude_starts, tables[2 * candidates.size :][: 2 * exclude.size])
        all_alike = len(masks) <= 1 and not (candidate_starts.size or exclude_starts.size)
        for number in range(min(count, 1) if all_alike and len(self.doubles) + len(self.singles) <= 1 else count):
            self.faulty = number
            self.turn_to(search, number)
            self.culprit = search.count()
            if len(masks) and masks.shape[1] != search.count():
                return BAD_MASK
            if not self._fill(self.candidates, number, True):
                return BAD_CANDIDATE
            if not self._fill(self.exclude, number, False):
                return BAD_EXCLUSION
            self.culprit = search.scan.leaders.filter.count_allowed(least)
            if self.culprit < least:
                return TOO_FEW
            is_new = number == 0 or candidate_starts.size or len(self.doubles) + len(self.singles) > 1
            if search.token == 0 and is_new and not self._has_sound_rows():
                return BAD_ROW
        return 0

    @compiled
    def _fill(self, lists: _Lists, number: int, distinct: bool) -> bool:
        if number and lists.starts.size == 0:
            return True
        indices, table = lists.of(number)
        place = fill_table(table, indices, self.search.count(), distinct)
        self.culprit = indices[place] if place >= 0 else 0
        return place < 0

    @compiled
    def _has_sound_rows(self) -> bool:
        search = self.search
        allowed, row = search.scan.leaders.filter, search.chosen
        for place in range(allowed.span() if row.size else 0):
            self.culprit = allowed.at(place)
            search.read(self.culprit, row)
            if not is_within(row, LIMIT):
                return False
        return True

    @compiled
    def turn_to(self, search: Search, number: int) -> None:
        doubles, singles, masks, rows = self.doubles, self.singles, self.masks, search.scan.rows
        if len(doubles):
            search.point_at_either(doubles[min(number, len(doubles) - 1)], rows.singles[:0])
        elif len(singles):
            search.point_at_either(rows.doubles[:0], singles[min(number, len(singles) - 1)])
        allowed, (candidates, included) = search.scan.leaders.filter, self.candidates.of(number)
        mask = masks[min(number, len(masks) - 1)] if len(masks) else allowed.mask[:0]
        allowed.restrict(mask, self.listed != 0, candidates, included, self.exclude.of(number)[1])

    @compiled
    def argmax(self, theta: Array) -> int:
        """The best row of all, or −1 if the query is not finite or there is no row."""
        copy_vector(self.queries.query, theta)
        if not self.queries.is_finite():
            return -1
        self.search.unrestrict()
        self.queries.scale()
        self.search.ask(self.queries.query, 0)
        self.search.answer()
        return self.search.leader(0)


@compiled
def rank_vectors(vectors: Array, desk: Desk, slates: Array, scores: Array, indices: Array) -> None:
    borrow(desk.queries, "vectors", vectors)
    answer_batch(desk.queries, desk, slates, scores, indices)


@compiled
def answer_batch(asker: Any, desk: Desk, slates: Array, scores: Array, indices: Array) -> None:
    """`scores` and `indices` have a row of room for each search of the desk, or none if the searches need none."""
    offsets, k = desk.offsets, slates.shape[1]
    for start in range(0, desk.count, offsets.size):
        group = min(offsets.size, desk.count - start)
        for i in range(group):
            search = sibling(desk.search, offsets[i])
            desk.turn_to(search, start + i)
            search.scan.leaders.size = k
            if len(scores):
                search.scan.leaders.resize(k, scores[i], indices[i])
            asker.ask(search, start + i)
        desk.search.answer_group(offsets[:group])
        for i in range(group):
            sibling(desk.search, offsets[i]).report(slates[start + i])
        for i in range(group):
            asker.review(sibling(desk.search, offsets[i]), start + i, slates[start + i])


@compiled
def visit_batch(asker: Any, desk: Desk) -> None:
    desk.search.scan.leaders.size = 1
    for number in range(desk.count):
        desk.turn_to(desk.search, number)
        asker.visit(desk.search, number)


@compiled
def choose_one(asker: Any, desk: Desk, features: Array) -> int:
    """The choice among all rows of `features`, or of the catalogue if it is empty; −1 if they are none or not sound."""
    if len(features):
        desk.search.point_at(features)
    desk.search.unrestrict()
    return choose_briefly(asker, desk) if len(features) == 0 or desk._has_sound_rows() else -1


@brief
def choose_briefly(asker: Any, desk: Desk) -> int:
    search = desk.search
    search.unrestrict()
    if search.count() == search.scan.leaders.filter.discarded:
        return -1
    asker.ask(search, 0)
    search.answer()
    desk.slate[0] = index = search.leader(0)
    if index >= 0:
        asker.review(search, 0, desk.slate)
    return index
