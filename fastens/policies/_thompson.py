"""Linear Thompson sampling."""

import math
from typing import Any, ClassVar, Literal, Unpack

from fastens._runtime import Array, check, inlined
from fastens.fits import RidgeFit
from fastens.kernels import random
from fastens.policies._exploration import Exploration
from fastens.policies._options import Options
from fastens.policies._policy import Policy


class Thompson(Exploration):
    saved: ClassVar = {}
    needs_factors = True

    in_ball: int

    @inlined
    def deviate(self, fit: RidgeFit, stream: Array, out: Array) -> None:
        if self.in_ball:
            random.fill_sphere(stream, out[: fit.dim], math.sqrt(fit.dim) * random.uniform(stream) ** (1.0 / fit.dim))
        else:
            random.draw_normals(stream, out, fit.dim)
        fit.colour(out)


class ThompsonSampling(Policy, name="thompson"):
    """Thompson sampling: act on θ̂ + scale · V^(−1/2) η, for a new random vector η in each round.

    A draw needs a factor of V, so `solver="auto"` is Cholesky from the start and a step costs O(d²).
    Forcing Sherman–Morrison makes each draw factorise V⁻¹, in O(d³).

    Parameters
    ----------
    dim
        The length of θ.
    distribution
        The law of η: "gaussian" or, as in Algorithm 3, uniform in the "ball" of radius √d.
    **options
        Those of every policy: see `fastens.extend.Policy`.

    Examples
    --------
    >>> import fastens as fe
    >>> fe.ThompsonSampling(2, seed=0).select([[1, 0], [0, 1]]) in (0, 1)
    True
    """

    def __init__(
        self,
        dim: int,
        *,
        distribution: Literal["gaussian", "ball"] = "gaussian",
        **options: Unpack[Options],
    ) -> None:
        check.choice(distribution, "distribution", ("gaussian", "ball"))
        super().__init__(
            dim,
            distribution=str(distribution),
            **options,
        )

    def build_exploration(self, fit: Any) -> Thompson:
        return Thompson(in_ball=self._options["distribution"] == "ball")
