"""The compiled side of a policy: a ridge fit, and a way to deviate from it."""

from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, State, compiled, inlined
from fastens.kernels.products import combine, copy_vector, dot, is_within
from fastens.policies._ridge import Ridge


class Model(State):
    """As it stands, a model acts on θ̂. A policy overrides `deviate`, and the hooks that it needs.

    Vectors are padded with zeros to a multiple of four, and the padding must stay zero.
    """

    ridge: Ridge
    parameter: Array
    prior: Array

    def __init__(self, ridge: Ridge, **fields: Any) -> None:
        zeros = np.zeros_like(ridge.theta)
        super().__init__(parameter=zeros, prior=zeros, ridge=ridge, **fields)

    def __init_subclass__(cls) -> None:
        if cls.saved is not None and "ridge" not in cls.saved:
            cls.saved = ("ridge", *cls.saved)

    @inlined
    def start(self, stream: Array) -> None:
        """Draw whatever is random before the first round."""

    @inlined
    def deviate(self, stream: Array, out: Array) -> None:
        """Write one draw of (θ − θ̂) / scale to `out`."""
        for j in range(out.size):
            out[j] = 0.0

    @inlined
    def absorb(self, x: Array, is_prior: bool) -> None:
        """Follow the ridge, which has just taken the row x; with forgetting, some rows restore the prior."""

    @inlined
    def discount(self, factor: float) -> None:
        """Follow the ridge, whose V has just been multiplied by `factor`."""

    @inlined
    def variants(self) -> int:
        """The number of equally likely deviations, or 0 if there are infinitely many."""
        return 0

    @inlined
    def bonus(self, x: Array, variant: int, stream: Array) -> float:
        """⟨x, deviation⟩ for one arm of `PerArm`; all arms get the same `variant` in a round."""
        self.deviate(stream, self.parameter)
        return dot(x, self.parameter)

    @inlined
    def draw(self, scale: float, stream: Array) -> None:
        self.deviate(stream, self.parameter)
        combine(self.parameter, scale, self.parameter, self.ridge.theta)

    @inlined
    def propose(self, chooser: Any, scale: float, stream: Array, key: int) -> None:
        self.draw(scale, stream)
        chooser.ask(self.parameter, key)

    @compiled
    def observe(self, x: Array, reward: float, root_weight: float) -> None:
        """Learn from a row and a reward that are already multiplied by `root_weight`."""
        ridge = self.ridge
        if ridge.refreshed:
            ridge.discount()
            self.discount(ridge.forgetting)
            for number in range(ridge.refreshed):
                ridge.prior_row(number, self.prior)
                ridge.update(self.prior, 0.0, 0.0)
                self.absorb(self.prior, True)
        ridge.update(x, reward, root_weight)
        self.absorb(x, False)
        ridge.steps += 1


@inlined
def load_row(out: Array, x: Array, reward: float) -> bool:
    """Copy x into the padded `out`. False if it or the reward is out of range, or NaN."""
    copy_vector(out, x)
    return is_within(out, LIMIT) and abs(reward) <= LIMIT
