"""Equal rows tie, and no bound can part them. But of many equal rows only the first few can win."""

import numpy as np
from numba import int16, int64, uint64

from fastens._runtime import Array, State, aligned_zeros, inlined, shared
from fastens.actions.search._leaders import Leaders
from fastens.actions.search._scan import Matrix
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK
from fastens.kernels.products import combine, dot, largest_magnitude
from fastens.kernels.random import mix

_SLOTS = 512  # a row that recurs too seldom to stay in the table has too few copies to matter
_NEVER = 2**15 - 1  # more copies than are ever counted


class Copies(State):
    """Row i has at least counts[i] − replaced equal rows before it."""

    counts: Array
    replaced: int
    found: int  # counts above 0
    seen: int  # rows
    last_original: int  # every later row is a copy
    salt: Array
    hashes: Array
    latest: Array  # the last row that had each slot's hash
    other: Array

    def __init__(self, count: int, dim: int) -> None:
        salt, table = np.sin(np.arange(1.0, simd.padded(dim) + 1) ** 2), np.zeros(_SLOTS * (count > 0), np.int64)
        counts = shared(aligned_zeros((simd.padded(count, BLOCK),), np.int16))
        super().__init__(
            counts=counts,
            replaced=0,
            found=0,
            seen=0,
            last_original=0,
            salt=salt,
            other=salt,
            hashes=table,
            latest=table,
        )

    @inlined
    def forget(self, indices: Array) -> None:
        """These rows are about to be noted, and may have been something else before."""
        for place in range(indices.size):
            if indices[place] < self.seen:
                self.counts[indices[place]], self.replaced = 0, self.replaced + 1

    @inlined
    def note(self, rows: Matrix, index: int, row: Array) -> None:
        hashed = mix(int64(np.float64(dot(row, self.salt)).view(np.int64)), 0)
        slot = uint64(hashed & (_SLOTS - 1))
        if self.hashes[slot] == hashed and self.latest[slot] < index:
            rows.read(self.latest[slot], self.other)
            combine(self.other, -1.0, row, self.other)
            if largest_magnitude(self.other) == 0.0:
                self.counts[index] = min(self.counts[self.latest[slot]] + 1, _NEVER - 1)
                self.found += 1
        if self.counts[index] == 0:
            self.last_original = max(self.last_original, index)
        self.hashes[slot], self.latest[slot], self.seen = hashed, index, max(self.seen, index + 1)

    @inlined
    def enough(self, leaders: Leaders) -> int:
        """A row with this count or more cannot end among the leaders."""
        if leaders.key or not self.found:
            return _NEVER
        return min(leaders.size + leaders.filter.most_barred() + self.replaced, _NEVER)

    @inlined
    def end(self, leaders: Leaders, last: int) -> int:
        """Where a search of the rows before `last` may stop."""
        return min(self.last_original + 1, last) if self.enough(leaders) == 1 else last

    @inlined
    def needed(self, first: int, enough: int) -> np.uint64:
        """A bit for each row of the block from `first` on whose count is less than `enough`."""
        if enough == _NEVER:
            return ~uint64(0)
        return ~simd.lanes_at_least(simd.load(simd.splat(int16(0), BLOCK), self.counts, first), int16(enough))
