"""Requests that users' compiled code makes of a search, one at a time."""

from typing import Any

import numpy as np

from fastens._runtime import Array, allocating, inlined, outlined
from fastens.actions._base import Chooser
from fastens.actions.search._filter import fill_table
from fastens.actions.search._scan import Scan


class Requests(Chooser):
    """The part of `Search` that checks a request by itself."""

    scan: Scan

    @allocating
    def serve(self, asker: Any, slate: Array, mask: Any, candidates: Any, exclude: Any) -> None:
        """Check and answer one request from compiled code. Each filter is a vector or None."""
        k = slate.size
        if k == 0:
            raise ValueError("a slate must have room for at least one action")
        scores, indices, found = np.empty(k), np.empty(k, np.int64), np.empty(k, np.int64)
        held = self._restrict(mask, candidates, exclude, k)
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

    @inlined
    def unrestrict(self) -> None:
        """Needed before a bare query too, as a hook that raised may have left a request's freed arrays behind."""
        self.scan.leaders.filter.lift()
        self.scan.leaders.size = 1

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
        self.scan.leaders.filter.restrict(allowed, candidates is not None, named, included, excluded)
        held = allowed, named, included, excluded
        if self.scan.leaders.filter.count_allowed(least) < least:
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
