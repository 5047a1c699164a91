"""Serving requests from a catalogue, from plain rows, or from a number of rows that have no features.

`serve` and `visit` each borrow a `SearchWorkspace`, and make one compiled call that checks the request and answers it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, typeof, types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from fastens._runtime import LIMIT, Array, State, borrow, check, compiled, inlined, memory, rows, shared, sibling, stack
from fastens.actions._base import ActionSet, Queries
from fastens.actions._request import Lists, Request
from fastens.actions.search._filter import NO_INDICES, fill_table
from fastens.actions.search._ranks import RANKED_FROM, RankCounter
from fastens.actions.search._search import ROOM, CatalogueArrays, Search, empty_arrays
from fastens.actions.search._shortlist import shortlist_blocks
from fastens.kernels.products import is_within
from fastens.kernels.quantized import BLOCK
from fastens.kernels.simd import padded

_BAD_MASK, _BAD_CANDIDATE, _BAD_EXCLUSION, _TOO_FEW, _BAD_ROW, _NO_SCORE = range(1, 7)
_SHARE_FROM = 6 * 2**10  # bytes of codes; a pass over fewer is too short for runs to gain by sharing it
_SECOND_CACHE = 2**17  # bytes of codes that stay there from one pass to the next
_FEW, _LOCKSTEP, _MANY = 4, 16, 64  # queries that share a pass
_ALIKE_FROM = 2**13  # rows; searches of more differ only in their shortlists
_NO_DOUBLES, _NO_SINGLES = np.zeros((0, 0, 0)), np.zeros((0, 0, 0), np.float32)
_INDEX = np.dtype(np.int64)

Extras = tuple[Array, ...]


def serve(
    actions: "ActionSet | Snapshot | Array | int", request: Request | None, asker: Any, extras: Extras = ()
) -> Any:
    """The (count, k) slates that answer a request, with −1 in empty places; for no request, one choice among all rows.

    Unless the request is refused, the state `asker` gets `begin(extras)`, and then `ask(search, number)` and
    `review(search, number, slate)` for each number. Asks come in order, and so do reviews, but several asks may come
    before the first of their reviews. `extras` are C-contiguous arrays, whose dtypes and numbers of axes are the same
    in every call with one type of asker. With no asker, they are one matrix of queries.
    """
    snapshot, sets = _locate(actions, request)
    shares_passes = request is not None and request.shares_passes
    idle = snapshot.idle[shares_passes]
    try:
        workspace = idle.pop()  # atomic, so it needs no lock
    except IndexError:
        workspace = snapshot.pool.new_workspace(shares_passes)
    if asker is None:
        asker = workspace.queries
    job = None if request is None else _job(request, workspace)
    kernel = _ANSWERS.get(asker._numba_type_.name) or _specialise(
        _answer, _ANSWERS, (asker, workspace, snapshot.arrays, snapshot.source, _SETS, _JOB, extras)
    )
    result = kernel(asker._address, workspace._address, snapshot.address, snapshot.source, sets, job, extras)
    if result < 0:
        raise ValueError(_explain(-result, workspace, request or Request(), sets))
    idle.append(workspace)
    return result if job is None else job[2]


def visit(actions: ActionSet | Array | int, request: Request, asker: Any, prepare: Callable[[int], Extras]) -> Extras:
    """Check as `serve` does, and call `asker.begin(extras)`, and `asker.visit(search, number)` for each request.

    `prepare` gives the extras, which are also returned. It gets the number of rows that the searches will see, as
    another thread may have changed the catalogue since the caller took its length.
    """
    snapshot, sets = _locate(actions, request)
    extras = prepare(len(snapshot.features) if sets is None else max(sets[0].shape[1], sets[1].shape[1]))
    idle = snapshot.idle[False]
    try:
        workspace = idle.pop()
    except IndexError:
        workspace = snapshot.pool.new_workspace(False)
    job = _job(request, workspace)
    kernel = _VISITS.get(asker._numba_type_.name) or _specialise(
        _visit, _VISITS, (asker, workspace, snapshot.arrays, snapshot.source, _SETS, _JOB, extras)
    )
    if fault := kernel(asker._address, workspace._address, snapshot.address, snapshot.source, sets, job, extras):
        raise ValueError(_explain(fault, workspace, request, sets))
    idle.append(workspace)
    return extras


def _job(request: Request, workspace: "SearchWorkspace") -> tuple[Any, ...]:
    """A request's values, with room for hashing its lists, for its slates, and for heaps if k needs any."""
    count, k, heaps = request.count, request.k, None
    if count > 1 or k > ROOM:
        check.require_memory(8 * k * (count + 2 * len(workspace.offsets)), "size × k")
        if k > ROOM:
            heaps = np.empty((len(workspace.offsets), k)), np.empty((len(workspace.offsets), k), np.int64)
    tables = np.empty(request.table_size, _INDEX) if request.table_size else NO_INDICES
    return request.values, tables, np.empty((count, k), _INDEX), heaps


def best_row(snapshot: "Snapshot", query: Array) -> int:
    """The best row for one contiguous float64 query; −1 if it is not finite or there is no row.

    On a thousand rows this takes half the time of `serve`.
    """
    idle = snapshot.idle[False]
    try:
        workspace = idle.pop()
    except IndexError:
        workspace = snapshot.pool.new_workspace(False)
    kernel = _BEST_ROWS.get(workspace._numba_type_.name) or _specialise(
        _best_row, _BEST_ROWS, (workspace, snapshot.arrays, snapshot.source, query)
    )
    index = kernel(workspace._address, snapshot.address, snapshot.source, query)
    idle.append(workspace)
    return index


def _locate(actions: Any, request: Request | None) -> tuple["Snapshot", Any]:
    """A catalogue's snapshot; or an empty one, with plain rows as a stack of float64 or of float32 matrices."""
    if isinstance(actions, ActionSet):
        store = actions._store  # type: ignore[attr-defined]
        return store.snapshot or store.current(), None
    if isinstance(actions, int):
        return _featureless(actions)
    if isinstance(actions, Snapshot):
        return actions, None
    if actions.ndim == 3 and request is not None:
        check.batch_size(len(actions), "actions", request.count)
    sets, flags = actions if actions.ndim == 3 else actions[None], actions.flags
    if sets.dtype not in (np.float64, np.float32) or not (flags.c_contiguous and flags.aligned):
        check.require_memory(8 * sets.size, "actions")
        with np.errstate(over="ignore"):
            sets = np.array(sets, np.float64, order="C")
    return _empty_snapshot(sets.shape[2]), (sets, _NO_SINGLES) if sets.itemsize == 8 else (_NO_DOUBLES, sets)


@functools.lru_cache(maxsize=16)
def _featureless(count: int) -> tuple["Snapshot", tuple[Array, Array]]:
    return _empty_snapshot(0), (np.empty((1, count, 0)), _NO_SINGLES)


# Numba's lookup of a kernel by its arguments' types costs more than a small search, so it is made once for each type
# of asker, whose name is quicker to hash than the type. States go by address, which is quicker to unbox.
_ANSWERS: dict[str, Callable[..., int]] = {}
_VISITS: dict[str, Callable[..., int]] = {}
_BEST_ROWS: dict[str, Callable[..., int]] = {}


def _specialise(kernel: Any, known: dict[str, Callable[..., int]], arguments: tuple[Any, ...]) -> Callable[..., int]:
    return known.setdefault(arguments[0]._numba_type_.name, kernel.direct(tuple(map(_type_of, arguments))))


def _type_of(value: Any) -> Any:
    if isinstance(value, types.Type):
        return value
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in value])
    return types.Array(from_dtype(value.dtype), value.ndim, "C") if isinstance(value, np.ndarray) else typeof(value)


# Passing an array to compiled code costs as much as scoring twenty rows, so what a call does not need is None.
_SETS = types.Optional(_type_of((_NO_DOUBLES, _NO_SINGLES)))
_SLATES = np.zeros((0, 0), np.int64)
_HEAPS = types.Optional(_type_of((np.zeros((0, 0)), _SLATES)))
_JOB = types.Optional(_type_of((Request().values, NO_INDICES, _SLATES, _HEAPS)))


def _explain(fault: int, workspace: "SearchWorkspace", request: Request, sets: tuple[Array, Array]) -> str:
    number, culprit, count = workspace.faulty, workspace.culprit, workspace.search.scan.rows.count
    where = f" in request {number}" if request.batched else ""
    if fault == _NO_SCORE:
        return "too few actions have a score that is a number: the fit or its exploration has overflowed"
    if fault == _BAD_MASK:
        return f"mask must have shape ({count},) or (B, {count}), not length {request.masks.shape[1]}"
    if fault == _BAD_ROW:
        given = max(sets, key=len)
        row = given[min(number, len(given) - 1), culprit]
        column = np.flatnonzero(~(np.abs(row, dtype=np.float64) <= LIMIT))[0]
        place = f"row {culprit}, column {column}{where} is {row[column]}"
        return f"actions must be finite and at most {LIMIT:g} in magnitude, but {place}"
    if fault == _TOO_FEW:
        filters = {"mask": request.masks.size, "candidates": request.candidates, "exclude": request.exclude}
        if not (cause := " with ".join(name for name, value in filters.items() if value)):
            return f"k must be at most {culprit}, not {request.k}" if culprit else "actions is empty"
        return f"{cause} allows {culprit} actions{where}, but at least {request.k} must be allowed"
    name = "candidates" if fault == _BAD_CANDIDATE else "exclude"
    if not 0 <= culprit < count:
        return f"{name} has the index {culprit}{where}, but indices run from 0 to {count - 1}"
    repeated = f"index {culprit}" if request.label is None else f"arm {request.label(culprit)!r}"
    return f"{name} repeats the {repeated}{where}"


@compiled
def _answer(asker: Any, workspace: Any, arrays: CatalogueArrays, source: Any, sets: Any, job: Any, extras: Any) -> int:
    """Returns the first choice, or minus the first fault."""
    fault = workspace.open(arrays, source, sets, job)
    if fault:
        return -fault
    asker.begin(extras)
    offsets, slates, scores, indices = workspace.offsets, workspace.slates, workspace.scores, workspace.indices
    count, k = slates.shape
    for start in range(0, count, offsets.size):
        group = min(offsets.size, count - start)
        for i in range(group):
            search = sibling(workspace.search, offsets[i])
            workspace.turn_to(search, start + i)
            search.scan.best.size = k
            if len(scores):
                search.scan.best.resize(k, scores[i], indices[i])
            asker.ask(search, start + i)
        workspace.search.answer_group(offsets[:group])
        for i in range(group):
            sibling(workspace.search, offsets[i]).report(slates[start + i])
            if slates[start + i, k - 1] < 0 and workspace.least and workspace.search.sees_all():
                return -_NO_SCORE
        for i in range(group):
            asker.review(sibling(workspace.search, offsets[i]), start + i, slates[start + i])
    return max(slates[0, 0], 0) if count else 0


@compiled
def _visit(asker: Any, workspace: Any, arrays: CatalogueArrays, source: Any, sets: Any, job: Any, extras: Any) -> int:
    fault = workspace.open(arrays, source, sets, job)
    if fault:
        return fault
    asker.begin(extras)
    workspace.search.scan.best.size = 1
    for number in range(workspace.count):
        workspace.turn_to(workspace.search, number)
        asker.visit(workspace.search, number)
    return 0


@compiled
def _best_row(workspace: Any, arrays: CatalogueArrays, source: Any, theta: Array) -> int:
    search = workspace.search
    workspace.attach(arrays, source)
    if not workspace.queries.load(theta):
        return -1
    search.unrestrict()
    search.ask(workspace.queries.query, 0)
    search.answer()
    return search.leader(0)


@intrinsic
def _present(typing_context: Any, optional: Any) -> Any:
    """The value of an optional argument that is not None."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, args[0])

    return optional.type(optional.type), generate


@inlined
def _list_of(indices: Array, starts: Array, tables: Array, number: int) -> tuple[Array, Array]:
    """One request's part of `Lists`, and its hash table."""
    start, stop = (starts[number], starts[number + 1]) if starts.size else (0, indices.size)
    return indices[start:stop], tables[2 * start : 2 * stop]


class SearchWorkspace(State):
    """The searches that answer a batch of requests, for one caller at a time. It borrows the caller's arrays."""

    search: Search  # the first of a stack
    offsets: Array  # of each search of the stack, in bytes
    queries: Queries
    count: int  # of requests
    least: int  # rows that each must allow
    listed: int
    masks: Array
    candidates: Array
    candidate_starts: Array
    candidate_tables: Array
    exclude: Array
    exclude_starts: Array
    exclude_tables: Array
    doubles: Array  # plain rows, for all requests or for each
    singles: Array
    slates: Array
    scores: Array  # each search's heap, if its own is too small
    indices: Array
    choice: Array  # the slate of a call with no request
    faulty: int  # the request that `open` refused,
    culprit: int  # and the index or number at fault

    def __init__(self, search: Search, group: int) -> None:
        searches: Any = stack(search, group)
        first, offsets = rows(searches, 0), np.arange(group, dtype=np.int64) * memory(search).nbytes
        lists = "candidates", "candidate_starts", "candidate_tables", "exclude", "exclude_starts", "exclude_tables"
        super().__init__(
            search=shared(first),
            offsets=offsets,
            queries=Queries(search.scan.rows.doubles[:0]),
            masks=shared(np.zeros((0, 0), np.bool_)),
            doubles=shared(_NO_DOUBLES),
            singles=shared(_NO_SINGLES),
            **{"slates": shared(_SLATES), "scores": shared(np.zeros((0, 0))), "indices": shared(_SLATES)},
            choice=np.zeros((1, 1), np.int64),
            **dict.fromkeys(lists, shared(NO_INDICES)),
            **dict.fromkeys(("count", "least", "listed", "faulty", "culprit"), 0),
        )

    @compiled
    def open(self, arrays: CatalogueArrays, source: Any, sets: Any, job: Any) -> int:
        """Take a `Snapshot.source`, any plain rows, and any `_job`. Returns a fault, or 0."""
        self.attach(arrays, source)
        self._clear()
        if sets is not None:
            self._take_rows(_present(sets))
        if job is not None:
            self._take_job(_present(job))
        masks, candidates, starts = self.masks, self.candidates, self.candidate_starts
        exclude, exclude_starts = self.exclude, self.exclude_starts
        search, has_own_rows = self.search, starts.size > 0 or len(self.doubles) + len(self.singles) > 1
        for number in range(
            self.count if has_own_rows or len(masks) > 1 or exclude_starts.size else min(self.count, 1)
        ):
            self.faulty = number
            self.turn_to(search, number)
            if len(masks) and masks.shape[1] != search.count():
                return _BAD_MASK
            if candidates.size and not self._hash(candidates, starts, self.candidate_tables, number, True):
                return _BAD_CANDIDATE
            if exclude.size and not self._hash(exclude, exclude_starts, self.exclude_tables, number, False):
                return _BAD_EXCLUSION
            self.culprit = search.scan.best.filter.count_allowed(self.least)
            if self.culprit < self.least:
                return _TOO_FEW
            if search.token == 0 and (number == 0 or has_own_rows) and not self._has_sound_rows():
                return _BAD_ROW
        return 0

    @inlined
    def _clear(self) -> None:
        """One choice, with no filters and no plain rows."""
        self.count, self.least, self.listed = 1, 1, 0
        self._take_rows((self.doubles[:0], self.singles[:0]))
        none = self.offsets[:0]
        self._take_filters(self.masks[:0], (none, none), (none, none), none)
        borrow(self, "slates", self.choice)
        borrow(self, "scores", self.scores[:0])

    @inlined
    def _take_rows(self, sets: tuple[Array, Array]) -> None:
        borrow(self, "doubles", sets[0])
        borrow(self, "singles", sets[1])

    @inlined
    def _take_filters(self, masks: Array, candidates: Lists, exclude: Lists, tables: Array) -> None:
        borrow(self, "masks", masks)
        borrow(self, "candidates", candidates[0])
        borrow(self, "candidate_starts", candidates[1])
        borrow(self, "candidate_tables", tables[: 2 * candidates[0].size])
        borrow(self, "exclude", exclude[0])
        borrow(self, "exclude_starts", exclude[1])
        borrow(self, "exclude_tables", tables[2 * candidates[0].size :])

    @inlined
    def _take_job(self, job: Any) -> None:
        (self.count, self.least, self.listed, masks, candidates, exclude), tables, slates, heaps = job
        self._take_filters(masks, candidates, exclude, tables)
        borrow(self, "slates", slates)
        if heaps is not None:
            borrow(self, "scores", _present(heaps)[0])
            borrow(self, "indices", _present(heaps)[1])

    @compiled
    def attach(self, arrays: CatalogueArrays, source: Any) -> None:
        token, count, discarded, first, last, magnitude = source
        if token == 0 or token == self.search.token:
            return
        reach = math.frexp(magnitude)[1]
        self.queries.least, self.queries.greatest = -400 - reach, min(1020, 980 - reach)  # so that scores stay in range
        for i in range(self.offsets.size):
            search = sibling(self.search, self.offsets[i])
            search.attach(arrays, token, count, discarded)
            search.first, search.last = first, last

    @compiled
    def _hash(self, indices: Array, starts: Array, tables: Array, number: int, distinct: bool) -> bool:
        if number and starts.size == 0:
            return True
        listed, table = _list_of(indices, starts, tables, number)
        place = fill_table(table, listed, self.search.count(), distinct)
        self.culprit = listed[place] if place >= 0 else 0
        return place < 0

    @compiled
    def _has_sound_rows(self) -> bool:
        search = self.search
        allowed, row = search.scan.best.filter, search.padded
        for place in range(allowed.span() if row.size else 0):
            self.culprit = allowed.at(place)
            search.read(self.culprit, row)
            if not is_within(row, LIMIT):
                return False
        return True

    @compiled
    def turn_to(self, search: Search, number: int) -> None:
        """Show a search the rows and the filters of one request."""
        doubles, singles, masks, rows = self.doubles, self.singles, self.masks, search.scan.rows
        if len(doubles):
            search.point_at_either(doubles[min(number, len(doubles) - 1)], rows.singles[:0])
        elif len(singles):
            search.point_at_either(rows.doubles[:0], singles[min(number, len(singles) - 1)])
        candidates, included = _list_of(self.candidates, self.candidate_starts, self.candidate_tables, number)
        excluded = _list_of(self.exclude, self.exclude_starts, self.exclude_tables, number)[1]
        allowed = search.scan.best.filter
        mask = masks[min(number, len(masks) - 1)] if len(masks) else allowed.mask[:0]
        allowed.restrict(mask, self.listed != 0, candidates, included, excluded)


class WorkspacePool:
    """The idle workspaces for `count` quantised rows with room for `capacity`, or for rows that are not quantised."""

    def __init__(self, dim: int, count: int = 0, capacity: int = 0) -> None:
        self.dim, self.capacity = dim, capacity
        self.idle: tuple[list[SearchWorkspace], ...] = ([], []) if count else ([],) * 2  # for one request; for a batch
        if count * dim >= _SECOND_CACHE:
            self.group, self.lockstep = _MANY, _LOCKSTEP
        else:
            self.group, self.lockstep = _FEW if count else 1, _FEW if count * dim >= _SHARE_FROM else 1

    def new_search(self, *, shortlist: bool) -> Search:
        if shortlist and shortlist_blocks(self.dim, self.capacity):
            return Search(self.dim, coded=self.capacity, shortlist=True)
        return _blank_search(self.dim, min(padded(self.capacity, BLOCK), _ALIKE_FROM)).copy()

    def new_workspace(self, is_batch: bool) -> SearchWorkspace:
        group = self.group if is_batch else 1
        return SearchWorkspace(self.with_ranks(self.new_search(shortlist=group == 1)), group)

    def with_ranks(self, search: Search) -> Search:
        """For a search that may be asked for probabilities."""
        if self.capacity >= RANKED_FROM:
            search.ranks = RankCounter(self.dim, self.capacity)
        return search


class Snapshot:
    """A catalogue as it is at one time, which `token` names. Whoever searches it must hold it meanwhile."""

    def __init__(
        self,
        token: int,
        features: Array,
        arrays: CatalogueArrays,
        discarded: int,
        magnitude: float,
        pool: WorkspacePool,
    ) -> None:
        self.token, self.features, self.arrays, self.discarded = token, features, arrays, discarded
        self.address, self.magnitude, self.pool, self.idle = int(arrays), magnitude, pool, pool.idle
        self.source = token, len(features), discarded, 0, len(features), magnitude

    def part(self, first: int, last: int, requests: int) -> "Snapshot":
        """For one of the threads that split a batch: its searches see only the rows from `first` to `last`."""
        part = Snapshot(self.token, self.features, self.arrays, self.discarded, self.magnitude, self.pool)
        workspace = SearchWorkspace(self.pool.new_search(shortlist=False), min(self.pool.group, requests))
        part.idle, part.source = ([workspace],) * 2, (*self.source[:3], first, last, self.magnitude)
        return part

    def active(self) -> Array:
        if not self.discarded:
            return np.ones(len(self.features), bool)
        discards = self.arrays.discards[: len(self.features)]
        return (discards == 0) | (discards > self.discarded)

    def new_search(self) -> Search:
        """A search that keeps these rows alive by itself."""
        search = self.pool.new_search(shortlist=True)
        search.arrays = self.arrays
        setattr(search.scan.rows, "doubles" if self.features.itemsize == 8 else "singles", self.features)
        search.attach(self.arrays, self.token, len(self.features), self.discarded)
        return search


@functools.lru_cache(maxsize=16)
def plain_pool(dim: int) -> WorkspacePool:
    """All rows of one length that are not quantised share their workspaces."""
    return WorkspacePool(dim)


@functools.lru_cache(maxsize=16)
def _empty_snapshot(dim: int) -> Snapshot:
    return Snapshot(0, np.zeros((0, dim)), empty_arrays(dim), 0, 0.0, plain_pool(dim))


@functools.lru_cache(maxsize=16)
def _blank_search(dim: int, coded: int) -> Search:
    """Copying one is far quicker than building one."""
    return Search(dim, coded=coded)
