"""One fit of the context for each arm."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import check, memory, uninterrupted
from fastens.policies._arm_calls import ArmCalls
from fastens.policies._base import FLOATS, BasePolicy
from fastens.policies._labels import Labels, count_arms, require_few_arms
from fastens.policies._policy import Floats, Policy
from fastens.policies._shortcuts import tries_arms_first
from fastens.policies._stack import arm_bytes
from fastens.storage import plain_label

_PLAIN_LABELS = frozenset({int, str, np.int64, np.str_})  # whose hashing runs no Python, and so lets in no other thread
_PLAYED_METHODS = ("select", "rank", "update", "sample", "probabilities")


def warn_of_overrides(policy: BasePolicy, user: str) -> None:
    """Compiled code cannot call what a subclass has written in Python."""
    classes = [cls for cls in type(policy).__mro__ if not cls.__module__.startswith("fastens.")]
    if names := [name for name in _PLAYED_METHODS if any(name in vars(cls) for cls in classes)]:
        warnings.warn(
            f"{user} does not call {type(policy).__name__}.{names[0]}, as it plays compiled code: write that as an "
            "Exploration (fastens.extend), or simulate a function from a generator to your object",
            RuntimeWarning,
            stacklevel=3,
        )


class PerArm(ArmCalls):
    """Choose among labelled arms, each with its own copy of `policy` as a model of the context.

    Its methods are those of a policy, with a context in place of actions and labels in place of indices.

    Parameters
    ----------
    policy
        It lends its options and seed, but not its data, and is not changed.
    arms
        A count, for the labels 0, 1, …, or a list of hashable labels.
    center
        Whether arms shrink towards the mean of all rewards, and not towards the prior mean. By default that is so
        if the policy has `scale="auto"`, no link and no `prior_mean`.

    Examples
    --------
    >>> import fastens as fe
    >>> offers = fe.PerArm(fe.EnsembleSampling(2, seed=0), ["email", "banner"])
    >>> offers.update([1, 0], offers.select([1, 0]), 1.0)
    >>> offers.steps
    1
    """

    def __init__(self, policy: Policy, arms: int | Iterable[Hashable], *, center: bool | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"policy must be a policy such as EnsembleSampling(dim), not {type(policy).__name__}")
        count, is_linear = count_arms(arms), policy._option("link") == "identity"
        if center is None:
            center = is_linear and isinstance(policy._option("scale"), str) and policy._option("prior_mean") is None
        if check.flag(center, "center") and not is_linear:
            raise ValueError('center=True needs link="identity"; under a link, add a constant feature')
        self._policy, self._center = policy._twin(), bool(center)
        size = arm_bytes(self._new_learner())
        check.require_memory(count * size, f"a model for each of {count} arms")
        require_few_arms(count)
        self._arms = Labels(arms)
        check.require_memory(len(self._arms.labels) * size, f"a model for each of {len(self._arms.labels)} arms")
        super().__init__(policy.dim, policy._key)
        self._names, self._coding = policy._names, policy._coding
        warn_of_overrides(policy, "PerArm")
        if policy.steps:
            message = f"PerArm starts each arm with no data, and drops the {policy.steps} rows that the policy has seen"
            warnings.warn(f"{message}; to start from them, pass its theta as prior_mean", RuntimeWarning, stacklevel=2)

    @property
    def arms(self) -> list[Any]:
        """The labels, in the order of masks, probabilities and predictions."""
        with self._lock:
            return list(self._arms.labels)

    @property
    def steps(self) -> int:
        """The number of rows seen, over all arms."""
        with self._lock:
            return 0 if self._player is None else self._player.stack.steps

    def __repr__(self) -> str:
        return f"PerArm({self._policy!r}, {len(self._arms.labels)} arms)"

    @tries_arms_first
    def select(
        self,
        context: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        size: int | None = None,
        return_probabilities: bool = False,
    ) -> Any:
        """The label of the chosen arm, or an array of labels for a batch.

        Parameters
        ----------
        context, mask, candidates, exclude, size, return_probabilities
            As for `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(1), ["a", "b"]).select([1], exclude=["a"], return_probabilities=True)
        ('b', 1.0)
        """
        is_bare = mask is candidates is exclude is size is None and return_probabilities is False
        with self._lock:
            if is_bare and (position := self._select_one(context)) >= 0:
                return self._arms.labels[position]
            best, chances = self._rank(context, 1, mask, candidates, exclude, size, None, return_probabilities)
            chosen = self._arms.labels[best[0]] if best.ndim == 1 else self._arms.take(best[:, 0], None)
        return (chosen, float(chances[0]) if best.ndim == 1 else chances[:, 0]) if return_probabilities else chosen

    def rank(
        self,
        context: ArrayLike,
        k: int,
        *,
        mask: ArrayLike | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        size: int | None = None,
        pad: Hashable = None,
        return_probabilities: bool = False,
    ) -> Any:
        """The labels of the k best arms under one draw, best first; a row of them for each request of a batch.

        Parameters
        ----------
        context
            The features of a request, or a row for each.
        k
            The length of the slate.
        mask
            True where an arm is allowed, in the order of `arms`; a frame or Series is matched by its text labels.
        candidates, exclude
            Labels that alone may be chosen, and labels that may not: one list, or one for each request.
        size, pad, return_probabilities
            As for a policy's `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(1), ["a", "b", "c"]).rank([1], 2, candidates=["c"], pad="").tolist()
        ['c', '']
        """
        with self._lock:
            best, chances = self._rank(context, k, mask, candidates, exclude, size, pad, return_probabilities)
            labels = self._arms.take(best, pad)
        return (labels, chances) if return_probabilities else labels

    def probabilities(
        self,
        context: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
    ) -> Floats:
        """The chance that `select` gives each arm, or each of the `candidates`: exact where the policy's own is.

        Parameters
        ----------
        context, mask, candidates, exclude
            As for `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(1), 4).probabilities([1], exclude=[0, 1]).tolist()
        [0.0, 0.0, 0.5, 0.5]
        """
        with self._lock:
            contexts, request = self._request(context, 1, mask, candidates, exclude, None, None, {})
            return self._poll(len(self._arms.labels), request, contexts)

    def predict(self, context: ArrayLike) -> Floats:
        """Each arm's mean reward; a row of them for each context of a batch.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(2, prior_mean=[1, 1]), 2).predict([1, 2]).tolist()
        [3.0, 3.0]
        """
        return self._evaluate(context, widths=False)

    def width(self, context: ArrayLike) -> Floats:
        """The context's norm in each arm's V⁻¹; a row of them for each context of a batch.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(2, regularization=4), 2).width([1, 0]).tolist()
        [0.5, 0.5]
        """
        return self._evaluate(context, widths=True)

    def update(self, context: ArrayLike, arm: Any, reward: ArrayLike, *, weight: ArrayLike | None = None) -> None:
        """Learn from one context or a batch. Bad input in any row changes nothing.

        Parameters
        ----------
        context
            One row, or several.
        arm
            A label, or one for each row.
        reward, weight
            As for a policy's `update`.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1), ["a", "b"])
        >>> policy.update([[1], [1]], ["a", "b"], [0, 1])
        >>> policy.select([1])
        'b'
        """
        alerts, is_plain = -1, type(reward) in FLOATS and (weight is None or type(weight) in FLOATS)
        if is_plain and type(arm) in _PLAIN_LABELS and arm in (positions := self._arms.positions):
            shortcut = self._shortcuts.update
            alerts = shortcut(context, positions[arm], reward, 1.0 if weight is None else weight)
        if alerts < 0:
            with self._lock:
                position = self._arms.find(arm)
                if position < 0 or (alerts := self._update_one(context, position, reward, weight)) < 0:
                    alerts = self._update_rows(context, arm, reward, weight)
        if alerts:
            self._warn(alerts)

    def add_arm(self, label: Hashable) -> None:
        """Add an arm that has seen no data, in constant time on average.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1), ["a"])
        >>> policy.add_arm("b")
        >>> policy.arms
        ['a', 'b']
        """
        with self._lock:
            arms, label, player = self._arms, plain_label(label), self._playing()
            arms.require_new(label)
            require_few_arms((count := len(arms.labels)) + 1)
            if len(memory(player.stack.learners)) == count:
                room = count + count // 2 + 1
                check.require_memory(room * arm_bytes(player.stack.blank), f"{count + 1} arms")
                player.stack = player.stack.with_room(room)
            self._shortcuts.ready_select = None  # as a choice may no longer be brief
            player.append_arm(-1)  # compiles, so that the change cannot fail half way
            uninterrupted(lambda: player.append_arm(count), lambda: arms.put(count, label))

    def remove_arm(self, label: Hashable) -> None:
        """Remove an arm and its fit. The arms after it move up one place.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1), ["a", "b"])
        >>> policy.remove_arm("a")
        >>> policy.arms
        ['b']
        """
        with self._lock:
            labels, position, stack = self._arms.labels, self._arms.position(label), self._playing().stack
            rest = Labels(labels[:position] + labels[position + 1 :])
            stack.remove(-1, 0)  # compiles, so that the change cannot fail half way
            uninterrupted(lambda: stack.remove(len(labels), position), lambda: vars(self).update(_arms=rest))
