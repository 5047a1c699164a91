"""A 7-bit copy of a catalogue, scanned to find the few rows that might win.

docs/accuracy.md proves the bound, in the names used here.
"""

import math
from typing import Any

import numpy as np
from numba import int16, uint64

from fastens._runtime import Array, State, compiled, inlined, outlined
from fastens.actions.search._scan import Rows, Scan
from fastens.kernels import simd
from fastens.kernels.products import dot, largest_magnitude

BLOCK = 64
_LARGEST_CODE = 64
_WEIGHT_OFFSET = 128  # the instruction wants one side unsigned
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds to an integer


@inlined
def round_off(exact: Any) -> Any:
    """The nearest integers, and what they leave out."""
    rounded = simd.add(simd.add(exact, _ROUNDER), -_ROUNDER)
    return rounded, simd.multiply_add(-1.0, rounded, exact)


@inlined
def reaching(sums: Any, cut: float) -> int:
    """A bit for each int16 sum that reaches `cut`, which may rise by up to 1 in becoming an integer."""
    return simd.lanes_at_least(sums, int16(min(max(cut, -32768.0), 32767.0)))


class Frame(State):
    """The coordinates z = (x − centre) / spread, in which every column fills [−1, 1]."""

    centre: Array
    spread: Array
    inverse_spread: Array
    magnitude: Array
    dim: int

    def __init__(self, dim: int) -> None:
        zeros = np.zeros(simd.padded(dim))
        super().__init__(dim=dim, centre=zeros, spread=zeros, inverse_spread=zeros, magnitude=zeros)

    @compiled
    def fit(self, rows: Rows, work: Array) -> None:
        row, low, high, total = work[0], work[1], work[2], work[3]
        zero = simd.splat(0.0, 4)
        rows.read(0, low)
        rows.read(0, high)
        for index in range(rows.count):
            rows.read(index, row)
            for j in range(0, row.size, 4):
                part = simd.load(zero, row, j)
                simd.store(low, j, simd.minimum(part, simd.load(zero, low, j)))
                simd.store(high, j, simd.maximum(part, simd.load(zero, high, j)))
                simd.store(total, j, simd.add(part, simd.load(zero, total, j)))
        for j in range(self.dim):
            self.centre[j] = min(max(total[j] / rows.count, low[j]), high[j])
            if low[j] < high[j]:
                self.spread[j] = max(high[j] - self.centre[j], self.centre[j] - low[j], 1e-290)
                self.inverse_spread[j] = 1.0 / self.spread[j]
            self.magnitude[j] = max(-low[j], high[j], self.spread[j])

    @inlined
    def transform(self, row: Array) -> None:
        zero = simd.splat(0.0, 4)
        for j in range(0, row.size, 4):
            shifted = simd.multiply_add(-1.0, simd.load(zero, self.centre, j), simd.load(zero, row, j))
            simd.store(row, j, simd.multiply(shifted, simd.load(zero, self.inverse_spread, j)))


class Probe(State):
    """A query in a frame: a row's score is base + ⟨z, direction⟩, to within `slack`."""

    base: float
    slack: float
    length: float  # of `direction`; a level is ⟨z, direction⟩ / length
    direction: Array
    factor: float  # the integer weights are factor · direction, rounded
    rounding: float
    pairs: Array  # two weights, each plus 128, as the bytes abab
    signed_pairs: Array  # scratch for the same without the 128

    def __init__(self, dim: int) -> None:
        zeros, pairs = np.zeros(simd.padded(dim)), np.zeros(simd.padded(dim) // 2, np.int32)
        numbers = dict.fromkeys(("base", "slack", "length", "factor", "rounding"), 0.0)
        super().__init__(**numbers, direction=zeros, pairs=pairs, signed_pairs=pairs)

    @outlined
    def aim(self, query: Array, frame: Frame, weight_limit: float) -> bool:
        """False if the query is zero, or so near overflow or underflow that the bound may not hold."""
        direction, pairs = self.direction, self.pairs
        reach = squares = tops = bases = zero = simd.splat(0.0, 4)
        for j in range(0, query.size, 4):
            part = simd.load(zero, query, j)
            scaled = simd.multiply(part, simd.load(zero, frame.spread, j))
            simd.store(direction, j, scaled)
            squares, tops = simd.multiply_add(scaled, scaled, squares), simd.maximum(simd.absolute(scaled), tops)
            bases = simd.multiply_add(part, simd.load(zero, frame.centre, j), bases)
            reach = simd.multiply_add(simd.absolute(part), simd.load(zero, frame.magnitude, j), reach)
        top, sums = simd.largest(tops), simd.totals(squares, bases, reach, zero)
        if not (top > 1e-140 and simd.lane(sums, 2) < 1e140):
            return False
        length = math.sqrt(simd.lane(sums, 0))
        factor = min(127.0 / top, weight_limit / length)
        errors = zero
        for j in range(0, query.size, 4):
            weights, error = round_off(simd.multiply(factor, simd.load(zero, direction, j)))
            errors = simd.multiply_add(error, error, errors)
            simd.store(pairs, j // 2, simd.doubled_byte_pairs(simd.add(weights, _WEIGHT_OFFSET)))
        self.base, self.length, self.factor = simd.lane(sums, 1), length, factor
        self.slack = (frame.dim + 16) * 2.0**-50 * simd.lane(sums, 2)
        self.rounding = math.sqrt(simd.total(errors))
        return True

    @inlined
    def least_sum(self, score: float) -> float:
        """A row that reaches `score` has factor · ⟨z, direction⟩ at least this."""
        return self.factor * (score - self.base - self.slack)

    @inlined
    def least_level(self, score: float) -> float:
        """A row that reaches `score` has at least this level."""
        return (score - self.base - self.slack) / self.length

    @inlined
    def greatest_level(self, score: float) -> float:
        """A row that does not pass `score` has at most this level."""
        return (score - self.base + self.slack) / self.length


class Codes(State):
    """Blocks of 64 rows, each with its own scale. A block holds 64 int16 that cancel the weights' offset,
    then 64 for each pair of columns.
    """

    packed: Array
    gains: Array  # a block's codes are gain · z, rounded
    errors: Array  # the largest norm of a row's rounding error in each block
    count: int
    norm: float  # the largest norm of a row's codes
    radius: float  # the largest ‖z‖

    def __init__(self, capacity: int, dim: int) -> None:
        blocks = -(-capacity // BLOCK)
        packed, zeros = np.zeros((blocks, (1 + simd.padded(dim) // 2) * BLOCK), np.int16), np.zeros(blocks)
        super().__init__(count=0, norm=1.0, radius=0.0, gains=zeros, errors=zeros, packed=packed)

    @outlined
    def encode(self, rows: Rows, frame: Frame, order: Array, count: int, norm_limit: float, work: Array) -> None:
        """Encode rows order[:count], or the first `count` if `order` is empty, with norms up to the limit."""
        self.count, self.norm, self.radius = count, 1.0, 0.0
        unrounded_limit = max(norm_limit - 0.5 * math.sqrt(frame.dim), 1e-3)
        for block in range((count + BLOCK - 1) // BLOCK):
            top = squares = 1e-200
            for lane in range(BLOCK):
                place, row = min(block * BLOCK + lane, count - 1), work[lane]
                rows.read(order[place] if order.size else place, row)
                frame.transform(row)
                top, squares = max(top, largest_magnitude(row)), max(squares, dot(row, row))
            self.radius = max(self.radius, math.sqrt(squares))
            gain = min(_LARGEST_CODE / top, unrounded_limit / math.sqrt(squares))
            worst = largest = 0.0
            packed = self.packed[block]
            for lane in range(BLOCK):
                norms = errors = total = zero = simd.splat(0.0, 4)
                for j in range(0, work.shape[1], 4):
                    codes, error = round_off(simd.multiply(gain, simd.load(zero, work, (lane, j))))
                    norms, errors = simd.multiply_add(codes, codes, norms), simd.multiply_add(error, error, errors)
                    total, pairs = simd.add(codes, total), simd.doubled_byte_pairs(codes)
                    packed[uint64((j // 2 + 1) * BLOCK + lane)] = simd.lane(pairs, 0)
                    packed[uint64((j // 2 + 2) * BLOCK + lane)] = simd.lane(pairs, 1)
                packed[lane] = -_WEIGHT_OFFSET * int(simd.total(total))
                largest, worst = max(largest, simd.total(norms)), max(worst, simd.total(errors))
            self.gains[block], self.errors[block] = gain, math.sqrt(worst)
            self.norm = max(self.norm, math.sqrt(largest))

    @inlined
    def _demand(self, probe: Probe, scan: Scan) -> tuple[float, float, float]:
        """The terms of the bound that are the same for every block. The 1 covers rounding and truncation."""
        return probe.least_sum(scan.leaders.floor), probe.factor * probe.length, self.norm * probe.rounding + 1.0

    @inlined
    def _survivors(self, block: int, sums: Any, demand: tuple[float, float, float]) -> int:
        cut = demand[0] * simd.item(self.gains, block) - demand[1] * simd.item(self.errors, block) - demand[2]
        return reaching(sums, cut)

    @outlined
    def sift(self, probe: Probe, scan: Scan, order: Array, start: int, stop: int) -> None:
        """Offer to `scan` every row in places start to stop that the bound cannot rule out."""
        packed, pairs, demand = self.packed, probe.pairs, self._demand(probe, scan)
        for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
            sums = simd.load(simd.splat(int16(0), BLOCK), packed, (block, 0))
            for four in range(pairs.size >> 1):
                sums = _add_pair(_add_pair(sums, packed, block, pairs, 2 * four), packed, block, pairs, 2 * four + 1)
            bits = self._survivors(block, sums, demand)
            if bits:
                if simd.count_bits(bits) > 4 and scan.leaders.size == 1:  # the likely best may rule out the rest
                    best = simd.lanes_at_least(sums, simd.largest(sums))
                    best &= ~best + uint64(1)
                    _offer(scan, best, order, block * BLOCK, stop)
                    bits = self._survivors(block, sums, self._demand(probe, scan)) & ~best
                _offer(scan, bits, order, block * BLOCK, stop)
                demand = self._demand(probe, scan)

    @outlined
    def sift_two(self, probes: Any, scans: Any, order: Array, start: int, stop: int) -> None:
        """`sift` for two queries, which share each load of codes; loads are what limits it."""
        packed, pairs, other_pairs = self.packed, probes[0].pairs, probes[1].pairs
        demands = self._demand(probes[0], scans[0]), self._demand(probes[1], scans[1])
        for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
            sums = other_sums = simd.load(simd.splat(int16(0), BLOCK), packed, (block, 0))
            for pair in range(pairs.size):
                sums = _add_pair(sums, packed, block, pairs, pair)
                other_sums = _add_pair(other_sums, packed, block, other_pairs, pair)
            bits = self._survivors(block, sums, demands[0]), self._survivors(block, other_sums, demands[1])
            if bits[0] | bits[1]:
                _offer(scans[0], bits[0], order, block * BLOCK, stop)
                _offer(scans[1], bits[1], order, block * BLOCK, stop)
                demands = self._demand(probes[0], scans[0]), self._demand(probes[1], scans[1])


@inlined
def _add_pair(sums: Any, packed: Array, block: int, pairs: Array, pair: int) -> Any:
    return simd.add_pair_products(sums, simd.load(sums, packed, (block, (pair + 1) * BLOCK)), simd.item(pairs, pair))


@inlined
def _offer(scan: Scan, bits: int, order: Array, first: int, stop: int) -> None:
    if order.size == 0:
        scan.offer_bits(bits, first, stop)
        return
    while bits:
        place = first + simd.lowest_bit(bits)
        if place < stop:
            scan.offer_row(order[place])
        bits &= bits - uint64(1)
