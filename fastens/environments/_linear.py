"""The stochastic linear bandit."""

from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, check, compiled, inlined
from fastens.actions import ActionSet, ChangingActions, FiniteActions, Search, Supply
from fastens.environments._base import Environment, World
from fastens.kernels import random
from fastens.kernels.products import dot

NOISE_LAWS = ("gaussian", "bounded", "bernoulli")
_GAUSSIAN, _BOUNDED, _BERNOULLI = range(3)


class Linear(World):
    theta: Array
    law: int
    noise: float
    best: float

    @compiled
    def _find_best(self) -> None:
        self.actions.ask(self.theta, 0)
        self.actions.answer()
        self.best = dot(self.actions.chosen, self.theta)

    @inlined
    def start(self) -> None:
        self._find_best()

    @inlined
    def respond(self) -> float:
        mean = dot(self.actions.chosen, self.theta)
        self.regret += 0.0 if mean > self.best else self.best - mean  # rounding can put a point outside its set
        if self.law == _GAUSSIAN:
            return mean + self.noise * random.normal(self.stream)
        chance = random.uniform(self.stream)
        return mean + self.noise * (2.0 * chance - 1.0) if self.law == _BOUNDED else 1.0 * (chance < mean)


class Changing(Linear):
    supply: Supply

    @inlined
    def start(self) -> None:
        """There are no actions before the first round."""

    @inlined
    def begin_round(self) -> None:
        self.supply.refresh(self.actions, self.stream)
        self._find_best()


class LinearBandit(Environment):
    """Rewards ⟨x, θ*⟩ plus noise, for `actions` that are a (K, d) array, an action set or `ChangingActions`.

    `noise` is a Gaussian sd, or a law: "gaussian" with sd `noise_scale`, "bounded" (uniform on ±`noise_scale`),
    or "bernoulli" (rewards are 0 or 1, so every mean must lie in [0, 1]).
    """

    def __init__(self, actions: Any, theta: Any, *, noise: float | str = 1.0, noise_scale: float = 1.0) -> None:
        if not isinstance(actions, ActionSet | ChangingActions):
            try:
                actions = FiniteActions(actions)
            except (TypeError, ValueError) as error:
                raise type(error)(f"actions: {error}") from None
        self.actions, self.dim = actions, actions.dim
        theta = check.align(theta, "theta", getattr(actions, "_names", None))[0]
        self._theta = check.floats(theta, "theta", (self.dim,)).copy()
        self._law = check.choice(noise, "noise", NOISE_LAWS) if isinstance(noise, str) else "gaussian"
        self._noise = check.number(noise_scale, "noise_scale") * (
            1 if isinstance(noise, str) else check.number(noise, "noise")
        )
        if actions._magnitude * max(np.abs(self._theta).sum(), 1.0) > LIMIT or self._noise > LIMIT:
            raise ValueError(f"actions, theta and noise must keep features and rewards below {LIMIT:g}")
        if self._law == "bernoulli":
            low, high = actions._extremes(self._theta)
            if low < -1e-12 or high > 1 + 1e-12:
                raise ValueError(f'noise="bernoulli" needs means in [0, 1], but they run from {low:.3g} to {high:.3g}')

    @property
    def theta(self) -> Array:
        """θ*."""
        return self._theta.copy()

    def __repr__(self) -> str:
        return f"LinearBandit({self.actions!r}, noise={self._law} of scale {self._noise:g})"

    def build_world(self) -> World:
        theta = np.concatenate([self._theta, np.zeros(-self.dim % 4)])
        fields = {"theta": theta, "law": NOISE_LAWS.index(self._law), "noise": self._noise, "best": 0.0}
        if isinstance(self.actions, ChangingActions):
            return Changing(Search(self.dim), supply=self.actions._supply(), **fields)
        return Linear(self.actions, **fields)
