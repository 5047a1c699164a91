"""A 7-bit copy of a catalogue, scanned to find the few rows that might win.

docs/accuracy.md proves the bound, in the names used here.
"""

import math
from typing import Any

import numpy as np
from numba import int16, uint64

from fastens._checks import Array
from fastens._jit import compiled, inlined, outlined
from fastens._state import State
from fastens.actions._scan import Rows, Scan
from fastens.kernels import _simd as simd
from fastens.kernels._products import dot, largest_magnitude

BLOCK = 64
MAX_DIM = 1024
"""Beyond this, sums that fit in int16 are too coarse to rule out anything."""

_LARGEST_CODE = 64
_WEIGHT_OFFSET = 128  # the instruction wants one side unsigned
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds to an integer
_AHEAD = 1024  # how far ahead of the scan codes are fetched
_CROWDED = 8  # with more survivors than this, scoring the whole block is quicker


@inlined
def _round(exact: Any) -> Any:
    """The nearest integers, and what they leave out."""
    rounded = simd.add(simd.add(exact, _ROUNDER), -_ROUNDER)
    return rounded, simd.multiply_add(-1.0, rounded, exact)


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
    """A query in a frame: a row's score is base + length · ⟨z, direction⟩, to within `slack`."""

    base: float
    slack: float
    length: float
    direction: Array
    gain: float  # the integer weights are gain · direction, rounded
    rounding: float
    pairs: Array

    def __init__(self, dim: int) -> None:
        zeros, pairs = np.zeros(simd.padded(dim)), np.zeros(simd.padded(dim) // 2, np.int32)
        numbers = dict.fromkeys(("base", "slack", "length", "gain", "rounding"), 0.0)
        super().__init__(**numbers, direction=zeros, pairs=pairs)

    @outlined
    def aim(self, query: Array, frame: Frame, code_norm: float) -> bool:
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
        # Each weight fits in int8 and, by Cauchy–Schwarz, each row's sum fits in int16.
        factor = min(127.0 / top, (32767.0 / code_norm - 0.5 * math.sqrt(frame.dim)) / length)
        errors = zero
        for j in range(0, query.size, 4):
            scaled = simd.load(zero, direction, j)
            weights, error = _round(simd.multiply(factor, scaled))
            errors = simd.multiply_add(error, error, errors)
            simd.store(pairs, j // 2, simd.doubled_byte_pairs(simd.add(weights, _WEIGHT_OFFSET)))
            simd.store(direction, j, simd.multiply(1.0 / length, scaled))
        self.base, self.length, self.gain = simd.lane(sums, 1), length, factor * length
        self.slack = (frame.dim + 16) * 2.0**-50 * simd.lane(sums, 2)
        self.rounding = math.sqrt(simd.total(errors))
        return True

    @inlined
    def least_level(self, score: float) -> float:
        """A row that reaches `score` has ⟨z, direction⟩ at least this."""
        return (score - self.base - self.slack) / self.length

    @inlined
    def greatest_level(self, score: float) -> float:
        """A row that does not pass `score` has ⟨z, direction⟩ at most this."""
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
                    codes, error = _round(simd.multiply(gain, simd.load(zero, work, (lane, j))))
                    norms, errors = simd.multiply_add(codes, codes, norms), simd.multiply_add(error, error, errors)
                    total, pairs = simd.add(codes, total), simd.doubled_byte_pairs(codes)
                    packed[uint64((j // 2 + 1) * BLOCK + lane)] = simd.lane(pairs, 0)
                    packed[uint64((j // 2 + 2) * BLOCK + lane)] = simd.lane(pairs, 1)
                packed[lane] = -_WEIGHT_OFFSET * int(simd.total(total))
                largest, worst = max(largest, simd.total(norms)), max(worst, simd.total(errors))
            self.gains[block], self.errors[block] = gain, math.sqrt(worst)
            self.norm = max(self.norm, math.sqrt(largest))

    @outlined
    def sift(self, probe: Probe, scan: Scan, order: Array, start: int, stop: int) -> None:
        """Offer to `scan` every row in places start to stop that the bound cannot rule out."""
        packed, pairs, gains, errors = self.packed, probe.pairs, self.gains, self.errors
        like, gain = simd.splat(int16(0), BLOCK), probe.gain
        margin = self.norm * probe.rounding + 1.0  # the 1 covers rounding here, and truncation to an integer
        level = gain * probe.least_level(scan.leaders.floor)
        for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
            sums = simd.load(like, packed, (block, 0))
            for pair in range(0, pairs.size, 2):
                at = (pair + 1) * BLOCK
                simd.prefetch(packed, block * packed.shape[1] + at + _AHEAD)
                simd.prefetch(packed, block * packed.shape[1] + at + _AHEAD + BLOCK)
                sums = simd.add_pair_products(sums, simd.load(like, packed, (block, at)), pairs[pair])
                sums = simd.add_pair_products(sums, simd.load(like, packed, (block, at + BLOCK)), pairs[pair + 1])
            cut = level * gains[uint64(block)] - gain * errors[uint64(block)] - margin
            bits = simd.lanes_at_least(sums, int16(min(max(cut, -32768.0), 32767.0)))
            if bits == uint64(0):
                continue
            first = block * BLOCK
            if order.size == 0 and simd.count_bits(bits) > _CROWDED:
                scan.offer_range(first, min(first + BLOCK, stop))
            else:
                while bits != uint64(0):
                    place = first + simd.lowest_bit(bits)
                    if place < stop:
                        scan.offer_row(order[place] if order.size else place)
                    bits &= bits - uint64(1)
            level = gain * probe.least_level(scan.leaders.floor)


class Screen(State):
    """What a catalogue prepares once, for every search to share. With no rows it stands for no screen."""

    frame: Frame
    codes: Codes
    in_order: Array

    def __init__(self, features: Array) -> None:
        count, dim = features.shape
        super().__init__(frame=Frame(dim), in_order=np.zeros(0, np.int64), codes=Codes(count, dim))
        if count:
            rows, work = Rows(features), np.zeros((BLOCK, simd.padded(dim)))
            self.frame.fit(rows, work)
            self.codes.encode(rows, self.frame, self.in_order, count, math.sqrt(32767), work)
