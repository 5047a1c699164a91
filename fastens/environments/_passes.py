"""Worlds that show the rows of a table as contexts."""

from typing import Any

import numpy as np

from fastens._runtime import Array, compiled, shared
from fastens.actions import Chooser
from fastens.environments._base import World
from fastens.kernels import random
from fastens.kernels.products import copy_row


class Passes(World):
    """Each pass shows every row once."""

    contexts: Array
    order: Array  # empty to keep the table's own
    place: int
    row: int

    def __init__(self, contexts: Array, shuffle: bool, **fields: Any) -> None:
        order = np.arange(len(contexts) if shuffle else 0, dtype=np.int64)
        super().__init__(Chooser(contexts.shape[1]), contexts=shared(contexts), order=order, place=0, row=0, **fields)

    @compiled
    def begin_round(self) -> None:
        self.row = random.shuffle_next(self.stream, self.order, self.place) if self.order.size else self.place
        self.place = (self.place + 1) % len(self.contexts)
        copy_row(self.actions.chosen, self.contexts, self.row)
