"""Rows that crowd round one point would all get the same codes, so each is coded by its offset from that hub."""

import math
from typing import Any

import numpy as np
from numba import uint8, uint64

from fastens._runtime import Array, State, aligned_zeros, inlined, outlined, shared
from fastens.actions.search._frame import FARTHEST, Frame, Probe, rounding_share
from fastens.actions.search._scan import Matrix
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK
from fastens.kernels.lookup import TABLE, look_up
from fastens.kernels.products import combine, copy, dot, score_rows
from fastens.kernels.random import mix

SAMPLE = 96
"""The rows among which crowds are sought."""

_TRIED = 40  # of those, as hubs
_CROWD = 5  # of those; the screen can afford to score the whole of a smaller crowd
_NEAR_PER_COLUMN, _NEAR = 1 / 3200, 0.1  # squared distance over squared norm; about what codes cannot tell apart
_CLEARING = 9.0  # times that, within which a crowd must be nearly alone


class Hubs(State):
    """Points of a frame, of which the first is its centre. Any hubs give exact results."""

    count: int
    points: Array
    squares: Array  # of their norms
    homes: Array  # for each row, its hub
    products: Array
    sampled: Array  # squared norms

    def __init__(self, count: int, dim: int) -> None:
        room = TABLE if count else 0
        super().__init__(
            count=1,
            points=shared(np.zeros((room, simd.padded(dim)))),
            squares=np.zeros(room),
            homes=shared(aligned_zeros((simd.padded(count, BLOCK),), np.uint8)),
            products=np.zeros(SAMPLE),
            sampled=np.zeros(SAMPLE),
        )

    @outlined
    def fit(self, frame: Frame, rows: Matrix, indices: Array, sample: Array) -> None:
        """`sample` is room for `SAMPLE` rows."""
        squares = self.sampled
        for i in range(SAMPLE):
            rows.read(indices[uint64(mix(0, i)) % uint64(indices.size)], sample[i])
            squares[i] = dot(sample[i], sample[i]) if frame.transform(sample[i]) < FARTHEST else math.nan
        for i in range(_TRIED):
            near, crowd, others = squares[i] * min(_NEAR_PER_COLUMN * sample.shape[1], _NEAR), 0, 0
            if self.count == TABLE or (self.count > 1 and self._nearest(sample[i])[1] < _CLEARING * near - squares[i]):
                continue
            score_rows(sample, 0, SAMPLE, sample[i], self.products)
            for j in range(SAMPLE):
                distance = squares[i] + squares[j] - 2.0 * self.products[j]
                crowd, others = crowd + (distance < near), others + (near <= distance < _CLEARING * near)
            if crowd >= _CROWD * (1 + others):
                copy(self.points[self.count], sample[i])
                self.squares[self.count], self.count = squares[i], self.count + 1

    @outlined
    def _nearest(self, row: Array) -> tuple[int, float]:
        """The nearest hub, and its squared distance less the row's squared norm."""
        score_rows(self.points, 0, self.count, row, self.products)
        nearest, least = 0, 0.0
        for hub in range(1, self.count):
            distance = self.squares[hub] - 2.0 * self.products[hub]
            nearest, least = (hub, distance) if distance < least else (nearest, least)
        return nearest, least

    @inlined
    def house(self, index: int, row: Array) -> None:
        """Turn a row of the frame into its offset from the nearest hub."""
        self.homes[index] = hub = self._nearest(row)[0]
        combine(row, -1.0, self.points[hub], row)

    @outlined
    def level(self, probe: Probe, levels: Array, drops: Array) -> None:
        """Move a probe's base up to the best hub, and set what each hub's rows must add to their bounds."""
        score_rows(self.points, 0, self.count, probe.direction, levels)
        top, error = 0.0, rounding_share(probe.direction.size) * probe.length
        for hub in range(self.count):
            levels[hub] += error * math.sqrt(self.squares[hub])
            top = max(top, levels[hub])
        for hub in range(self.count):
            drops[hub] = probe.factor * (levels[hub] - top) * (1.0 - 2.0**-20)  # covers the roundings to float32
        probe.base += top

    @inlined
    def drops_of(self, block: int, drops: Array) -> Any:
        return look_up(drops, simd.load(simd.splat(uint8(0), BLOCK), self.homes, block * BLOCK))
