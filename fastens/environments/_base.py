"""What every environment offers to the simulation loop."""

from typing import Any

from fastens._runtime import Array, State, inlined, outlined
from fastens.actions import ActionSet, Chooser
from fastens.kernels import random


class World(State):
    """The compiled side of an environment in one run. A subclass defines `respond`, and the hooks it needs."""

    actions: Any  # once the policy has acted, `actions.chosen` is its action, padded, and `actions.index` its index
    stream: Array
    regret: float  # cumulative; `respond` adds to it
    reward: float  # cumulative; the loop adds to it

    def __init__(self, actions: ActionSet | Chooser, **fields: Any) -> None:
        chooser = actions._chooser() if isinstance(actions, ActionSet) else actions
        super().__init__(regret=0.0, reward=0.0, stream=random.new_stream(), **fields, actions=chooser)

    @outlined
    def seed(self, key: int, run: int) -> None:
        random.seed(self.stream, key, run, 1)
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


class Environment:
    """What a policy plays against. It is not changed by play: each run has its own `World`."""

    dim: int
    actions: Any = None
    """The action set, or None where `PerArm` chooses among `arms` arms for a context."""
    arms: int | None = None

    def build_world(self) -> World:
        raise NotImplementedError
