"""A learner for coba."""

import numbers
import random
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from fastens._runtime import check, require_extra
from fastens.adapters._growing import FeaturedActions, LabelledArms, checked_reward

require_extra("coba", "coba")

from coba.primitives import Learner, is_batch  # noqa: E402

__all__ = ["EnsembleLearner"]


class EnsembleLearner(Learner):
    """Ensemble sampling that reports the exact chance of each action: its share of the members' votes.

    With `per_arm`, each distinct action has its own model of the context. Without, one model takes the products of
    action and context features. By default it is on if the first actions are text, whole numbers or one-hot.
    Features may be dense, sparse or categorical, and first appear at any time. `options` go to `EnsembleSampling`.
    """

    def __init__(self, *, per_arm: bool | None = None, seed: Any = None, **options: Any) -> None:
        self._per_arm = None if per_arm is None else check.flag(per_arm, "per_arm")
        self._params = {"family": "fastens", **options, "per_arm": per_arm, "seed": seed}
        self._random = random.Random(check.seed_key(seed))
        key = self._random.getrandbits(63)
        self._labelled, self._featured = LabelledArms(options, key), FeaturedActions(options, key)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._params)

    def predict(self, context: Any, actions: Sequence[Any]) -> tuple[Any, float]:
        """An action and the probability with which it was drawn."""
        keys, votes = self._votes(context, actions)
        (index,) = self._random.choices(range(len(votes)), votes)
        return actions[index], _chance(keys, votes, keys[index])

    def score(self, context: Any, actions: Sequence[Any], action: Any) -> float:
        """The probability that `predict` gives `action`."""
        return _chance(*self._votes(context, actions), _label(action))

    def learn(self, context: Any, action: Any, reward: float, probability: float | None = None) -> None:
        """A regression needs no importance weights, so `probability` is not used."""
        reward = checked_reward(reward)
        if self._is_per_arm([action]):
            self._labelled.update(context, _label(action), reward)
        else:
            self._featured.update(context, action, reward)

    def _votes(self, context: Any, actions: Sequence[Any]) -> tuple[list[Hashable], list[float]]:
        # After this error, coba hands over a batch row by row.
        if actions is None or len(actions) == 0 or is_batch(actions):
            raise ValueError("actions must be one finite list that is not empty")
        keys = list(map(_label, actions))
        if not self._is_per_arm(actions):
            return keys, self._featured.votes(context, actions)
        keys_once = list(dict.fromkeys(keys))
        votes = self._labelled.votes(context, keys_once)
        if len(keys_once) < len(keys):
            votes = [votes[keys_once.index(key)] / keys.count(key) for key in keys]
        return keys, votes

    def _is_per_arm(self, actions: Sequence[Any]) -> bool:
        if self._per_arm is None:
            self._per_arm = all(map(_names_an_arm, actions))
        return self._per_arm


def _chance(keys: list[Hashable], votes: list[float], key: Hashable) -> float:
    """Equal actions have equal votes, and count as one."""
    return min(1.0, keys.count(key) * votes[keys.index(key)] / sum(votes)) if key in keys else 0.0


def _label(action: Any) -> Hashable:
    if type(action) is tuple or type(action) is list:
        return tuple(action)
    if hasattr(action, "items"):
        return frozenset(action.items())
    return tuple(action) if isinstance(action, Iterable) and not isinstance(action, str) else action


def _names_an_arm(action: Any) -> bool:
    if isinstance(action, str) or not isinstance(action, Iterable):
        return not isinstance(action, numbers.Real) or action % 1 == 0
    values = [value for _, value in action.items()] if hasattr(action, "items") else action
    return [1 if isinstance(value, str) else value for value in values if value != 0] == [1]
