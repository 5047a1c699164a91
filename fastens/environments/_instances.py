"""Families of random instances: functions `rng -> environment` that pickle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastens._runtime import Array, check
from fastens.environments._linear import LinearBandit
from fastens.fits import Link


def on_sphere(rng: np.random.Generator, *shape: int) -> Array:
    points = rng.standard_normal(shape)
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


@dataclass(frozen=True)
class RandomInstances:
    """θ* uniform on the unit sphere, unless it is given. `actions` is a set, or a number of new unit vectors.

    With `changes`, θ* is drawn anew for each, or `theta` has their rows.
    """

    dim: int
    actions: Any
    noise: Any = 1.0
    theta: Array | None = None
    link: Link = "identity"
    changes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check.integer(self.dim, "dim")
        if isinstance(self.actions, int):
            check.require_memory(32 * check.integer(self.actions, "the number of actions") * self.dim, "the actions")

    def __call__(self, rng: np.random.Generator) -> LinearBandit:
        lead = () if self.changes is None or len(self.changes) == 0 else (len(self.changes) + 1,)
        theta = on_sphere(rng, *lead, self.dim) if self.theta is None else self.theta
        actions = on_sphere(rng, self.actions, self.dim) if isinstance(self.actions, int) else self.actions
        return LinearBandit(actions, theta, noise=self.noise, link=self.link, changes=self.changes)
