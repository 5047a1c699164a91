"""Serving requests from a catalogue, from plain rows, or from a number of rows that have no features."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastens._runtime import ANY_VECTOR, C_MATRIX, INTEGER, LIMIT, REAL, Array, State, check
from fastens.actions import _desk
from fastens.actions._base import ActionSet
from fastens.actions._batch import argmax_many
from fastens.actions._desk import Desk
from fastens.actions._request import Request
from fastens.actions.search._filter import NO_INDICES
from fastens.actions.search._search import ROOM, Contents, Search, empty_contents

INDICES = types.Array(INTEGER, 1, "C")
_ROOM = tuple(types.Array(kind, 2, "C") for kind in (INTEGER, types.float64, INTEGER))
_OPENING = (INTEGER, INTEGER, types.Array(types.boolean, 2, "C", readonly=True), INTEGER, *[INDICES] * 5)
_SETS = tuple(types.Array(kind, 3, "C", readonly=True) for kind in (types.float64, types.float32))
_NO_LISTS = NO_INDICES, NO_INDICES
_KEPT_TABLES = 2**16
_NO_ROOM = np.zeros((0, 0)), np.zeros((0, 0), np.int64)
_NO_ROWS = np.zeros((0, 0))
_NO_DOUBLES, _NO_SINGLES = np.zeros((0, 0, 0)), np.zeros((0, 0, 0), np.float32)


class _Entry:
    """A kernel of the desk, compiled when it is first wanted. This skips Numba's lookup, which is slow."""

    def __init__(self, kernel: Any, *rest: Any, first: tuple[Any, ...] = ()) -> None:
        self.kernel, self.first, self.rest = kernel, first, rest
        self.known: dict[str, Callable[..., Any]] = {}  # by the name of an asker's type
        self.call: Callable[..., Any] = self._call_first

    def _call_first(self, *arguments: Any) -> Any:
        self.call = self._compile(self.first)
        return self.call(*arguments)

    def of(self, asker: State) -> Callable[..., Any]:
        kind = asker._numba_type_
        return self.known.get(kind.name) or self.known.setdefault(kind.name, self._compile((kind,)))

    def _compile(self, first: tuple[Any, ...]) -> Callable[..., Any]:
        desk, contents = _state_types()
        return self.kernel.direct((*first, desk, *(contents if kind is Contents else kind for kind in self.rest)))


@functools.cache
def _state_types() -> tuple[Any, Any]:
    return Desk(Search(1), 1, None, 0)._numba_type_, empty_contents(1)._numba_type_


_ATTACH = _Entry(Desk.attach, Contents, *[INTEGER] * 3, REAL, INTEGER, INTEGER)
_ARGMAX, _ARGMAX_MANY = _Entry(Desk.argmax, ANY_VECTOR), _Entry(argmax_many, C_MATRIX, _ROOM[0])
_LAY_OUT, _OPEN = _Entry(Desk.lay_out, *_SETS), _Entry(Desk.open, *_OPENING)
_RANK, _ANSWER = _Entry(_desk.rank_vectors, *_ROOM, first=(C_MATRIX,)), _Entry(_desk.answer_batch, *_ROOM)
_VISIT, _CHOOSE = _Entry(_desk.visit_batch), _Entry(_desk.choose_one, C_MATRIX)
_CHOOSE_BRIEFLY = _Entry(_desk.choose_briefly)


class Clerk:
    """A desk with the compiled calls bound to it.

    Between calls it waits in a list of idle clerks. It must not refer to that list, or both would outlive their shelf.
    """

    def __init__(self, search: Search, group: int, helper: Search | None = None, helpers: int = 0) -> None:
        self.desk = Desk(search, group, helper, helpers)
        self.address, self.group, self.token = int(self.desk), group, 0
        self.tables = NO_INDICES

    def attach(self, contents: Contents, numbers: tuple[int, int, int, float], first: int, last: int) -> None:
        _ATTACH.call(self.address, contents, *numbers, first, last)
        self.token = numbers[0]

    def argmax(self, query: Array) -> int:
        return _ARGMAX.call(self.address, query)

    def argmax_many(self, queries: Array) -> Array | None:
        slates = np.empty((len(queries), 1), np.int64)
        return slates[:, 0] if _ARGMAX_MANY.call(self.address, queries, slates) else None

    def open(self, request: Request, features: Array | None) -> None:
        """Check the values of a request, which the caller must hold while it is served."""
        (candidates, starts), (exclude, ends) = request.candidates or _NO_LISTS, request.exclude or _NO_LISTS
        size = 2 * (len(candidates) + len(exclude))
        if not size <= len(self.tables) <= max(size, _KEPT_TABLES):
            check.require_memory(8 * size, "the request")
            self.tables = np.empty(size, np.int64)
        if features is not None:
            sets = features if features.ndim == 3 else features[None]
            _LAY_OUT.call(self.address, *((sets, _NO_SINGLES) if sets.itemsize == 8 else (_NO_DOUBLES, sets)))
        least, listed = request.k if request.pad is None else 0, request.candidates is not None
        if fault := _OPEN.call(
            self.address, request.count, least, request.masks, listed, candidates, starts, exclude, ends, self.tables
        ):
            raise ValueError(self._explain(fault, request, features))

    def answer(self, code: Callable[..., None], first: Any, request: Request) -> Array:
        count, k = request.count, request.k
        if count > 1 or k > ROOM:
            check.require_memory(8 * k * (count + 2 * self.group), "size × k")
        slates = np.empty((count, k), np.int64)
        scores, indices = _NO_ROOM if k <= ROOM else (np.empty((self.group, k)), np.empty((self.group, k), np.int64))
        code(first, self.address, slates, scores, indices)
        return slates

    def rank(self, queries: Array, request: Request) -> Array:
        self.open(request, None)
        return self.answer(_RANK.call, queries, request)

    def _explain(self, fault: int, request: Request, features: Array | None) -> str:
        number, culprit, count = self.desk.faulty, self.desk.culprit, self.desk.search.scan.rows.count
        where = f" in request {number}" if request.batched else ""
        if fault == _desk.BAD_MASK:
            return f"mask must have shape ({count},) or (B, {count}), not length {request.masks.shape[1]}"
        if fault == _desk.BAD_ROW:
            assert features is not None
            row = (features[number] if features.ndim == 3 else features)[culprit]
            column = np.flatnonzero(~(np.abs(row, dtype=np.float64) <= LIMIT))[0]
            place = f"row {culprit}, column {column}{where} is {row[column]}"
            return f"actions must be finite and at most {LIMIT:g} in magnitude, but {place}"
        if fault == _desk.TOO_FEW:
            given = {"mask": request.masks.size, "candidates": request.candidates, "exclude": request.exclude}
            if not (cause := " with ".join(name for name, value in given.items() if value)):
                return f"k must be at most {culprit}, not {request.k}" if culprit else "actions is empty"
            return f"{cause} allows {culprit} actions{where}, but at least {request.k} must be allowed"
        name = "candidates" if fault == _desk.BAD_CANDIDATE else "exclude"
        if 0 <= culprit < count:
            return f"{name} repeats the index {culprit}{where}"
        return f"{name} has the index {culprit}{where}, but indices run from 0 to {count - 1}"


def serve(actions: ActionSet | Array | int, request: Request, asker: State) -> Array:
    """The (count, k) slates that answer `asker.ask(search, number)`, with −1 in empty places.

    `asker.review(search, number, slate)` follows each answer. Asks come in order, and so do reviews, but several
    asks may come before the first of their reviews. Nothing is asked unless every request is sound.
    """
    clerk, idle, features, _edition = _clerk_for(actions, request, request.count > 1 and request.candidates is None)
    clerk.open(request, features)
    slates = clerk.answer(_ANSWER.of(asker), asker, request)
    idle.append(clerk)
    if request.pad is None and (slates.item(-1) if len(slates) == 1 else slates.min(initial=0)) < 0:
        raise ValueError("too few actions have a score that is a number: the fit or its exploration has overflowed")
    return slates


def visit(actions: ActionSet | Array | int, request: Request, asker: State, prepare: Callable[[int], Any] = int) -> Any:
    """Check as `serve` does, and call `asker.visit(search, number)` for each request.

    Before that, `prepare` gets the number of rows that the searches will see, and its result is returned. Another
    thread may have changed the catalogue since the caller took its length.
    """
    clerk, idle, features, edition = _clerk_for(actions, request, False)
    clerk.open(request, features)
    prepared = prepare((edition.features if features is None else features).shape[-2])
    _VISIT.of(asker)(asker, clerk.address)
    idle.append(clerk)
    return prepared


def choose(actions: Any, asker: State) -> int:
    """`serve` for one choice among all rows of a catalogue or of a C-contiguous float64 matrix."""
    if type(actions) is not np.ndarray:
        edition = actions._store.current()
        (clerk, idle), features = edition.clerk(False), _NO_ROWS
    elif len(actions):
        (clerk, idle), features = _plain_clerk(actions.shape[1]), actions
    else:
        raise ValueError("actions is empty")
    index = _CHOOSE.of(asker)(asker, clerk.address, features)
    idle.append(clerk)
    return index if index >= 0 else int(serve(actions, Request(), asker)[0, 0])  # which names the fault


class Binding:
    """`choose` for one asker and one small catalogue, as a `call` that keeps the GIL. It must not outlive the asker.

    The call is sound while its caller holds a `store.edition` that has this `token`. The binding holds none itself,
    which would keep rows from changing in place.
    """

    __slots__ = ("call", "clerk", "store", "token")

    def __init__(self, catalogue: Any, asker: State) -> None:
        edition = catalogue._store.current()
        self.store, self.token, self.clerk = catalogue._store, edition.token, edition.clerk(False)[0]
        self.call = functools.partial(_CHOOSE_BRIEFLY.of(asker), int(asker), self.clerk.address)


def _clerk_for(actions: Any, request: Request, is_batch: bool) -> tuple[Clerk, list[Clerk], Array | None, Any]:
    """The clerk, where it goes afterwards, and the plain rows or the edition that must be held while it works."""
    if isinstance(actions, ActionSet):
        edition = actions._store.current()  # type: ignore[attr-defined]
        clerk, idle = edition.clerk(is_batch)
        return clerk, idle, None, edition
    features = np.empty((actions, 0)) if isinstance(actions, int) else actions
    if features.ndim == 3:
        check.batch_size(len(features), "actions", request.count)
    if features.dtype not in (np.float64, np.float32) or not (features.flags.c_contiguous and features.flags.aligned):
        check.require_memory(8 * features.size, "actions")
        with np.errstate(over="ignore"):
            features = np.array(features, np.float64, order="C")
    return *_plain_clerk(features.shape[-1]), features, None


def _plain_clerk(dim: int) -> tuple[Clerk, list[Clerk]]:
    idle = plain_clerks(dim)
    try:
        clerk = idle.pop()  # atomic, so it needs no lock
    except IndexError:
        clerk = Clerk(Search(dim), 1)
    clerk.token = 0
    return clerk, idle


@functools.lru_cache(maxsize=16)
def plain_clerks(dim: int) -> list[Clerk]:
    """The idle clerks for rows that have no codes."""
    return []
