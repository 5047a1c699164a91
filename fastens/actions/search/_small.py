"""A float32 copy of a small catalogue, for which quantising each query would cost more than it saves."""

import math

import numpy as np
from numba import float32

from fastens._runtime import Array, State, compiled
from fastens.actions.search._scan import Scan
from fastens.kernels import simd

MOST_ENTRIES = 2048
_BLOCK = 32
_RANGE = 1e15  # features and queries up to this size overflow nothing in float32


class Columns(State):
    """Blocks of 32 rows, transposed; the last repeats its last row. With no blocks it stands for no copy."""

    blocks: Array
    magnitude: Array

    def __init__(self, features: Array) -> None:
        count, dim = features.shape
        magnitude = np.zeros(simd.padded(dim))
        magnitude[:dim] = np.abs(features).max(axis=0, initial=0.0)
        rows = np.arange(simd.padded(count, 2 * _BLOCK) if magnitude.max() < _RANGE else 0).clip(max=count - 1)
        blocks = features[rows].astype(np.float32).reshape(-1, _BLOCK, dim).transpose(0, 2, 1)
        super().__init__(magnitude=magnitude, blocks=blocks)

    @compiled
    def sift(self, scan: Scan, query: Array, weights: Array, rough: Array) -> bool:
        """Offer the rows that may be the best one. False if the query is out of range; the rest is scratch."""
        blocks = self.blocks
        reaches = sizes = zero = simd.splat(0.0, 4)
        for j in range(0, query.size, 4):
            part = simd.load(zero, query, j)
            simd.store(weights, j, simd.to_single(part))
            size = simd.absolute(part)
            reaches, sizes = simd.multiply_add(size, simd.load(zero, self.magnitude, j), reaches), simd.add(size, sizes)
        reach = simd.total(reaches)
        if not (reach > 1.0 / _RANGE and simd.total(sizes) < _RANGE):
            return False
        tops = simd.splat(float32(-math.inf), _BLOCK)
        for pair in range(len(blocks) >> 1):
            first = second = simd.splat(float32(0.0), _BLOCK)
            for j in range(blocks.shape[1]):
                weight = simd.item(weights, j)
                first = simd.multiply_add(weight, simd.load(tops, blocks, (2 * pair, j, 0)), first)
                second = simd.multiply_add(weight, simd.load(tops, blocks, (2 * pair + 1, j, 0)), second)
            simd.store(rough, 2 * pair * _BLOCK, first)
            simd.store(rough, (2 * pair + 1) * _BLOCK, second)
            tops = simd.maximum(simd.maximum(first, second), tops)
        cut = simd.largest(tops) - float32((blocks.shape[1] + 4) * 2.0**-22 * reach)
        for pair in range(len(blocks) >> 1):
            bits = simd.lanes_at_least(simd.load(simd.splat(cut, 64), rough, 2 * pair * _BLOCK), cut)
            scan.offer_bits(bits, 2 * pair * _BLOCK, scan.rows.count)
        return True
