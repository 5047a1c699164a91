"""What every action set offers to policies and environments."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, check, compiled, inlined, shared, sibling
from fastens.kernels.products import copy_row
from fastens.kernels.simd import padded


class Chooser(State):
    """The compiled side of an action set, used by one caller at a time.

    `ask(theta, key)` poses a query, whose ties `key` breaks (0: not at random), and `answer()` sets `index`
    and `chosen`. Between the two, choosers that call `advance` in turn share one pass over a catalogue.
    """

    index: int
    chosen: Array

    def __init__(self, dim: int, /, **fields: Any) -> None:
        super().__init__(index=0, chosen=np.zeros(padded(dim)), **fields)

    @inlined
    def advance(self, partner: Any) -> bool:
        """Do a part of the work for this chooser and another on the same set. True if any is left."""
        return False

    @inlined
    def answer(self) -> None:
        """Nothing is left to do where `ask` finds the maximiser at once."""

    @inlined
    def answer_group(self, offsets: Array) -> None:
        """`answer` for the choosers of one set that lie these many bytes on, which may share passes over it."""
        busy = offsets.size > 1
        while busy:
            busy = False
            for i in range(1, offsets.size, 2):
                busy |= sibling(self, offsets[i - 1]).advance(sibling(self, offsets[i]))
        for i in range(offsets.size):
            sibling(self, offsets[i]).answer()

    @inlined
    def report(self, out: Array) -> None:
        for j in range(out.size):
            out[j] = self.chosen[j]


class Queries(State):
    """Asks a chooser about given vectors, one after another."""

    vectors: Array
    cursor: int
    query: Array

    def __init__(self, vectors: Array) -> None:
        super().__init__(vectors=shared(vectors), cursor=0, query=np.zeros(padded(vectors.shape[1])))

    @compiled
    def ask(self, chooser: Any) -> None:
        copy_row(self.query, self.vectors, self.cursor)
        self.cursor += 1
        chooser.ask(self.query, 0)


@compiled
def answer_all(asker: Any, choosers: Any, count: int, stride: int, out: Array) -> None:
    """Fill each row of `out` with an answer, using a stack of `count` choosers that lie `stride` bytes apart."""
    for start in range(0, len(out), count):
        group = min(count, len(out) - start)
        for i in range(group):
            asker.ask(sibling(choosers, i * stride))
        busy = group > 1
        while busy:
            busy = False
            for i in range(1, group, 2):
                busy |= sibling(choosers, (i - 1) * stride).advance(sibling(choosers, i * stride))
        for i in range(group):
            sibling(choosers, i * stride).answer()
            sibling(choosers, i * stride).report(out[start + i])


class ActionSet:
    """A set of actions in R^dim. For a set of your own, see `OracleActions`."""

    dim: int
    _widths_searchable: ClassVar[bool] = False  # whether LinUCB can maximise over it
    _magnitude = 0.0  # of the largest coordinate, where known
    _token = 0
    _lockstep = 1  # how many runs should advance together, to share passes over the set

    def argmax(self, theta: Any) -> Any:
        """The action with the largest ⟨x, θ⟩, or one for each row of a batch."""
        queries = check.floats(theta, "theta", (self.dim,), (None, self.dim), limit=math.inf)
        answers = self._solve(Queries(np.atleast_2d(queries)), len(np.atleast_2d(queries)))
        return answers[0] if queries.ndim == 1 else answers

    def _extremes(self, theta: Array) -> tuple[float, float]:
        """The least and the greatest ⟨x, θ⟩."""
        low, high = self.argmax(np.stack([-theta, theta])) @ theta
        return low, high

    def _chooser(self) -> Any:
        raise NotImplementedError

    def _raise_if_failed(self, chooser: Any) -> None:
        """Compiled code cannot pass on the error of a Python callback; this does, afterwards."""

    def _solve(self, asker: Any, count: int) -> Array:
        check.require_memory(8 * count * self.dim, "size")
        chooser, out = self._chooser(), np.zeros((count, self.dim))
        answer_all(asker, chooser, 1, 0, out)
        self._raise_if_failed(chooser)
        return out
