"""Finite action sets."""

import functools
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fastens._runtime import ANY_VECTOR, REAL, Array, check, compiled, entry, memory, plain_vector, rows, stack
from fastens.actions._base import ActionSet, Queries, answer_all
from fastens.actions.search._codes import BLOCK
from fastens.actions.search._leaders import NO_MASK
from fastens.actions.search._scan import Rows
from fastens.actions.search._screen import Screen
from fastens.actions.search._search import Search
from fastens.kernels.simd import padded

_SHARE_FROM = 2**19  # bytes of codes; below this they stay in the cache between passes anyway
_GROUP = 16
_tokens = itertools.count(1)


class FiniteActions(ActionSet):
    """A catalogue of K actions, prepared once for exact maximisation and safe to share among threads.

    `features` is a (K, d) array, list, DataFrame or sparse matrix. It is copied unless `copy=False`, which
    uses a C-contiguous float64 or float32 array, memory-mapped or not, where it lies; do not edit it then.
    """

    _widths_searchable = True

    def __init__(self, features: Any, *, copy: bool = True) -> None:
        self._names = check.column_names(features)
        array = check.numeric(features, "features")
        check.require_shape(array, "features", (None, None))
        if 0 in array.shape:
            raise ValueError(f"features must have at least one row and one column, not shape {array.shape}")
        dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
        if check.flag(copy, "copy"):
            check.require_memory(array.size * (dtype.itemsize + 2), "features")
            with np.errstate(over="ignore"):
                array = np.array(array, dtype=dtype, order="C")
        elif array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
            raise ValueError("copy=False needs features that are a C-contiguous float64 or float32 array")
        self._magnitude = check.require_finite(array, "features", 1e150)
        reach = math.frexp(self._magnitude)[1]
        self._exponents = -400 - reach, min(1020, 980 - reach)  # of queries whose scores stay in range
        self._features = array.view()
        self._features.flags.writeable = False
        self.dim = array.shape[1]
        self._screen = Screen(array)
        self._lockstep = _GROUP if array.size >= _SHARE_FROM else 1
        self._token = next(_tokens)
        self._blanks: dict[bool, Search] = {}  # copying one is far quicker than building one
        self._idle: dict[int, list[Search]] = {}

    @property
    def features(self) -> Array:
        """The (K, d) features, read-only."""
        return self._features

    @property
    def state(self) -> Any:
        """A new search of this catalogue, for `policy.state.select_from` in one thread's compiled code."""
        return self._chooser()

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return f"FiniteActions({len(self)} actions, dim={self.dim})"

    def __reduce__(self) -> Any:
        return _rebuild, (self._features, self._names)

    def argmax(self, theta: Any, *, mask: Any = None, n_jobs: int | None = 1) -> Any:
        """The index with the largest float64 ⟨x, θ⟩, the lowest among equals; an array of them for a batch.

        `mask` is True where an action is allowed. `n_jobs` threads split a very large catalogue.
        """
        if mask is None and n_jobs == 1 and (query := plain_vector(theta, self.dim)) is not None:
            search = self._take(1)
            index = entry(search, Search.try_argmax, ANY_VECTOR, REAL, REAL)(query, *map(math.exp2, self._exponents))
            self._give_back(1, search)
            if index >= 0:
                return index
        best = self.rank(theta, 1, mask=mask, n_jobs=n_jobs)
        return int(best[0]) if best.ndim == 1 else best[:, 0]

    def rank(self, theta: Any, k: int, *, mask: Any = None, n_jobs: int | None = 1) -> Array:
        """The k indices with the largest ⟨x, θ⟩, best first; a row of them for each query of a batch."""
        theta = check.align(theta, "theta", self._names)[0]
        given = check.floats(theta, "theta", (self.dim,), (None, self.dim), limit=math.inf)
        k, threads = check.integer(k, "k", high=len(self)), check.thread_count(n_jobs)
        allowed = self._allowed(mask, k)
        queries = self._within_range(given.reshape(-1, self.dim))
        if threads > 1 and self._features.size >= 16 * _SHARE_FROM:
            best = self._rank_in_parts(queries, k, allowed, threads)
        else:
            best = self._top(Queries(queries), len(queries), k, allowed)
        return best[0] if given.ndim == 1 else best

    def _extremes(self, theta: Array) -> tuple[float, float]:
        low, high = self._features[self.argmax(np.stack([-theta, theta]))] @ theta
        return low, high

    def _allowed(self, mask: Any, k: int = 1) -> Array:
        return NO_MASK if mask is None else check.mask_of(mask, len(self), at_least=k)

    def _within_range(self, queries: Array) -> Array:
        """Scale by powers of two, which is exact, any query whose scores would overflow or underflow."""
        exponents = np.frexp(np.abs(queries).max(axis=1))[1]
        return np.ldexp(queries, (exponents.clip(*self._exponents) - exponents)[:, None])

    def _chooser(self, size: int = 1, *, shortlist: bool = True) -> Search:
        blank = self._blanks.get(shortlist) if size == 1 else None
        if blank is None:
            blank = Search(self._features, self._screen, size=size, token=self._token, shortlist=shortlist)
            if size == 1 and self._lockstep == 1:
                self._blanks[shortlist] = blank
        return blank.copy()

    def _take(self, size: int) -> Search:
        """Borrow a search that remembers earlier queries. Taking it from a list is atomic, so needs no lock."""
        try:
            return self._idle[size].pop()
        except (KeyError, IndexError):
            return self._chooser(size)

    def _give_back(self, size: int, search: Search) -> None:
        if len(self._idle) > 4:
            self._idle.clear()
        self._idle.setdefault(size, []).append(search)

    def _top(self, asker: Any, count: int, k: int, mask: Array) -> Array:
        check.require_memory(8 * count * k, "size")
        out = np.zeros((count, k), np.int64)
        if count > 1 and self._lockstep > 1:
            _answer_together(asker, self._chooser(k, shortlist=False), mask, out)
        else:
            search = self._take(k)
            search.restrict(mask)
            answer_all(asker, search, 1, 0, out)
            self._give_back(k, search)
        return out

    def _rank_in_parts(self, queries: Array, k: int, mask: Array, threads: int) -> Array:
        span = padded(-(-len(self) // threads), BLOCK)

        def best_of_part(first: int) -> Array:
            last = min(first + span, len(self))
            found = min(k, int(mask[first:last].sum()) if mask.size else last - first)
            out = np.zeros((len(queries), found), np.int64)
            if out.size:
                search = self._chooser(found, shortlist=False)
                search.first, search.last = first, last
                _answer_together(Queries(queries), search, mask, out)
            return out

        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(best_of_part, range(span, len(self), span))
            finalists = np.sort(np.hstack([best_of_part(0), *others]))
        best = np.zeros((len(queries), k), np.int64)
        for row, (query, indices) in enumerate(zip(queries, finalists, strict=True)):
            final = Unprepared(self._features[indices].astype(np.float64))
            best[row] = indices[final._top(Queries(query[None]), 1, k, NO_MASK)[0]]
        return best

    def _votes(self, queries: Array, mask: Array) -> Array:
        """Each action's share of the queries that it maximises, with ties split evenly."""
        votes, tied = np.zeros(len(self)), queries
        if self._lockstep > 1 and (mask.sum() if mask.size else len(self)) > 1:
            pairs = self._top(Queries(queries), len(queries), 2, mask)
            first, second = (self._features[pairs[:, place]] * queries for place in (0, 1))
            clear = (first - second).sum(axis=1) > 1e-9 * (np.abs(first) + np.abs(second)).sum(axis=1) + 1e-290
            np.add.at(votes, pairs[clear, 0], 1.0)
            tied = queries[~clear]
        _count_votes(Rows(self._features), tied, mask, np.zeros(len(self)), votes)
        return votes / len(queries)


class Unprepared(FiniteActions):
    """Checked float64 rows that serve one call, so are neither copied nor screened."""

    _names = None

    def __init__(self, features: Array) -> None:
        self._features, self.dim = features, features.shape[1]
        self._idle = _idle_plain_searches(self.dim)

    def _chooser(self, size: int = 1, *, shortlist: bool = True) -> Search:
        return Search(np.zeros((0, self.dim)), size=size)

    def _take(self, size: int) -> Search:
        search = super()._take(size)
        search.point_at(self._features)
        return search


@functools.lru_cache(maxsize=16)
def _idle_plain_searches(dim: int) -> dict[int, list[Search]]:
    return {}


def _rebuild(features: Array, names: check.Names) -> FiniteActions:
    actions = FiniteActions(features, copy=not features.flags.aligned)  # as a view into a received buffer may be
    actions._names = names
    return actions


def _answer_together(asker: Any, search: Search, mask: Array, out: Array) -> None:
    search.restrict(mask)
    count = min(_GROUP, len(out))
    answer_all(asker, rows(stack(search, count), 0), count, memory(search).nbytes, out)


@compiled
def vote(scores: Array, mask: Array, votes: Array) -> None:
    """Split one vote among the allowed actions with the top score."""
    top, ties = -math.inf, 0  # no branch depends on a score, as most would be mispredicted
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            top = max(top, scores[i])
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            ties += scores[i] == top
    share = 1.0 / max(ties, 1)
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            votes[i] += share * (scores[i] == top)


@compiled
def _count_votes(features: Rows, queries: Array, mask: Array, scores: Array, votes: Array) -> None:
    for query in range(len(queries)):
        features.score(0, features.count, queries[query], scores)
        vote(scores, mask, votes)
