"""Logged decisions played as a contextual bandit, by rejection sampling."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, inlined, shared
from fastens.actions import Chooser
from fastens.environments._base import Environment, World
from fastens.kernels import random
from fastens.kernels.products import copy_row


class Rejections(World):
    """A log has no regret."""

    _extra_totals = ("accepted",)

    accepted: int
    contexts: Array
    logged: Array
    rewards: Array
    chances: Array
    order: Array  # empty to keep the log's own
    place: int
    row: int

    @compiled
    def begin_round(self) -> None:
        self.row = random.shuffle_next(self.stream, self.order, self.place) if self.order.size else self.place
        self.place = (self.place + 1) % len(self.contexts)
        copy_row(self.actions.chosen, self.contexts, self.row)

    @inlined
    def respond(self) -> float:
        # Drawn for every row, so that policies on one seed see the same order and the same luck.
        lucky = random.uniform(self.stream) < self.chances[self.row]
        if not lucky or self.actions.index != self.logged[self.row]:
            return math.nan
        self.accepted += 1
        return self.rewards[self.row]

    @inlined
    def _write_extra_totals(self, totals: Array, row: int, point: int) -> None:
        totals[2, row, point] = self.accepted


class LogBandit(Environment):
    """Pays for a row, with its chance in `chances`, if the policy picks the `logged` arm. It trusts its arrays."""

    def __init__(self, contexts: Array, logged: Array, rewards: Array, chances: Array, arms: int, shuffle: bool):
        self._tables = {"contexts": contexts, "logged": logged, "rewards": rewards, "chances": chances}
        self._shuffled_rows = len(contexts) if shuffle else 0
        self.dim, self.arms = contexts.shape[1], arms

    def build_world(self) -> World:
        links: dict[str, Any] = {name: shared(table) for name, table in self._tables.items()}
        order = np.arange(self._shuffled_rows, dtype=np.int64)
        return Rejections(Chooser(self.dim), **links, accepted=0, place=0, row=0, order=order)
