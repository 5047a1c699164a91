"""Finite action sets."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import ANY_VECTOR, Array, check, compiled, entry, plain_vector
from fastens.actions._base import ActionSet
from fastens.actions._desk import Desk
from fastens.actions._request import Indices, Request
from fastens.actions._serve import Clerk
from fastens.actions.search._codes import BLOCK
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
        self._idle: tuple[list[Clerk], list[Clerk]] = [], []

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

    def argmax(
        self,
        theta: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        pad: int | None = None,
        n_jobs: int | None = 1,
    ) -> Any:
        """The index with the largest float64 ⟨x, θ⟩, the lowest among equals; an array of them for a batch."""
        is_bare = mask is None and candidates is None and exclude is None and pad is None and n_jobs == 1
        if is_bare and (query := plain_vector(theta, self.dim)) is not None:
            clerk = self._clerk(1)
            index = entry(clerk.desk, Desk.argmax, ANY_VECTOR)(query)
            clerk.idle.append(clerk)
            if index >= 0:
                return index
        best = self.rank(theta, 1, mask=mask, candidates=candidates, exclude=exclude, pad=pad, n_jobs=n_jobs)
        return int(best[0]) if best.ndim == 1 else best[:, 0]

    def rank(
        self,
        theta: ArrayLike,
        k: int,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        pad: int | None = None,
        n_jobs: int | None = 1,
    ) -> Array:
        """The k indices with the largest ⟨x, θ⟩, best first; a row of them for each request of a batch."""
        theta = check.align(theta, "theta", self._names)[0]
        given = check.floats(theta, "theta", (self.dim,), (None, self.dim), limit=math.inf)
        request = Request(k, mask, candidates, exclude, pad, len(given) if given.ndim == 2 else None)
        queries, threads = given.reshape(-1, self.dim), check.thread_count(n_jobs)
        if threads > 1 and candidates is None and self._features.size >= 16 * _SHARE_FROM and request.count:
            return request.result(self._rank_in_parts(queries, request, threads))
        clerk = self._clerk(request.count if candidates is None else 1)
        slates = clerk.rank(queries, request)
        clerk.idle.append(clerk)
        return request.result(slates)

    def _extremes(self, theta: Array) -> tuple[float, float]:
        low, high = self._features[self.argmax(np.stack([-theta, theta]))] @ theta
        return low, high

    def _chooser(self, *, shortlist: bool = True) -> Search:
        blank = self._blanks.get(shortlist)
        if blank is None:
            blank = Search(self.dim, self._features, self._screen, self._token, shortlist)
            if self._lockstep == 1:
                self._blanks[shortlist] = blank
        return blank.copy()

    def _clerk(self, together: int) -> Clerk:
        """Borrow a clerk for this many requests. Taking it from a list is atomic, so needs no lock."""
        shares = together > 1 and self._lockstep > 1
        idle = self._idle[shares]
        try:
            return idle.pop()
        except IndexError:
            return Clerk(self._chooser(shortlist=not shares), _GROUP if shares else 1, self._exponents, idle)

    def _rank_in_parts(self, queries: Array, request: Request, threads: int) -> Array:
        span = padded(-(-len(self) // threads), BLOCK)

        def best_of_part(first: int) -> Array:
            search = self._chooser(shortlist=False)
            search.first, search.last = first, min(first + span, len(self))
            return Clerk(search, min(_GROUP, request.count), self._exponents, []).rank(queries, request)

        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(best_of_part, range(span, len(self), span))
            finalists = [row[row >= 0] for row in np.hstack([best_of_part(0), *others])]
        return self.rank(queries if len(queries) > 1 else queries[0], request.k, candidates=finalists, pad=-1)


def _rebuild(features: Array, names: check.Names) -> FiniteActions:
    actions = FiniteActions(features, copy=not features.flags.aligned)  # as a view into a received buffer may be
    actions._names = names
    return actions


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
