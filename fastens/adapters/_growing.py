"""Ensembles that take on features and arms as a host reveals them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, check
from fastens.adapters._columns import Columns
from fastens.policies import NUMBERS, EnsembleSampling, PerArm, carry_over


class _Growing:
    policy: Any = None

    def __init__(self, options: Mapping[str, Any], seed: Any) -> None:
        self._options: dict[str, Any] = dict(options, algorithm=2)  # its members are vectors that can be moved
        if not isinstance(options.get("ensemble_size", 0), int | np.integer):
            raise TypeError(f"ensemble_size must be an integer, not {options['ensemble_size']!r:.40}")
        self._seeds = np.random.default_rng(check.seed_key(seed))
        self._contexts = Columns(4)
        self._ensemble(1)  # refuses bad options now

    def _ensemble(self, dim: int) -> EnsembleSampling:
        return EnsembleSampling(dim, **self._options, seed=self._seeds)


class LabelledArms(_Growing):
    """A model of the context for each label."""

    _labels: Any = None  # the last offer, for which `_mask` and `_positions` hold

    def select(self, context: Any, labels: Sequence[Hashable]) -> Any:
        row = self._offer(context, labels)
        return self.policy.select(row, mask=self._mask if self._mask.size else None)

    def votes(self, context: Any, labels: Sequence[Hashable]) -> list[float]:
        """Proportional to the chance of each label."""
        row = self._offer(context, labels)
        return self.policy.probabilities(row, mask=self._mask if self._mask.size else None)[self._positions].tolist()

    def update(self, context: Any, label: Hashable, reward: Any) -> None:
        reward, row = checked_reward(reward), self._contexts.row(context)
        if self.policy is None or row.size != self.policy.dim or label not in self.policy.arms:
            self._make_room([label])
        self.policy.update(row, label, reward)

    def _offer(self, context: Any, labels: Sequence[Hashable]) -> Array:
        row, labels = self._contexts.row(context), list(labels)
        if labels != self._labels or row.size != self.policy.dim:
            self._make_room(labels)
            places = {label: place for place, label in enumerate(self.policy.arms)}
            self._positions = np.array([places[label] for label in labels])
            mask = np.bincount(self._positions, minlength=len(places)) > 0
            self._labels, self._mask = labels, mask[:0] if mask.all() else mask
        return row

    def _make_room(self, labels: Sequence[Hashable]) -> None:
        if not labels:
            raise ValueError("there must be at least one arm to choose from")
        old, dim, self._labels = self.policy, self._contexts.width, None
        if old is None or old.dim != dim:
            new = PerArm(self._ensemble(dim), dict.fromkeys(labels) if old is None else old.arms)
            if old is not None:
                carry_over(old, new, np.arange(old.dim))
            self.policy = new
        for label in labels:
            if label not in self.policy.arms:
                self.policy.add_arm(label)


class FeaturedActions(_Growing):
    """One model of the products of (1, action) and (1, context)."""

    def __init__(self, options: Mapping[str, Any], seed: Any) -> None:
        super().__init__(options, seed)
        self._actions, self._shape = Columns(1), (0, 0)

    def votes(self, context: Any, actions: Sequence[Any]) -> list[float]:
        """Proportional to the chance of each action."""
        row, table = self._contexts.row(context), self._actions.table(actions)
        self._make_room()
        products = np.zeros((len(table), *self._shape))
        products[:, 1 : 1 + table.shape[1]] = (
            table[:, :, None] * row
        )  # all actions share the terms of the context alone
        return self.policy.probabilities(products.reshape(len(table), -1)).tolist()

    def update(self, context: Any, action: Any, reward: Any) -> None:
        reward, products = checked_reward(reward), self._actions.row(action)[:, None] * self._contexts.row(context)
        self._make_room()
        self.policy.update(products.ravel(), reward)

    def _make_room(self) -> None:
        if (shape := (self._actions.width, self._contexts.width)) != self._shape:
            new = self._ensemble(shape[0] * shape[1])
            if self.policy is not None:
                places = np.arange(new.dim).reshape(shape)[: self._shape[0], : self._shape[1]].ravel()
                carry_over(self.policy, new, places)
            self.policy, self._shape = new, shape


def checked_reward(reward: Any) -> Any:
    return reward if type(reward) in NUMBERS and abs(reward) <= LIMIT else float(check.floats(reward, "reward", ()))
