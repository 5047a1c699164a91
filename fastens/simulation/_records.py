"""What runs leave behind."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, State, check, inlined, shared
from fastens.environments import World, write_totals


@dataclass
class Records:
    """Tables with a row for each run of a range, and a column for each checkpoint or, in `trace`, each round."""

    regret: Array
    reward: Array
    diagnostics: dict[str, Array] = field(default_factory=dict)
    alerts: int = 0
    trace: dict[str, Array] = field(default_factory=dict)  # "actions" and "rewards", or nothing

    @classmethod
    def empty(cls, runs: int, points: int) -> Self:
        return cls(*np.zeros((2, runs, points)))

    def table(self, tables: dict[str, Array], name: str, like: Array, *lead: int) -> Array:
        """`tables[name]`, whose row for each run holds `lead` values such as `like`. It is made on first use."""
        shape = (len(self.regret), *lead, *like.shape)
        if name not in tables:
            check.require_memory(8 * math.prod(shape), f"recording {name!r}")
            tables[name] = np.full(shape, np.nan if like.dtype.kind == "f" else 0, like.dtype)
        elif like.ndim and tables[name].shape != shape:
            known = tables[name].shape[1 + len(lead) :]
            raise ValueError(f"the recorded {name!r} must keep one shape, but has both {known} and {like.shape}")
        return tables[name]

    def part(self, rows: slice) -> "Records":
        diagnostics, trace = (
            {name: t[rows] for name, t in tables.items()} for tables in (self.diagnostics, self.trace)
        )
        return Records(self.regret[rows], self.reward[rows], diagnostics, self.alerts, trace)

    def place(self, first: int, part: "Records") -> None:
        """Copy in the records of some of the runs, from row `first` on."""
        rows = slice(first, first + len(part.regret))
        self.regret[rows], self.reward[rows] = part.regret, part.reward
        self.alerts |= part.alerts
        for tables, parts in ((self.diagnostics, part.diagnostics), (self.trace, part.trace)):
            for name, table in parts.items():
                self.table(tables, name, table[0])[rows] = table


def require_trace_memory(runs: int, horizon: int, width: int) -> None:
    """`width` is the length of an action that is a vector, and 0 for an index."""
    check.require_memory(8 * runs * horizon * (1 + max(width, 1)), f"a trace of {runs} runs of {horizon} rounds")


class Ledger(State):
    """The compiled side of `Records`. Threads share it, and write to different rows."""

    first_run: int
    steps: Array
    totals: Array
    rewards: Array  # a table that is not wanted is empty
    indices: Array
    vectors: Array

    def __init__(self, runs: range, steps: Array, extras: int, width: int | None) -> None:
        """`width` is as for `require_trace_memory`, or None to keep no trace."""
        rounds = (len(runs), 0 if width is None else int(steps[-1]))
        require_trace_memory(*rounds, width or 0)
        super().__init__(
            first_run=runs.start,
            steps=shared(steps),
            totals=shared(np.zeros((2 + extras, len(runs), len(steps)))),
            rewards=shared(np.zeros(rounds)),
            indices=shared(np.zeros((0, 0) if width else rounds, np.int64)),
            vectors=shared(np.zeros((*rounds, width or 0))),
        )

    def records(self, extras: tuple[str, ...]) -> Records:
        """Views of the tables."""
        regret, reward, *others = self.totals
        trace = {"actions": self.vectors if self.vectors.size else self.indices, "rewards": self.rewards}
        return Records(regret, reward, dict(zip(extras, others, strict=True)), trace=trace if self.rewards.size else {})

    @inlined
    def note_round(self, run: int, step: int, chooser: Any, reward: float) -> None:
        if self.rewards.shape[1]:
            row = run - self.first_run
            self.rewards[row, step] = reward
            if len(self.indices):
                self.indices[row, step] = chooser.index
            for j in range(self.vectors.shape[2]):
                self.vectors[row, step, j] = chooser.chosen[j]

    @inlined
    def note_checkpoint(self, run: int, point: int, world: World) -> None:
        write_totals(world, self.totals, run - self.first_run, point)
