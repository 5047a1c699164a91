"""LinUCB."""

from typing import ClassVar

from numpy.typing import ArrayLike

from fastens._runtime import Seed, inlined
from fastens.fits import DEFAULT_REGULARIZATION, Fit, Link, Regularization, SolverName
from fastens.policies._optimist import Optimist
from fastens.policies._policy import Policy
from fastens.policies._scale import ScaleLike

_WIDTHS_FOR_A_DRAW = 2.8  # the bonus that explores as much as a draw of unit scale


class SteadyOptimist(Optimist):
    saved: ClassVar = {}
    _follows_blocks = True

    @inlined
    def _is_random(self) -> bool:
        return False


class LinUCB(Policy, name="linucb"):
    """Play the action with the largest ⟨x, θ̂⟩ + scale · ‖x‖ in the norm of V⁻¹. `sample` gives θ̂.

    A step costs O(K + d²) and a few exact scores on a `FiniteActions`, O(Kd²) on a new array or with a context, and
    O(d³) on a `Ball`.

    Parameters
    ----------
    dim
        The length of θ.
    regularization, prior_mean, link, scale, epsilon, forgetting, solver, seed
        As for every policy: see `fastens.extend.Policy`.

    Examples
    --------
    >>> import fastens as fe
    >>> fe.LinUCB(2).select([[1, 0], [0, 2]])
    1
    """

    def __init__(
        self,
        dim: int,
        *,
        regularization: Regularization = DEFAULT_REGULARIZATION,
        prior_mean: ArrayLike | None = None,
        link: Link = "identity",
        scale: ScaleLike = "auto",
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
            scale=scale,
            epsilon=epsilon,
            forgetting=forgetting,
            solver=solver,
            seed=seed,
        )

    def build_exploration(self, fit: Fit) -> Optimist:
        return SteadyOptimist()

    def _scale_multiplier(self) -> float:
        return _WIDTHS_FOR_A_DRAW
