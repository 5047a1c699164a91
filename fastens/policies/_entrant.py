"""A policy as simulations see it."""

import copy
from typing import Any

from fastens.policies._learner import Learner
from fastens.policies._per_arm import PerArm


class Entrant:
    """The options of a policy, and with `warm_start` what it has learnt. It pickles, and leaves the policy alone.

    In compiled code a state has `restart(template, key, run)`, `ask(chooser)` and `learn(x, index, reward)`.
    """

    def __init__(self, policy: Any, *, warm_start: bool = False) -> None:
        if not isinstance(policy, Learner):
            raise TypeError(f"policy must be a policy such as EnsembleSampling(dim), not {policy!r:.60}")
        self._policy: Any = copy.deepcopy(policy) if warm_start else policy._twin()
        self.dim = policy.dim
        self.arms = len(policy.arms) if isinstance(policy, PerArm) else None
        inner = getattr(policy, "_policy", None)
        self.name = type(policy).__name__ if inner is None else f"PerArm({type(inner).__name__})"

    def require_playable(self, actions: Any) -> None:
        self._policy._require_playable(actions)

    def template(self) -> Any:
        """The state from which every run restarts. It is only read, so threads share it."""
        return self._policy.state if self._policy.steps else self._policy._new_agent()

    def new_state(self, template: Any, actions: Any) -> Any:
        """A state for one run after another on these actions, or on others of their number."""
        return template.copy()

    def as_policy(self, state: Any) -> Any:
        """A policy around a copy of `state`."""
        return self._policy._twin(state.copy())
