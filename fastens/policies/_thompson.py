"""Linear Thompson sampling."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, check, compiled, require
from fastens.kernels import random, simd
from fastens.kernels.products import rescale
from fastens.kernels.rank_one import factor_inverse, solve_upper
from fastens.policies._model import Model
from fastens.policies._policy import Policy
from fastens.policies._ridge import Ridge


class Thompson(Model):
    saved = ()

    in_ball: int
    unit: Array  # scratch for the factors of V, where the ridge is made to keep V⁻¹
    pivots: Array

    def check(self) -> None:
        require(self.ridge.factored | self.ridge.forced, "factored")

    @compiled
    def deviate(self, stream: Array, out: Array) -> None:
        ridge = self.ridge
        dim, unit, pivots = ridge.dim, ridge.matrix, ridge.pivots
        if not ridge.factored:
            for row in range(len(unit)):
                rescale(self.unit[row], 1.0, unit[row])
            unit, pivots = self.unit, self.pivots
            factor_inverse(unit, pivots, ridge.work)
        if self.in_ball:
            random.fill_sphere(stream, out[:dim], math.sqrt(dim) * random.uniform(stream) ** (1.0 / dim))
        else:
            random.fill_normal(stream, out[:dim], 1.0)
        zero = simd.splat(0.0, 4)
        for j in range(0, out.size, 4):
            simd.store(out, j, simd.divide(simd.load(zero, out, j), simd.sqrt(simd.load(zero, pivots, j))))
        solve_upper(unit, out)


class ThompsonSampling(Policy, name="thompson"):
    """Act on θ̂ + scale · V^(−1/2) η, with η Gaussian or, as in Algorithm 3, uniform in the ball of radius √d.

    A draw needs a factor of V, so `solver="auto"` is Cholesky from the start and a step costs O(d²).
    Forcing Sherman–Morrison makes each draw factorise V⁻¹, in O(d³).
    """

    def __init__(
        self,
        dim: int,
        *,
        distribution: str = "gaussian",
        regularization: float = 0.2,
        scale: Any = "auto",
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
    ) -> None:
        super().__init__(
            dim,
            distribution=check.choice(distribution, "distribution", ("gaussian", "ball")),
            regularization=regularization,
            scale=scale,
            forgetting=forgetting,
            solver=solver,
            seed=seed,
        )

    def build_model(self, ridge: Ridge) -> Thompson:
        if not ridge.forced:
            ridge.factored, ridge.matrix = 1, np.eye(len(ridge.matrix))
        unit = ridge.matrix if ridge.forced else ridge.matrix[:0]
        return Thompson(ridge, in_ball=self._options["distribution"] == "ball", unit=unit, pivots=ridge.pivots)
