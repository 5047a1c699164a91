"""What every environment offers to the simulation loop."""

import functools
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import LIMIT, Array, State, compiled, inlined, outlined, overwrite
from fastens.actions import ActionSet, ChangingActions, Chooser, Search, Supply, chooser_of, supply_of
from fastens.kernels import random


class World(State):
    """The compiled side of an environment in one run. A subclass defines `respond`, and the hooks it needs.

    Parameters
    ----------
    actions : action set
        What the policy chooses from.
    **fields
        Numbers and arrays for the hooks. Each run starts from these values.
    """

    # Subclasses name their own fields and methods, so whatever is added here starts with an underscore.
    _extra_totals: ClassVar[tuple[str, ...]] = ()

    actions: Any  # once the policy has acted, `actions.chosen` is its action, padded, and `actions.index` its index
    stream: Array
    regret: float  # cumulative; `respond` adds to it
    reward: float  # cumulative; the loop adds to it

    def __init__(self, actions: ActionSet | Chooser, **fields: Any) -> None:
        if isinstance(actions, ChangingActions):
            raise TypeError(f"to play ChangingActions, derive {type(self).__name__} from ChangingWorld")
        chooser = chooser_of(actions) if isinstance(actions, ActionSet) else actions
        super().__init__(regret=0.0, reward=0.0, stream=random.new_stream(), **fields, actions=chooser)

    @inlined
    def seed(self, key: int, run: int) -> None:
        random.seed(self.stream, key, run, 1)
        self._enter_run(run)
        self.start()

    @inlined
    def start(self) -> None:
        """Draw whatever is random before the first round."""

    @inlined
    def begin_round(self) -> None:
        """Set what the policy sees in this round."""

    def respond(self) -> float:
        """Add the chosen action's regret to `regret` and return its reward, or NaN to give no feedback."""
        raise NotImplementedError

    @inlined
    def _enter_run(self, run: int) -> None:
        """For worlds that hold an instance for each run."""

    @inlined
    def _open_round(self) -> None:
        self.begin_round()

    @inlined
    def _write_extra_totals(self, totals: Array, row: int, point: int) -> None:
        """Write those that `_extra_totals` names, from the third table on."""


class ChangingWorld(World):
    """A world with a new finite action set in each round.

    Before `begin_round`, the (K, dim) field `offered` holds the round's set from `actions`, and `count` is K.
    `begin_round` may rewrite the rows and lower `count`; the policy then chooses among the first `count`.

    Parameters
    ----------
    actions : ChangingActions
        Gives K, and the rows that each round starts with.
    **fields
        As for `World`.
    """

    offered: Array
    count: int
    supply: Supply

    def __init__(self, actions: ChangingActions, **fields: Any) -> None:
        if not isinstance(actions, ChangingActions):
            raise TypeError(f"actions must be ChangingActions, not {type(actions).__name__}")
        if taken := fields.keys() & {"offered", "count", "supply"}:
            raise TypeError(f"ChangingWorld has its own field {min(taken)}; give yours another name")
        supply = supply_of(actions)
        offered = np.zeros((supply.count, actions.dim))
        super().__init__(blank_search(actions.dim), supply=supply, offered=offered, count=0, **fields)

    @inlined
    def _enter_run(self, run: int) -> None:
        self.supply.start(self.stream, 0)

    @compiled
    def _open_round(self) -> None:
        self.supply.draw(self.stream)
        offered, drawn = self.offered, self.supply.rows
        for row in range(len(offered)):
            for j in range(offered.shape[1]):
                offered[row, j] = drawn[row, j]
        self.count = len(offered)
        self.begin_round()
        if not 1 <= self.count <= len(offered):
            raise ValueError("begin_round must leave count between 1 and the number of rows of offered")
        for row in range(self.count):
            for j in range(offered.shape[1]):
                if not abs(offered[row, j]) <= LIMIT:
                    raise ValueError("begin_round must leave offered finite and at most 1e100 in magnitude")
        self.actions.point_at(offered[: self.count])


class Environment:
    """What a policy plays against. It is not changed by play: each run has its own `World`."""

    dim: int
    actions: Any = None
    """The action set, or None where `PerArm` chooses among `arms` arms for a context."""
    arms: int | None = None

    def build_world(self) -> World:
        """The state from which every run starts."""
        raise NotImplementedError


@functools.lru_cache(maxsize=16)
def blank_search(dim: int) -> Search:
    """For a world to copy, which is far quicker than building one."""
    return Search(dim)


@outlined
def restart_world(world: World, blank: World, key: int, run: int) -> None:
    overwrite(world, blank)
    world.seed(key, run)


@inlined
def open_round(world: World) -> None:
    world._open_round()


@inlined
def write_totals(world: World, totals: Array, row: int, point: int) -> None:
    """`totals` has a table for regret, one for reward, and one for each of `extra_totals`."""
    totals[0, row, point], totals[1, row, point] = world.regret, world.reward
    world._write_extra_totals(totals, row, point)


def extra_totals(world: World) -> tuple[str, ...]:
    return world._extra_totals
