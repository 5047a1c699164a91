"""Ensembles that take on features and arms as a host reveals them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import types

from fastens._runtime import LIMIT, Array, check, compiled, entry, inlined, saved_arrays
from fastens.actions import NO_MASK, vote
from fastens.adapters._columns import Columns
from fastens.kernels.products import combine, dot, score_rows
from fastens.kernels.simd import padded
from fastens.policies import NUMBERS, EnsembleSampling, PerArm

_VECTOR, _MATRIX, _MASK = types.float64[::1], types.float64[:, ::1], types.boolean[::1]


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
        votes = np.zeros(len(self.policy._labels))
        entry(self.policy.state, _count_arm_votes, _VECTOR, _MASK, _VECTOR)(row, self._mask, votes)
        return votes[self._positions].tolist()

    def update(self, context: Any, label: Hashable, reward: Any) -> None:
        reward, row = checked_reward(reward), self._contexts.row(context)
        if self.policy is None or row.size != self.policy.dim or label not in self.policy._positions:
            self._make_room([label])
        self.policy.update(row, label, reward)

    def _offer(self, context: Any, labels: Sequence[Hashable]) -> Array:
        row, labels = self._contexts.row(context), list(labels)
        if labels != self._labels or row.size != self.policy.dim:
            self._make_room(labels)
            self._positions = np.array([self.policy._positions[label] for label in labels])
            mask = np.bincount(self._positions, minlength=len(self.policy._labels)) > 0
            self._labels, self._mask = labels, NO_MASK if mask.all() else mask
        return row

    def _make_room(self, labels: Sequence[Hashable]) -> None:
        if not labels:
            raise ValueError("there must be at least one arm to choose from")
        old, dim, self._labels = self.policy, self._contexts.width, None
        if old is None or old.dim != dim:
            new = PerArm(self._ensemble(dim), dict.fromkeys(labels) if old is None else old.arms)
            if old is not None:
                _carry_over(old, new, new.state.models.ridge, np.arange(old.dim))
            self.policy = new
        for label in labels:
            if label not in self.policy._positions:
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
        work = np.zeros((5, padded(max(table.shape))))
        entry(self.policy.state, _count_votes, _VECTOR, _MATRIX, _MATRIX, _MASK)(row, table, work, NO_MASK)
        return work[0, : len(table)].tolist()

    def update(self, context: Any, action: Any, reward: Any) -> None:
        reward, products = checked_reward(reward), self._actions.row(action)[:, None] * self._contexts.row(context)
        self._make_room()
        self.policy.update(products.ravel(), reward)

    def _make_room(self) -> None:
        if (shape := (self._actions.width, self._contexts.width)) != self._shape:
            new = self._ensemble(shape[0] * shape[1])
            if self.policy is not None:
                places = np.arange(new.dim).reshape(shape)[: self._shape[0], : self._shape[1]].ravel()
                _carry_over(self.policy, new, new.state.model.ridge, places)
            self.policy, self._shape = new, shape


def checked_reward(reward: Any) -> Any:
    return reward if type(reward) in NUMBERS and abs(reward) <= LIMIT else float(check.floats(reward, "reward", ()))


@compiled
def _count_arm_votes(arms: Any, context: Array, mask: Array, votes: Array) -> None:
    arms.count_votes(context[None, :], mask[None, :], 0, votes[None, :])


@compiled
def _count_votes(agent: Any, context: Array, actions: Array, work: Array, mask: Array) -> None:
    """`probabilities`, into the first row of `work`, without forming the products."""
    model, scale = agent.model, agent.radius()
    votes, means, bonuses, scores, weights = work[0, : len(actions)], work[1], work[2], work[3], work[4]
    _score(model.ridge.theta, context, actions, weights, means)
    for member in range(model.size()):
        _score(model.members.vectors[member], context, actions, weights, bonuses)
        for sign in range(model.signs):
            combine(scores, scale * (1 - 2 * sign), bonuses, means)
            vote(scores, mask, votes)


@inlined
def _score(theta: Array, context: Array, actions: Array, weights: Array, out: Array) -> None:
    """Leaves out the terms of the context alone, which all actions share."""
    for j in range(actions.shape[1]):
        weights[j] = dot(context, theta[(j + 1) * context.size : (j + 2) * context.size])
    score_rows(actions, 0, len(actions), weights, out)


def _carry_over(old: Any, new: Any, ridge: Any, places: Array) -> None:
    """Put the state of `old` at the rising `places` of a wider, fresh one, whose `ridge` is given.

    The other features have been 0 so far, so they keep their prior and nothing is lost. Both dims are
    multiples of four, which makes the axes of features those whose lengths differ.
    """
    before, after = dict(saved_arrays(old.state)), dict(saved_arrays(new.state))
    factored = next(array for name, array in before.items() if name.endswith("ridge.factored"))
    ridge.matrix = np.where(factored[..., None, None], np.eye(new.dim), ridge.matrix)
    for name, target in after.items():
        if before[name].size:  # a narrow model has no pending rows
            axes = zip(before[name].shape, target.shape, strict=True)
            target[np.ix_(*(np.arange(was) if was == now else places for was, now in axes))] = before[name]
    ridge.trace = ridge.trace + (new.dim - old.dim) * ridge.regularization
    ridge.widest = np.maximum(ridge.widest, 1 / ridge.regularization)
