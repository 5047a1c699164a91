"""Ways to keep an ensemble's sums S_j. Each can `read` ±S_j for a member j, or ±V⁻¹S_j if it `is_solved`."""

import math
from typing import Any, ClassVar

import numpy as np
from numba import uint64

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.fits import RidgeFit
from fastens.kernels import random, simd
from fastens.kernels.outer import add_products, add_to_four_rows
from fastens.kernels.products import (
    clear,
    combine,
    copy,
    next_four_dots,
    rescale,
    rescale_into,
    rescale_rows,
)
from fastens.kernels.random import GAUSSIAN, TILE
from fastens.kernels.simd import padded

LEAST_CAPACITY = 64
_CACHED_ENTRIES = 3072  # of the rows that wait for a large ensemble, which should stay in the first-level cache
_STAGGER = 8  # a cache line: rows an even number of lines apart would compete for the same few sets
_WIDEST_DECAY = 1e20
SUMS = {"vectors": ("sums", "count", "dim")}
_STREAMS = {"streams": ("target_streams", None, "stream_count")}


class Members(State):
    law: int
    count: int
    dim: int
    vectors: Array
    streams: (
        Array  # a column for each two members, which makes a wide stream for each tile; Gaussians use its first row
    )
    stream_count: int
    work: Array

    def __init__(self, count: int, dim: int, law: int, *, tiles: bool, **fields: Any) -> None:
        vectors = np.zeros((padded(count, TILE), padded(dim)))
        streams = np.zeros((4, len(vectors) // 2 * tiles), np.uint64)
        used = streams.shape[1] if law == GAUSSIAN else -(-count // 2)
        numbers = {"law": law, "count": count, "dim": dim, "stream_count": used}
        super().__init__(**numbers, **fields, work=vectors[0], streams=streams, vectors=vectors)

    @outlined
    def draw_initial(self, fit: RidgeFit, stream: Array, sd: float) -> None:
        """S₀, with covariance sd² Λ: Gaussian for Gaussian targets, and otherwise on an ellipsoid."""
        work = self.work
        for member in range(len(self.vectors)):
            if self.law == GAUSSIAN:
                random.fill_normal(stream, work[: self.dim], sd)
            else:
                random.fill_sphere(stream, work[: self.dim], sd * math.sqrt(self.dim))
            fit.colour_by_prior(work)
            self.assign(fit, member, work)
        self.reseed(stream)

    @outlined
    def redraw(self, fit: RidgeFit, root: Array, stream: Array, sd: float, prior_sd: float) -> None:
        """Make each S_j a draw from N(0, sd² V + prior_sd² Λ), where V = rootᵀ root."""
        self.flush()
        work = self.work
        for member in range(self.count):
            clear(work)
            if prior_sd > 0.0:
                random.fill_normal(stream, work[: self.dim], prior_sd)
                fit.colour_by_prior(work)
            for j in range(self.dim):
                combine(work[j & -4 :], sd * random.normal(stream), root[j, j & -4 :], work[j & -4 :])
            self.assign(fit, member, work)

    def assign(self, fit: RidgeFit, member: int, total: Array) -> None:
        raise NotImplementedError

    def add(self, fit: RidgeFit, x: Array, factor: float, ratio: float) -> None:
        """Add factor · x to each sum, times its target. x is `ratio` times the row before, unless that is 0."""
        raise NotImplementedError

    @inlined
    def is_solved(self, fit: RidgeFit) -> bool:
        return False

    @inlined
    def expect(self, member: int) -> None:
        """A hook for fetching a member that is likely to be read next."""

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
    def after_factoring(self, fit: RidgeFit) -> None:
        """Sums do not depend on how V is kept."""


class Buffered(Members):
    """S_j = `decay` · vectors[j], once the member has caught up with the steps from `seen` to `filled`."""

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
    def advance(self) -> None:
        """After a step has been put in the buffer."""
        self.filled += 1
        if self.filled == self.capacity:
            self.flush()

    @outlined
    def flush(self) -> None:
        for group in range(self.seen.size):
            self.catch_up(group)
            self.seen[group] = 0
        self.filled = 0
        self.after_flush()

    @compiled
    def discount(self, fit: RidgeFit, factor: float) -> None:
        self.decay *= math.sqrt(factor)
        if not 1.0 / _WIDEST_DECAY <= self.decay <= _WIDEST_DECAY:
            self.flush()
            rescale_rows(self.vectors, self.decay)
            rescale_rows(self.rows[:1], self.decay)  # the one that a flush may leave
            self.decay = 1.0


class TiledSums(Buffered):
    """Bounded targets. A tile catches up when one of its members is drawn, or when the buffer is full.

    Steps that repeat a row share it, and their targets are added up first. So the latest row stays apart until another
    follows it: S_j = `decay` · (vectors[j] + totals[j] · that row). Each tile has its own streams and takes the steps
    in order, so its sums do not depend on when it is read.
    """

    saved: ClassVar = {
        **SUMS,
        **_STREAMS,
        "decay": ("decay",),
        "rows": ("latest_row", "used", "dim"),
        "totals": ("latest_targets", "count"),
        "multiple": ("latest_multiple",),
    }

    used: int  # of the `rows`, of which the first was the latest when the buffer was last flushed
    totals: Array
    multiple: float  # of the latest row, that the last step was
    multiples: Array  # the same for each step
    repeats: Array  # for each step, 1 if it has the row of the step before, and otherwise 0
    latest: Array  # the latest row after each number of steps
    targets: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        width = padded(dim) + _STAGGER * (padded(dim) % (2 * _STAGGER) == 0)
        capacity, tiles = max(LEAST_CAPACITY, min(count // TILE, _CACHED_ENTRIES // width)), -(-count // TILE)
        fields: dict[str, Any] = {"capacity": capacity, "filled": 0, "decay": 1.0, "used": 1, "multiple": 0.0}
        fields |= {"multiples": np.zeros(capacity), "repeats": np.zeros(capacity), "totals": np.zeros(tiles * TILE)}
        fields |= {"seen": np.zeros(tiles, np.int64), "latest": np.zeros(capacity + 1, np.int64)}
        fields |= {"rows": np.zeros((capacity + 1, width)), "targets": np.zeros((capacity + 1, TILE))}
        super().__init__(count, dim, law, tiles=True, **fields)

    def check(self) -> None:
        super().check()
        require(abs(self.multiple - 1) <= 1, "the multiple of the members' latest row")

    @inlined
    def assign(self, fit: RidgeFit, member: int, total: Array) -> None:
        rescale(self.vectors[member], 1.0 / self.decay, total)
        self.totals[member] = 0.0

    @inlined
    def add(self, fit: RidgeFit, x: Array, factor: float, ratio: float) -> None:
        step, multiple = uint64(self.filled), self.multiple * ratio
        self.repeats[step] = multiple != 0.0
        if multiple == 0.0:
            rescale_into(self.rows, self.used, factor / self.decay, x)
            self.used, multiple = self.used + 1, 1.0
        self.multiple = self.multiples[step] = multiple
        self.latest[step + uint64(1)] = self.used - 1
        self.advance()

    @outlined
    def catch_up(self, tile: int) -> None:
        start, stop, member = simd.item(self.seen, tile), self.filled, tile * TILE
        first, last, targets = simd.item(self.latest, start), self.used - 1, self.targets
        total, state = simd.load(simd.splat(0.0, TILE), self.totals, member), random.read_wide(self.streams, tile)
        simd.store(targets, (first, 0), total)
        for step in range(start, stop):  # with no branch for repeats, as it would often be a guess
            words, state = random.step_wide(state)
            drawn = simd.multiply(simd.item(self.multiples, step), random.bounded(words, self.law))
            total = simd.multiply_add(simd.item(self.repeats, step), total, drawn)
            simd.store(targets, (simd.item(self.latest, step + 1), 0), total)
        random.write_wide(self.streams, tile, state)
        simd.store(self.totals, member, total)
        self.seen[uint64(tile)] = stop
        if first < last:
            add_products(self.vectors[member : member + TILE], targets[first:last], self.rows[first:last])

    @inlined
    def after_flush(self) -> None:
        copy(self.rows[0], self.rows[self.used - 1])
        self.used = 1

    @inlined
    def read(self, member: int, sign: float, out: Array) -> None:
        self.catch_up(member // TILE)
        total, factor, zero = simd.item(self.totals, member), sign * self.decay, simd.splat(0.0, 4)
        for j in range(0, out.size, 4):
            latest, rest = simd.load(zero, self.rows, (self.used - 1, j)), simd.load(zero, self.vectors, (member, j))
            simd.store(out, j, simd.multiply(factor, simd.multiply_add(total, latest, rest)))


class SolvedMembers(Members):
    """Algorithm 2: vectors[j] is V⁻¹S_j itself, so a read costs O(d). Its bounded targets are those of `TiledSums`.

    That recursion drifts where V⁻¹ itself would, so once V is factored, vectors[j] is S_j.
    """

    saved: ClassVar = SUMS | _STREAMS
    targets: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        super().__init__(count, dim, law, tiles=True, targets=np.zeros((1, TILE)))

    @inlined
    def assign(self, fit: RidgeFit, member: int, total: Array) -> None:
        if fit.is_factored():
            copy(self.vectors[member], total)
        else:
            fit.solve(total, self.vectors[member])

    @compiled
    def add(self, fit: RidgeFit, x: Array, factor: float, ratio: float) -> None:
        targets, is_solved = self.targets, self.is_solved(fit)
        direction = fit.gain() if is_solved else x
        for tile in range(len(self.vectors) // TILE):
            if self.law == GAUSSIAN:
                random.draw_normals(self.streams[0, 4 * tile : 4 * tile + 4], targets[0], TILE)
            else:
                words, state = random.step_wide(random.read_wide(self.streams, tile))
                random.write_wide(self.streams, tile, state)
                simd.store(targets, (0, 0), random.bounded(words, self.law))
            for lane in range(0, TILE, 4):
                j = tile * TILE + lane
                errors = simd.multiply(factor, simd.load(simd.splat(0.0, 4), targets, (0, lane)))
                if is_solved:
                    errors = simd.multiply_add(-1.0, next_four_dots(self.vectors, j, x), errors)
                add_to_four_rows(self.vectors, j, errors, direction)

    @inlined
    def discount(self, fit: RidgeFit, factor: float) -> None:
        rescale_rows(self.vectors, math.sqrt(factor) if fit.is_factored() else 1.0 / math.sqrt(factor))

    @outlined
    def after_factoring(self, fit: RidgeFit) -> None:
        for member in range(len(self.vectors)):
            fit.multiply(self.vectors[member])

    @inlined
    def is_solved(self, fit: RidgeFit) -> bool:
        return not fit.is_factored()

    @inlined
    def read(self, member: int, sign: float, out: Array) -> None:
        rescale(out, sign, self.vectors[member])
