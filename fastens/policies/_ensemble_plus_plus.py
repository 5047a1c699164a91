"""Ensemble++."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, check, compiled
from fastens.kernels import random
from fastens.kernels.products import add_products, rescale, rescale_rows, score_rows
from fastens.kernels.simd import padded
from fastens.policies._model import Model
from fastens.policies._policy import Policy
from fastens.policies._ridge import Ridge


class Mixture(Model):
    saved = ("sums", "stream")

    count: int
    sums: Array  # a column for each member
    weights: Array
    row: Array
    stream: Array  # for targets

    @compiled
    def start(self, stream: Array) -> None:
        for j in range(self.ridge.dim):
            random.fill_normal(stream, self.sums[j, : self.count], math.sqrt(self.ridge.regularization / self.count))
        random.seed(self.stream, random.next_key(stream), 0, 0)

    @compiled
    def deviate(self, stream: Array, out: Array) -> None:
        random.fill_normal(stream, self.weights[0, : self.count], 1.0)
        score_rows(self.sums, 0, len(self.sums), self.weights[0], self.row[0])
        self.ridge.solve(self.row[0], out)

    @compiled
    def absorb(self, x: Array, is_prior: bool) -> None:
        random.fill_sphere(self.stream, self.weights[0, : self.count], 1.0)
        rescale(self.row[0], 1.0, x)
        add_products(self.sums, self.row, self.weights)

    @compiled
    def discount(self, factor: float) -> None:
        rescale_rows(self.sums, math.sqrt(factor))


class EnsemblePlusPlus(Policy, name="ensemble++"):
    """Ensemble++ (Li and others, arXiv 2407.13195): act on θ̂ + scale · V⁻¹Sζ, with ζ ~ N(0, I_m).

    Each round's targets are uniform on the unit sphere of R^m. A step costs O(d² + md).
    """

    def __init__(
        self,
        dim: int,
        *,
        ensemble_size: int = 32,
        regularization: float = 0.2,
        scale: Any = "auto",
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
    ) -> None:
        count = check.integer(ensemble_size, "ensemble_size")
        check.require_memory(32 * count * (check.integer(dim, "dim") + 4), f"ensemble_size={count} at dim={dim}")
        super().__init__(
            dim,
            ensemble_size=count,
            regularization=regularization,
            scale=scale,
            forgetting=forgetting,
            solver=solver,
            seed=seed,
        )

    def build_model(self, ridge: Ridge) -> Mixture:
        count, size = self._options["ensemble_size"], padded(self.dim)
        scratch = {"weights": np.zeros((1, padded(count))), "row": np.zeros((1, size))}
        return Mixture(ridge, count=count, stream=random.new_stream(), **scratch, sums=np.zeros((size, padded(count))))

    def _cost(self) -> int:
        return self.dim + self._options["ensemble_size"]
