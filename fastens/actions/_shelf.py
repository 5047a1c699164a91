"""Where a catalogue's rows lie, with room for more, and the editions of it that searches see."""

import functools
import itertools
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastens._runtime import INTEGER, Array, check, entry, kernel_address
from fastens.actions._request import Request
from fastens.actions._serve import INDICES, Clerk, plain_clerks
from fastens.actions.search._codes import Codes
from fastens.actions.search._filter import NO_INDICES
from fastens.actions.search._screened import search_screened
from fastens.actions.search._search import Contents, Search, empty_contents
from fastens.actions.search._shortlist import shortlist_blocks
from fastens.actions.search._small import most_small_rows
from fastens.kernels.codes import BLOCK
from fastens.kernels.simd import padded

_MOST_CODED_DIM = 2**15  # sums of more products might not fit in int32
_SHARE_FROM = 6 * 2**10  # bytes of codes; a pass over fewer is too short for runs to gain by sharing it
_SECOND_CACHE = 2**17  # bytes of codes that stay there from one pass to the next
_FEW, _LOCKSTEP, _MANY = 4, 16, 64  # queries that share a pass
_CHANGE_SHARE, _MISFIT_SHARE = 2, 64  # codes are fitted again once one row in this many has changed, or does not fit
_COPY_BYTES_PER_SECOND = 1e9
_SPLIT_FROM = 2**23  # entries; starting threads for fewer costs more than it saves
_ALIKE_FROM = 2**13  # rows; searches of more differ only in their shortlists
_POLL_SECONDS = 1e-5
_tokens = itertools.count(1)


class Shelf:
    """Rows are added at the end, where no edition looks. They are overwritten only while no edition is being read."""

    codes: Codes | None = None
    discards = NO_INDICES
    readers: Sequence["weakref.ref[Array]"] = ()
    changes = misfits = 0  # rows, since the codes were fitted
    group = lockstep = 1

    def __init__(self, buffer: Array, count: int, *, is_own: bool, discards: Array | None = None) -> None:
        self.buffer, self.is_own, dim = buffer, is_own, buffer.shape[1]
        if discards is not None and discards.any():
            self.discards = np.zeros(len(buffer), np.int64)
            self.discards[: min(count, len(discards))] = discards[:count]
        if count < BLOCK or count <= most_small_rows(dim) or dim > _MOST_CODED_DIM:
            self.idle = (plain_clerks(dim),) * 2
            return
        check.require_memory(2 * buffer.size + 13 * len(buffer), "features")
        self.idle = [], []
        if count * dim >= _SECOND_CACHE:
            self.group, self.lockstep = _MANY, _LOCKSTEP
        else:
            self.group, self.lockstep = _FEW, _FEW if count * dim >= _SHARE_FROM else 1
        indices = np.arange(count, dtype=np.int64)
        active = indices[self.discards[:count] == 0] if self.discards.size else indices
        self.codes = Codes(buffer, active, _searcher())
        self._encode(active)

    def _encode(self, indices: Array) -> int:
        return 0 if self.codes is None else entry(self.codes, Codes.encode, INDICES)(indices)

    @functools.cached_property
    def contents(self) -> Contents:
        contents = empty_contents(self.buffer.shape[1]).copy()  # far quicker than building one
        setattr(contents, "doubles" if self.buffer.itemsize == 8 else "singles", self.buffer)
        if self.discards.size:
            contents.discards = self.discards
        if self.codes is not None:
            contents.codes = self.codes
        return contents

    def write(self, indices: Array, rows: Array) -> None:
        self.buffer[indices] = rows
        self.changes += len(indices)
        self.misfits += self._encode(indices)

    def is_discarded(self, indices: Array) -> Array:
        return self.discards[indices] != 0 if self.discards.size else np.zeros(len(indices), bool)

    def mark(self, indices: Array, discarded: int) -> None:
        """Hide rows from the editions that have this many discards, or more."""
        if not self.discards.size:
            self.contents.discards = discards = np.zeros(len(self.buffer), np.int64)
            self.discards = discards
        self.discards[indices] = discarded
        self.changes += len(indices)

    def is_worn(self, count: int) -> bool:
        """Whether the changes have been so many that they pay for fitting the codes again."""
        return self.codes is not None and max(self.changes * _CHANGE_SHARE, self.misfits * _MISFIT_SHARE) >= count

    def refitted(self, count: int) -> "Shelf":
        shelf = Shelf(self.buffer, count, is_own=self.is_own, discards=self.discards)
        shelf.readers = self.readers
        return shelf

    def lend(self, count: int) -> Array:
        """The first rows, read-only. The shelf counts as being read while this very object lives."""
        features = self.buffer[:count]
        features.flags.writeable = False
        self.readers = [*(reader for reader in self.readers if reader() is not None), weakref.ref(features)]
        return features

    def is_left_alone(self) -> bool:
        """Waits for the readers to finish, for about as long as a copy would take."""
        deadline = time.monotonic() + self.buffer.nbytes / _COPY_BYTES_PER_SECOND
        while any(reader() is not None for reader in self.readers):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def new_search(self, *, shortlist: bool) -> Search:
        coded, dim = len(self.buffer) * (self.codes is not None), self.buffer.shape[1]
        if shortlist and shortlist_blocks(dim, coded):
            return Search(dim, coded=coded, shortlist=True)
        return _blank_search(dim, min(padded(coded, BLOCK), _ALIKE_FROM)).copy()

    def new_clerk(self, is_batch: bool) -> Clerk:
        group, helper = self.group if is_batch else 1, self.new_search(shortlist=False) if self.group > 1 else None
        return Clerk(self.new_search(shortlist=group == 1), group, helper, min(self.group, _LOCKSTEP))


class Edition:
    """What a search needs of a catalogue as it is at one time. Whoever searches it must hold it meanwhile."""

    def __init__(self, shelf: Shelf, count: int, discarded: int, magnitude: float) -> None:
        self.shelf, self.features, self.discarded, self.token = shelf, shelf.lend(count), discarded, next(_tokens)
        self.discards, self.idle = shelf.discards, shelf.idle
        self.contents, self.numbers = shelf.contents, (self.token, count, discarded, magnitude)

    def active(self) -> Array:
        if not self.discarded:
            return np.ones(len(self.features), bool)
        discards = self.discards[: len(self.features)]
        return (discards == 0) | (discards > self.discarded)

    def new_search(self) -> Search:
        """A search that keeps this edition alive by itself."""
        search = self.shelf.new_search(shortlist=True)
        search.contents = self.contents
        setattr(search.scan.rows, "doubles" if self.features.itemsize == 8 else "singles", self.features)
        entry(search, Search.attach, self.contents._numba_type_, *[INTEGER] * 3)(self.contents, *self.numbers[:3])
        return search

    def clerk(self, is_batch: bool) -> tuple[Clerk, list[Clerk]]:
        """Borrow a clerk, which is then put back in the list. Taking it from there is atomic, so needs no lock."""
        idle = self.idle[is_batch]
        try:
            clerk = idle.pop()
        except IndexError:
            clerk = self.shelf.new_clerk(is_batch)
        if clerk.token != self.token:
            clerk.attach(self.contents, self.numbers, 0, len(self.features))
        return clerk, idle

    def rank(self, queries: Array, request: Request, threads: int = 1) -> Array:
        if threads > 1 and request.count and request.candidates is None and self.features.size >= _SPLIT_FROM:
            return self.rank(queries, Request(request.k, None, self._finalists(queries, request, threads), pad=-1))
        clerk, idle = self.clerk(request.count > 1 and request.candidates is None)
        slates = clerk.rank(queries, request)
        idle.append(clerk)
        return slates

    def _finalists(self, queries: Array, request: Request, threads: int) -> list[Array]:
        """For each request, the best rows of each thread's part."""
        count = len(self.features)
        span = padded(-(-count // threads), BLOCK)

        def best_of_part(first: int) -> Array:
            clerk = Clerk(self.shelf.new_search(shortlist=False), min(self.shelf.group, request.count))
            clerk.attach(self.contents, self.numbers, first, min(first + span, count))
            return clerk.rank(queries, request)

        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(best_of_part, range(span, count, span))
            return [row[row >= 0] for row in np.hstack([best_of_part(0), *others])]


@functools.lru_cache(maxsize=16)
def _blank_search(dim: int, coded: int) -> Search:
    """Copying one is far quicker than building one."""
    return Search(dim, coded=coded)


@functools.cache
def _searcher() -> int:
    return kernel_address(search_screened, Search(1)._numba_type_, INDICES)
