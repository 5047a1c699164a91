"""Rewards on their way to the policy."""

import math

import numpy as np

from fastens._runtime import Array, State, inlined, outlined
from fastens.kernels.products import copy
from fastens.kernels.simd import padded


class Feedback(State):
    """A ring of rounds. After each `batch` rounds, all but the latest `delay` fall due."""

    delay: int
    batch: int
    skips_silence: int  # whether a round with no reward counts as no round
    head: int
    tail: int
    waiting: int
    batched: int  # rounds since the last batch
    rows: Array
    indices: Array
    rewards: Array

    def __init__(self, dim: int, delay: int, batch: int, horizon: int, skips_silence: bool) -> None:
        slots = min(delay + batch, horizon)
        super().__init__(
            delay=delay,
            batch=batch,
            skips_silence=skips_silence,
            **dict.fromkeys(("head", "tail", "waiting", "batched"), 0),
            rows=np.zeros((slots, padded(dim))),
            indices=np.zeros(slots, np.int64),
            rewards=np.zeros(slots),
        )

    @staticmethod
    def bytes_needed(dim: int, delay: int, batch: int, horizon: int) -> int:
        return 8 * (padded(dim) + 2) * min(delay + batch, horizon)

    @inlined
    def lags(self) -> bool:
        return self.delay + self.batch > 1

    @inlined
    def clear(self) -> None:
        self.head = self.tail = self.waiting = self.batched = 0

    @outlined
    def put(self, x: Array, index: int, reward: float) -> int:
        """Returns how many rounds to `take` now, if that is positive."""
        if self.skips_silence and math.isnan(reward):
            return 0
        slot = self.head
        copy(self.rows[slot], x)
        self.indices[slot], self.rewards[slot] = index, reward
        self.head = slot + 1 if slot + 1 < self.rewards.size else 0
        self.waiting += 1
        self.batched += 1
        if self.batched < self.batch:
            return 0
        self.batched = 0
        return self.waiting - self.delay

    @inlined
    def take(self) -> int:
        """The slot of the oldest round, which stays as it is until the next `put`."""
        slot = self.tail
        self.tail = slot + 1 if slot + 1 < self.rewards.size else 0
        self.waiting -= 1
        return slot
