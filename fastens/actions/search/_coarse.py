"""A 4-bit copy of a large catalogue, which rules out most rows at half the memory traffic of the 7-bit one."""

import math
from typing import Any

import numpy as np
from numba import int16, uint64

from fastens._runtime import Array, State, inlined, outlined
from fastens.actions.search._codes import BLOCK, Frame, Probe, reaching, round_off
from fastens.actions.search._scan import Rows, Scan
from fastens.kernels import simd
from fastens.kernels.products import dot

_OFFSET = 8
_STEPS_PER_SD = 2.9  # the best for Gaussian entries; what lies beyond is clipped, and counted as error


class Coarse(State):
    """A block holds 64 int16 that bound each row's error, then 64 for each four columns."""

    packed: Array
    gains: Array
    norm: float  # the largest norm of a row's codes

    def __init__(self, count: int, dim: int) -> None:
        blocks = -(-count // BLOCK)
        packed = np.zeros((blocks, (1 + simd.padded(dim) // 4) * BLOCK), np.int16)
        super().__init__(norm=0.0, gains=np.zeros(blocks), packed=packed)

    @outlined
    def encode(self, rows: Rows, frame: Frame, norm_limit: float, weight_limit: float, work: Array) -> None:
        for block in range(len(self.packed)):
            total = largest = 1e-200
            for lane in range(BLOCK):
                rows.read(min(block * BLOCK + lane, rows.count - 1), work[lane])
                frame.transform(work[lane])
                squares = dot(work[lane], work[lane])
                total, largest = total + squares, max(largest, squares)
            # Codes and error together have at most three times a row's norm, and must stay within the limit.
            gain = min(_STEPS_PER_SD * math.sqrt(BLOCK * frame.dim / total), norm_limit / (3.1 * math.sqrt(largest)))
            packed, largest = self.packed[block], 0.0
            for lane in range(BLOCK):
                norms = errors = zero = simd.splat(0.0, 4)
                for j in range(0, work.shape[1], 4):
                    exact = simd.multiply(gain, simd.load(zero, work, (lane, j)))
                    codes = round_off(simd.minimum(simd.maximum(exact, -_OFFSET), _OFFSET - 1))[0]
                    error = simd.multiply_add(-1.0, codes, exact)
                    norms, errors = simd.multiply_add(codes, codes, norms), simd.multiply_add(error, error, errors)
                    nibbles = simd.total(simd.multiply(codes, simd.pack(1.0, 256.0, 16.0, 4096.0)))
                    packed[(j // 4 + 1) * BLOCK + lane] = int(nibbles) + 0x1111 * _OFFSET
                packed[lane] = math.ceil(weight_limit * math.sqrt(simd.total(errors)))
                largest = max(largest, simd.total(norms))
            self.gains[block], self.norm = gain, max(self.norm, math.sqrt(largest))

    @inlined
    def _sums(self, block: int, pairs: Array, bias: Any) -> Any:
        packed = self.packed
        sums = simd.add(bias, simd.load(bias, packed, (block, 0)))
        for four in range(pairs.size >> 1):
            codes = simd.load(bias, packed, (block, (four + 1) * BLOCK))
            low, high = simd.both(codes, 0x0F0F), simd.both(simd.shift_right(codes, 4), 0x0F0F)
            sums = simd.add_nibble_products(sums, low, simd.item(pairs, 2 * four))
            sums = simd.add_nibble_products(sums, high, simd.item(pairs, 2 * four + 1))
        return sums

    @outlined
    def settle(self, probe: Probe, scan: Scan, start: int, stop: int, tops: Array, survivors: Array) -> bool:
        """Search rows start to stop for the best one. False if more survive than `survivors` holds.

        The bound is loose, so each block's top comes first, and the best tops set a floor near the answer.
        """
        pairs, gains, total = probe.signed_pairs, self.gains, 0
        for pair in range(pairs.size):
            total += (probe.pairs[pair] & 255) + (probe.pairs[pair] >> 8 & 255) - 256
            pairs[pair] = probe.pairs[pair] ^ 0x80808080
        bias, margin = simd.splat(int16(-_OFFSET * total), BLOCK), self.norm * probe.rounding + 1.0
        first, last, record = start // BLOCK, (stop + BLOCK - 1) // BLOCK, -math.inf
        for block in range(first, last):
            sums = self._sums(block, pairs, bias)
            tops[uint64(block)] = top = simd.largest(sums)
            if top > (record - 0.05 * abs(record)) * simd.item(gains, block):
                record = max(record, top / simd.item(gains, block))
                scan.offer_row(min(block * BLOCK + simd.lowest_bit(simd.lanes_at_least(sums, top)), stop - 1))
        needed, count = probe.least_sum(scan.leaders.floor), 0
        for block in range(first, last):
            cut = needed * simd.item(gains, block) - margin
            bits = reaching(self._sums(block, pairs, bias), cut) if simd.item(tops, block) >= cut else uint64(0)
            if count + simd.count_bits(bits) > survivors.size:
                return False
            while bits:
                survivors[count] = min(block * BLOCK + simd.lowest_bit(bits), stop - 1)
                scan.rows.prefetch(survivors[count])
                count, bits = count + 1, bits & (bits - uint64(1))
        for place in range(count):  # by now the rows are in the cache
            scan.offer_row(survivors[place])
        return True
