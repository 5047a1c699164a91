"""The greedy and ε-greedy policies."""

from typing import Any

from fastens._runtime import Array, check, inlined
from fastens.policies._model import Model
from fastens.policies._policy import Policy
from fastens.policies._ridge import Ridge


class Exploiter(Model):
    saved = ()

    @inlined
    def variants(self) -> int:
        return 1


class Greedy(Policy, name="greedy"):
    """Act on θ̂, but with chance `epsilon` take a uniform action; on an infinite set, a uniform direction."""

    def __init__(
        self,
        dim: int,
        *,
        epsilon: float = 0.0,
        regularization: float = 0.2,
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
    ) -> None:
        self._epsilon = check.number(epsilon, "epsilon", high=1.0)
        options = {"regularization": regularization, "forgetting": forgetting, "solver": solver, "seed": seed}
        super().__init__(dim, epsilon=self._epsilon, scale=0.0, **options)

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options.items() if name != "scale"}

    def build_model(self, ridge: Ridge) -> Model:
        return Exploiter(ridge)

    def _possible_parameters(self) -> Array:
        return self.theta[None]
