"""Sums with Gaussian targets, which a member draws only when it is read."""

import math
from typing import ClassVar

import numpy as np

from fastens._runtime import Array, inlined, outlined
from fastens.fits import RidgeFit
from fastens.kernels import random, simd
from fastens.kernels.products import (
    add_multiples,
    clear,
    combine,
    copy,
    rescale,
    rescale_into,
)
from fastens.kernels.simd import padded
from fastens.policies._members import LEAST_CAPACITY, SUMS, Buffered


@inlined
def _fetch_row(matrix: Array, row: int) -> None:
    """Both ends, which is all of a short row. The hardware follows a long one by itself."""
    simd.prefetch(matrix, (row, 0))
    simd.prefetch(matrix, (row, matrix.shape[1] - 1))


@outlined
def _compress(block: Array, out: Array) -> None:
    """Gram–Schmidt: d rows `out` with outᵀout = blockᵀblock, whatever the rank. It uses up `block`."""
    for k in range(len(out)):
        start = k & -4
        clear(out[k])
        products = out[k, start:]
        for column in range(start, block.shape[1], 4):
            total = simd.splat(0.0, 4)
            for i in range(len(block)):
                total = simd.multiply_add(simd.item(block, (i, k)), simd.load(total, block, (i, column)), total)
            simd.store(out, (k, column), total)
        squares = out[k, k]
        if squares < 1e-290:
            clear(products)
            continue
        for i in range(len(block)):
            combine(block[i, start:], -block[i, k] / squares, products, block[i, start:])
        rescale(products, 1.0 / math.sqrt(squares), products)


class GaussianSums(Buffered):
    """Gaussian targets. All that a member has missed since time s is one draw from N(0, V_t − V_s).

    The buffer holds about 2m rows. Above it stand levels that each compress 2d rows of the level below into d
    with the same Gram matrix, so any stretch of history is covered by O(d log m) rows.
    """

    saved: ClassVar = SUMS | {
        "rows": ("waiting_rows", "filled", "dim"),
        "filled": ("waiting_count",),
        "seen": ("rows_taken",),
        "decay": ("decay",),
        "key": ("target_key",),
        "clock": ("first_row_number",),
    }
    levels: int
    compressed: int  # how many of the rows the levels stand for
    key: int
    clock: int  # numbers the first row of the buffer
    stream: Array
    block: Array
    cover: Array  # the rows that stand for what a member has missed
    normals: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        capacity = max(LEAST_CAPACITY, 2 * count)
        levels = max(0, (capacity // (8 * dim)).bit_length() - 1)
        rows = np.zeros((sum(capacity >> level for level in range(levels + 1)), padded(dim)))
        block = np.zeros((2 * dim if levels else 0, padded(dim)))
        numbers = {"capacity": capacity, "levels": levels, "decay": 1.0}
        numbers |= dict.fromkeys(("filled", "compressed", "key", "clock"), 0)
        arrays = {"stream": random.new_stream(), "block": block, "seen": np.zeros(count, np.int64), "rows": rows}
        longest_cover = padded(4 * dim * levels + (capacity >> levels))
        arrays |= {"cover": np.zeros(longest_cover, np.int64), "normals": np.zeros(longest_cover)}
        super().__init__(count, dim, law, tiles=False, **numbers, **arrays)

    @inlined
    def assign(self, fit: RidgeFit, member: int, total: Array) -> None:
        rescale(self.vectors[member], 1.0 / self.decay, total)

    @inlined
    def add(self, fit: RidgeFit, x: Array, factor: float, ratio: float) -> None:
        rescale_into(self.rows, self.filled, factor / self.decay, x)
        self.advance()

    @inlined
    def reseed(self, stream: Array) -> None:
        self.key = random.next_key(stream)

    @inlined
    def settle(self) -> int:
        """Rows go on waiting, since what a member draws depends on when it catches up."""
        return self.filled

    @inlined
    def expect(self, member: int) -> None:
        simd.prefetch(self.seen, member)
        _fetch_row(self.vectors, member)

    @inlined
    def after_flush(self) -> None:
        self.clock, self.compressed = self.clock + self.capacity, 0

    @outlined
    def _compress_next(self) -> None:
        self.compressed += 2 * self.dim
        dim, base, filled = self.dim, 0, self.compressed
        for level in range(self.levels):
            if filled % (2 * dim):
                break
            for i in range(2 * dim):
                copy(self.block[i], self.rows[base + filled - 2 * dim + i])
            base += self.capacity >> level
            filled //= 2
            _compress(self.block, self.rows[base + filled - dim : base + filled])

    @inlined
    def _list_rows(self, count: int, start: int, stop: int) -> int:
        """Append to the `count` rows in `cover`, and have them fetched while their normals are drawn."""
        for row in range(start, stop):
            self.cover[count + row - start] = row
            _fetch_row(self.rows, row)
        return count + stop - start

    @outlined
    def catch_up(self, member: int) -> None:
        _fetch_row(self.vectors, member)
        start, stop, span = self.seen[member], self.filled, 2 * self.dim
        if start == stop:
            return
        while self.compressed + span <= stop:
            self._compress_next()
        # Keyed on when the member was last read, so that a look at a copy draws what the next read will.
        random.seed(self.stream, self.key, member, self.clock + start)
        count = base = 0
        for level in range(self.levels):
            first, last = (start + span - 1) // span * span, stop // span * span
            if first >= last:
                break
            count = self._list_rows(count, base + start, base + first)
            count = self._list_rows(count, base + last, base + stop)
            start, stop, base = first // 2, last // 2, base + (self.capacity >> level)
        count = self._list_rows(count, base + start, base + stop)
        random.fill_normal(self.stream, self.normals[:count], 1.0)
        add_multiples(self.vectors[member], self.normals, self.rows, self.cover[:count])
        self.seen[member] = self.filled

    @inlined
    def read(self, member: int, sign: float, out: Array) -> None:
        self.catch_up(member)
        rescale(out, sign * self.decay, self.vectors[member])
