"""The greedy and ε-greedy policies."""

from typing import Any

from numpy.typing import ArrayLike

from fastens._runtime import Seed
from fastens.fits import DEFAULT_REGULARIZATION, Fit, Link, Regularization, SolverName
from fastens.policies._exploration import Exploration
from fastens.policies._policy import Policy


class NoExploration(Exploration):
    _follows_blocks = True


class Greedy(Policy, name="greedy"):
    """Act on θ̂, but with chance `epsilon` take a uniform action; on an infinite set, a uniform direction.

    Parameters
    ----------
    dim
        The length of θ.
    regularization, prior_mean, link, epsilon, forgetting, solver, seed
        As for every policy: see `fastens.extend.Policy`.

    Examples
    --------
    >>> import fastens as fe
    >>> fe.Greedy(2, prior_mean=[0, 1]).select([[1, 0], [0, 1]])
    1
    """

    def __init__(
        self,
        dim: int,
        *,
        regularization: Regularization = DEFAULT_REGULARIZATION,
        prior_mean: ArrayLike | None = None,
        link: Link = "identity",
        epsilon: float = 0.0,
        forgetting: float = 1.0,
        solver: SolverName = "auto",
        seed: Seed = None,
    ) -> None:
        super().__init__(
            dim,
            regularization=regularization,
            prior_mean=prior_mean,
            link=link,
            scale=0.0,
            epsilon=epsilon,
            forgetting=forgetting,
            solver=solver,
            seed=seed,
        )

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options.items() if name != "scale"}

    def build_exploration(self, fit: Fit) -> Exploration:
        return NoExploration(members=1)
