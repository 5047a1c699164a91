"""A contextual bandit policy for river."""

from typing import Any

from fastens._runtime import require_extra
from fastens.adapters._growing import LabelledArms

require_extra("river", "river")

from river.bandit.base import ContextualPolicy  # noqa: E402

__all__ = ["EnsemblePolicy"]


class EnsemblePolicy(ContextualPolicy):
    """Ensemble sampling with a linear model of the context, and an intercept, for each arm.

    Arms and features may first appear at any time; text and None are categories. `reward_obj` and `burn_in`
    are river's own, and `options` go to `fastens.EnsembleSampling`.
    """

    def __init__(self, *, reward_obj: Any = None, burn_in: int = 0, seed: Any = None, **options: Any) -> None:
        super().__init__(reward_obj=reward_obj, burn_in=burn_in)
        self.seed, self.options = seed, options
        self._model = LabelledArms(options, seed)

    def pull(self, arm_ids: list[Any], context: dict | None = None) -> Any:
        """Choose one of `arm_ids`."""
        # River's search for an arm to burn in costs as much as the choice.
        return super().pull(arm_ids, context) if self.burn_in else self._model.select(context, arm_ids)

    def _pull(self, arm_ids: list[Any], context: dict) -> Any:  # type: ignore[override]
        return self._model.select(context, arm_ids)

    def update(self, arm_id: Any, context: dict | None, reward: float) -> None:
        """Learn the reward of an arm, whether or not it was pulled."""
        self._model.update(context, arm_id, reward)
        super().update(arm_id, context, reward)
