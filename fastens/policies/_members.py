"""Three ways to keep an ensemble's perturbations. Each can `read` V⁻¹S_j for a member j."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.kernels import random
from fastens.kernels.products import add_products, combine, rescale, rescale_rows, score_rows
from fastens.kernels.random import GAUSSIAN, TILE
from fastens.kernels.simd import padded
from fastens.policies._ridge import Ridge

_BUFFER = 64


class Members(State):
    law: int
    dim: int
    vectors: Array
    streams: Array  # a wide stream for each tile of eight members

    def __init__(self, count: int, dim: int, law: int, *, tiles: bool = True, **fields: Any) -> None:
        vectors = np.zeros((padded(count, TILE), padded(dim)))
        streams = np.zeros((len(vectors) // TILE if tiles else 0, 4, 4), np.uint64)
        super().__init__(law=law, dim=dim, **fields, streams=streams, vectors=vectors)

    @outlined
    def draw_initial(self, stream: Array, sd: float) -> None:
        """S₀, with variance sd² in each coordinate: Gaussian for Gaussian targets, and otherwise on a sphere."""
        for member in range(len(self.vectors)):
            if self.law == GAUSSIAN:
                random.fill_normal(stream, self.vectors[member, : self.dim], sd)
            else:
                random.fill_sphere(stream, self.vectors[member, : self.dim], sd * math.sqrt(self.dim))
        for tile in range(len(self.streams)):
            random.seed_wide(self.streams[tile], stream)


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
        require(0 < self.decay <= 1, "decay")

    def catch_up(self, unit: int) -> None:
        raise NotImplementedError

    @inlined
    def after_row(self) -> None:
        """A hook for summarising the buffer."""

    @inlined
    def after_flush(self) -> None:
        """A hook for starting a new buffer."""

    @compiled
    def add(self, ridge: Ridge, x: Array, factor: float) -> None:
        rescale(self.rows[self.filled], factor / self.decay, x)
        self.filled += 1
        self.after_row()
        if self.filled == self.capacity:
            self.flush()

    @outlined
    def flush(self) -> None:
        for unit in range(self.seen.size):
            self.catch_up(unit)
            self.seen[unit] = 0
        self.filled = 0
        self.after_flush()

    @compiled
    def discount(self, factor: float) -> None:
        self.decay *= math.sqrt(factor)
        if self.decay < 1e-20:
            self.flush()
            rescale_rows(self.vectors, self.decay)
            self.decay = 1.0


class TiledSums(Buffered):
    """Bounded targets. A tile catches up when one of its members is drawn, or when the buffer is full.

    Each tile has its own stream and adds rows in order, so its sums do not depend on when it is read.
    """

    saved = ("vectors", "streams", "rows", "filled", "seen", "decay")
    targets: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        seen, rows = np.zeros(padded(count, TILE) // TILE, np.int64), np.zeros((_BUFFER, padded(dim)))
        targets = np.zeros((_BUFFER, TILE))
        super().__init__(count, dim, law, capacity=_BUFFER, filled=0, decay=1.0, seen=seen, rows=rows, targets=targets)

    @inlined
    def start(self, stream: Array, sd: float, ridge: Ridge) -> None:
        self.draw_initial(stream, sd)

    @compiled
    def catch_up(self, tile: int) -> None:
        first = self.seen[tile]
        if first < self.filled:
            random.fill_bounded(self.streams[tile], self.law, self.targets, self.filled - first)
            add_products(self.vectors[tile * TILE : (tile + 1) * TILE], self.targets, self.rows[first : self.filled])
            self.seen[tile] = self.filled

    @inlined
    def read(self, member: int, ridge: Ridge, out: Array) -> float:
        """Returns the factor by which `out` is still to be multiplied."""
        self.catch_up(member // TILE)
        ridge.solve(self.vectors[member], out)
        return self.decay


@outlined
def _compress(block: Array, out: Array) -> None:
    """Gram–Schmidt: d rows `out` with outᵀout = blockᵀblock, whatever the rank. It uses up `block`."""
    for k in range(len(out)):
        start = k & -4
        rescale(out[k], 0.0, block[0])
        products = out[k, start:]
        for i in range(len(block)):
            combine(products, block[i, k], block[i, start:], products)
        squares = out[k, k]
        if squares < 1e-290:
            rescale(products, 0.0, products)
            continue
        for i in range(len(block)):
            combine(block[i, start:], -block[i, k] / squares, products, block[i, start:])
        rescale(products, 1.0 / math.sqrt(squares), products)


class GaussianSums(Buffered):
    """Gaussian targets. All that a member has missed since time s is one draw from N(0, V_t − V_s).

    The buffer holds about 2m rows. Above it stand levels that each compress 2d rows of the level below into d
    with the same Gram matrix, so any stretch of history is covered by O(d log m) rows.
    """

    saved = ("vectors", "rows", "filled", "seen", "decay", "key", "epoch")
    levels: int
    key: int
    epoch: int
    stream: Array
    block: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        capacity = max(_BUFFER, 2 * count)
        levels = max(0, (capacity // (8 * dim)).bit_length() - 1)
        rows = np.zeros((sum(capacity >> level for level in range(levels + 1)), padded(dim)))
        block = np.zeros((2 * dim if levels else 0, padded(dim)))
        numbers = {"capacity": capacity, "levels": levels, "filled": 0, "decay": 1.0, "key": 0, "epoch": 0}
        arrays = {
            "stream": random.new_stream(),
            "block": block,
            "seen": np.zeros(count, np.int64),
            "rows": rows,
        }
        super().__init__(count, dim, law, tiles=False, **numbers, **arrays)

    @inlined
    def start(self, stream: Array, sd: float, ridge: Ridge) -> None:
        self.draw_initial(stream, sd)
        self.key = random.next_key(stream)

    @inlined
    def after_flush(self) -> None:
        self.epoch += 1

    @compiled
    def after_row(self) -> None:
        dim, base, filled = self.dim, 0, self.filled
        for level in range(self.levels):
            if filled % (2 * dim):
                break
            for i in range(2 * dim):
                rescale(self.block[i], 1.0, self.rows[base + filled - 2 * dim + i])
            base += self.capacity >> level
            filled //= 2
            _compress(self.block, self.rows[base + filled - dim : base + filled])

    @compiled
    def _add_noisy_rows(self, out: Array, start: int, stop: int) -> None:
        rows, stream = self.rows, self.stream
        for row in range(start, stop):
            combine(out, random.normal(stream), rows[row], out)

    @compiled
    def catch_up(self, member: int) -> None:
        start, stop = self.seen[member], self.filled
        if start == stop:
            return
        # Keyed on when the member was last read, so that a look at a copy draws what the next read will.
        random.seed(self.stream, self.key, member, self.epoch * self.capacity + start)
        out, base, span = self.vectors[member], 0, 2 * self.dim
        for level in range(self.levels):
            first, last = (start + span - 1) // span * span, stop // span * span
            if first >= last:
                break
            self._add_noisy_rows(out, base + start, base + first)
            self._add_noisy_rows(out, base + last, base + stop)
            start, stop, base = first // 2, last // 2, base + (self.capacity >> level)
        self._add_noisy_rows(out, base + start, base + stop)
        self.seen[member] = self.filled

    @inlined
    def read(self, member: int, ridge: Ridge, out: Array) -> float:
        self.catch_up(member)
        ridge.solve(self.vectors[member], out)
        return self.decay


class SolvedMembers(Members):
    """Algorithm 2: vectors[j] is V⁻¹S_j itself, so a read costs O(d). It draws the targets of `TiledSums`."""

    saved = ("vectors", "streams")
    targets: Array
    scores: Array
    gain: Array

    def __init__(self, count: int, dim: int, law: int) -> None:
        scratch = {
            "targets": np.zeros((1, TILE)),
            "scores": np.zeros(TILE),
            "gain": np.zeros((1, padded(dim))),
        }
        super().__init__(count, dim, law, tiles=True, **scratch)

    @inlined
    def start(self, stream: Array, sd: float, ridge: Ridge) -> None:
        self.draw_initial(stream, sd / ridge.regularization)

    @compiled
    def add(self, ridge: Ridge, x: Array, factor: float) -> None:
        targets = self.targets
        rescale(self.gain[0], 1.0, ridge.gain)
        for tile in range(len(self.streams)):
            if self.law == GAUSSIAN:
                random.fill_normal(self.streams[tile, 0], targets[0], 1.0)
            else:
                random.fill_bounded(self.streams[tile], self.law, targets, 1)
            score_rows(self.vectors, tile * TILE, (tile + 1) * TILE, x, self.scores)
            rescale(targets[0], factor, targets[0])
            combine(targets[0], -1.0, self.scores, targets[0])
            add_products(self.vectors[tile * TILE : (tile + 1) * TILE], targets, self.gain)

    @inlined
    def discount(self, factor: float) -> None:
        rescale_rows(self.vectors, 1.0 / math.sqrt(factor))

    @outlined
    def flush(self) -> None:
        """No rows wait."""

    @inlined
    def read(self, member: int, ridge: Ridge, out: Array) -> float:
        rescale(out, 1.0, self.vectors[member])
        return 1.0
