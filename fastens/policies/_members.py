"""Three ways to keep an ensemble's sums S_j. Each can `read` ±V⁻¹S_j for a member j."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.fits import Fit
from fastens.kernels import random
from fastens.kernels.outer import add_products, add_random_multiples
from fastens.kernels.products import (
    add_multiples,
    clear,
    combine,
    copy,
    multiply,
    rescale,
    rescale_into,
    rescale_rows,
    score_rows,
)
from fastens.kernels.random import GAUSSIAN, TILE
from fastens.kernels.simd import padded, prefetch

_BUFFER = 64
_CACHED_ENTRIES = 3072  # of the rows that wait for a large ensemble, which should stay in the first-level cache
_STAGGER = 8  # a cache line: rows an even number of lines apart would compete for the same few sets
_WIDEST_DECAY = 1e20
_SUMS = {"vectors": ("count", "dim")}
_STREAMS = {"streams": (None, "stream_count")}


class Members(State):
    law: int
    count: int
    dim: int
    vectors: Array
    streams: Array  # a column for each two members, which makes a wide stream for each tile of eight
    stream_count: int
    work: Array

    def __init__(self, count: int, dim: int, law: int, *, tiles: bool, **fields: Any) -> None:
        vectors = np.zeros((padded(count, TILE), padded(dim)))
        streams = np.zeros((4, len(vectors) // 2 * tiles), np.uint64)
        used = streams.shape[1] if law == GAUSSIAN else -(-count // 2)
        numbers = {"law": law, "count": count, "dim": dim, "stream_count": used}
        super().__init__(**numbers, **fields, work=vectors[0], streams=streams, vectors=vectors)

    @outlined
    def draw_initial(self, fit: Fit, stream: Array, sd: float) -> None:
        """S₀, with covariance sd² Λ: Gaussian for Gaussian targets, and otherwise on an ellipsoid."""
        sd, work = sd * math.sqrt(fit.prior.regularization), self.work
        for member in range(len(self.vectors)):
            if self.law == GAUSSIAN:
                random.fill_normal(stream, work[: self.dim], sd)
            else:
                random.fill_sphere(stream, work[: self.dim], sd * math.sqrt(self.dim))
            fit.prior.colour(work)
            self.assign(fit, member, work)
        self.reseed(stream)

    @outlined
    def redraw(self, fit: Fit, root: Array, stream: Array, sd: float, prior_sd: float) -> None:
        """Make each S_j a draw from N(0, sd² V + prior_sd² Λ), where V = rootᵀ root."""
        self.flush()
        work, prior = self.work, fit.prior
        for member in range(self.count):
            clear(work)
            for j in range(self.dim):
                combine(work[j & -4 :], sd * random.normal(stream), root[j, j & -4 :], work[j & -4 :])
                weight = prior_sd * math.sqrt(prior.regularization * prior.shares[j])
                prior.add_row(j, weight * random.normal(stream), work)
            self.assign(fit, member, work)

    def assign(self, fit: Fit, member: int, total: Array) -> None:
        raise NotImplementedError

    @inlined
    def reseed(self, stream: Array) -> None:
        random.seed_wide(self.streams, stream)

    @inlined
    def flush(self) -> None:
        """Have every member take the rows that wait."""

    @inlined
    def settle(self) -> int:
        self.flush()
        return 0

    @inlined
    def after_factoring(self, fit: Fit) -> None:
        """Sums do not depend on how V is kept."""


class Buffered(Members):
    """S_j = `decay` · vectors[j], once the member has caught up with the rows from `seen` to `filled`."""

    rows: Array
    capacity: int
    filled: int
    seen: Array
    decay: float  # forgetting shrinks this one number, and not every member

    def check(self) -> None:
        require(0 <= self.filled < self.capacity, "filled")
        require((self.seen >= 0) & (self.seen <= self.filled), "seen")
        require(self.decay > 0, "decay")

    def catch_up(self, group: int) -> None:
        raise NotImplementedError

    @inlined
    def after_flush(self) -> None:
        """A hook for starting a new buffer."""

    @inlined
    def assign(self, fit: Fit, member: int, total: Array) -> None:
        rescale(self.vectors[member], 1.0 / self.decay, total)

    @inlined
    def add(self, fit: Fit, x: Array, factor: float) -> None:
        rescale_into(self.rows, self.filled, factor / self.decay, x)
        self.filled += 1
        if self.filled == self.capacity:
            self.flush()

    @inlined
    def _solve(self, fit: Fit, member: int, sign: float, out: Array) -> None:
        rescale(self.work, sign * self.decay, self.vectors[member])
        fit.solve(self.work, out)

    @outlined
    def flush(self) -> None:
        for group in range(self.seen.size):
            self.catch_up(group)
            self.seen[group] = 0
        self.filled = 0
        self.after_flush()

    @compiled
    def discount(self, fit: Fit, factor: float) -> None:
        self.decay *= math.sqrt(factor)
        if not 1.0 / _WIDEST_DECAY <= self.decay <= _WIDEST_DECAY:
            self.flush()
            rescale_rows(self.vectors, self.decay)
            self.decay = 1.0


class TiledSums(Buffered):
    """Bounded targets. A tile catches up when one of its members is drawn, or when the buffer is full.

    Each tile has its own streams and adds rows in order, so its sums do not depend on when it is read.
    """

    saved: ClassVar = _SUMS | _STREAMS | {"decay": ()}
    targets: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        width = padded(dim) + _STAGGER * (padded(dim) % (2 * _STAGGER) == 0)
        capacity = max(_BUFFER, min(count // TILE, _CACHED_ENTRIES // width))
        seen, rows = np.zeros(padded(count, TILE) // TILE, np.int64), np.zeros((capacity, width))
        targets = np.zeros((capacity, TILE))
        super().__init__(
            count, dim, law, tiles=True, capacity=capacity, filled=0, decay=1.0, seen=seen, rows=rows, targets=targets
        )

    @outlined
    def catch_up(self, tile: int) -> None:
        start, stop = self.seen[tile], self.filled
        if start < stop:
            self.seen[tile] = stop
            add_random_multiples(
                self.vectors, tile, self.streams, self.law, self.rows, start, stop, self.dim, self.targets
            )

    @inlined
    def read(self, fit: Fit, member: int, sign: float, out: Array) -> None:
        self.catch_up(member // TILE)
        self._solve(fit, member, sign, out)


@inlined
def _fetch_row(matrix: Array, row: int) -> None:
    """Both ends, which is all of a short row. The hardware follows a long one by itself."""
    prefetch(matrix, (row, 0))
    prefetch(matrix, (row, matrix.shape[1] - 1))


@outlined
def _compress(block: Array, out: Array) -> None:
    """Gram–Schmidt: d rows `out` with outᵀout = blockᵀblock, whatever the rank. It uses up `block`."""
    for k in range(len(out)):
        start = k & -4
        clear(out[k])
        products = out[k, start:]
        for i in range(len(block)):
            combine(products, block[i, k], block[i, start:], products)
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

    saved: ClassVar = (
        _SUMS | {"rows": ("filled", "dim")} | dict.fromkeys(("filled", "seen", "decay", "key", "clock"), ())
    )
    levels: int
    compressed: int  # how many of the rows the levels stand for
    key: int
    clock: int  # numbers the first row of the buffer
    stream: Array
    block: Array
    cover: Array  # the rows that stand for what a member has missed
    normals: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        capacity = max(_BUFFER, 2 * count)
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
    def reseed(self, stream: Array) -> None:
        self.key = random.next_key(stream)

    @inlined
    def settle(self) -> int:
        """Rows go on waiting, since what a member draws depends on when it catches up."""
        return self.filled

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
        random.draw_normals(self.stream, self.normals, count)
        add_multiples(self.vectors[member], self.normals, self.rows, self.cover[:count])
        self.seen[member] = self.filled

    @inlined
    def read(self, fit: Fit, member: int, sign: float, out: Array) -> None:
        self.catch_up(member)
        self._solve(fit, member, sign, out)


class SolvedMembers(Members):
    """Algorithm 2: vectors[j] is V⁻¹S_j itself, so a read costs O(d). It draws the targets of `TiledSums`.

    That recursion drifts where V⁻¹ itself would, so once V is factored, vectors[j] is S_j.
    """

    saved: ClassVar = _SUMS | _STREAMS
    targets: Array
    scores: Array
    direction: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        scratch = {"targets": np.zeros((1, TILE)), "scores": np.zeros(TILE), "direction": np.zeros((1, padded(dim)))}
        super().__init__(count, dim, law, tiles=True, **scratch)

    @inlined
    def assign(self, fit: Fit, member: int, total: Array) -> None:
        if fit.solver.factored:
            copy(self.vectors[member], total)
        else:
            fit.solve(total, self.vectors[member])

    @compiled
    def add(self, fit: Fit, x: Array, factor: float) -> None:
        targets, is_solved = self.targets, not fit.solver.factored
        copy(self.direction[0], fit.solver.gain if is_solved else x)
        for tile in range(len(self.vectors) // TILE):
            if self.law == GAUSSIAN:
                random.fill_normal(self.streams[0, 4 * tile : 4 * tile + 4], targets[0], 1.0)
            else:
                random.fill_bounded(self.streams, 4 * tile, self.law, targets, 1)
            rescale(targets[0], factor, targets[0])
            if is_solved:
                score_rows(self.vectors, tile * TILE, (tile + 1) * TILE, x, self.scores)
                combine(targets[0], -1.0, self.scores, targets[0])
            add_products(self.vectors[tile * TILE : (tile + 1) * TILE], targets, self.direction)

    @inlined
    def discount(self, fit: Fit, factor: float) -> None:
        rescale_rows(self.vectors, math.sqrt(factor) if fit.solver.factored else 1.0 / math.sqrt(factor))

    @outlined
    def after_factoring(self, fit: Fit) -> None:
        unit, pivots, rotated = fit.solver.matrix, fit.solver.pivots, self.direction[0]
        for member in range(len(self.vectors)):
            total = self.vectors[member]
            multiply(unit, total, rotated)
            clear(total)
            for j in range(self.dim):
                combine(total, pivots[j] * rotated[j], unit[j], total)

    @inlined
    def read(self, fit: Fit, member: int, sign: float, out: Array) -> None:
        if fit.solver.factored:
            rescale(self.work, sign, self.vectors[member])
            fit.solve(self.work, out)
        else:
            rescale(out, sign, self.vectors[member])
