"""One fit of the context for each arm."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import ANY_VECTOR, Array, check, entry, memory, uninterrupted
from fastens._runtime.check import FLOAT64, plain_vector
from fastens.actions import Request
from fastens.kernels.simd import padded
from fastens.policies._arm_player import ArmPlayer
from fastens.policies._arm_scale import ArmScale
from fastens.policies._base import FLOATS, BasePolicy, magnitudes
from fastens.policies._labels import Labels, count_arms, plain_labels, refuse_table, require_few_arms
from fastens.policies._policy import Floats, Policy
from fastens.policies._server import ArmServer
from fastens.policies._shortcuts import BRIEF_WORK
from fastens.policies._stack import Stack, arm_bytes
from fastens.storage import encode_label, plain_label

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


class PerArm(BasePolicy):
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

    _kind = "per-arm"

    def __init__(self, policy: Policy, arms: int | Iterable[Hashable], *, center: bool | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"policy must be a policy such as EnsembleSampling(dim), not {type(policy).__name__}")
        count, is_linear = count_arms(arms), policy._option("link") == "identity"
        if center is None:
            center = is_linear and isinstance(policy._option("scale"), str) and policy._option("prior_mean") is None
        if check.flag(center, "center") and not is_linear:
            raise ValueError('center=True needs link="identity"; under a link, add a constant feature')
        self._policy, self._center = policy._twin(), bool(center)
        size = arm_bytes(policy._new_learner(per_arm=True))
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
        if is_bare and type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1:
            arms, position = self._arms, self._shortcuts.select(context)
            if position >= 0:
                return arms.labels[position]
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
        alerts, is_vector = -1, type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1
        is_plain = is_vector and type(reward) in FLOATS and (weight is None or type(weight) in FLOATS)
        if is_plain and type(arm) in _PLAIN_LABELS and arm in self._arms.positions:
            alerts = self._shortcuts.update(
                context, self._arms.positions[arm], reward, 1.0 if weight is None else weight
            )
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

    def _select_one(self, context: Any) -> int:
        """The arm's position, or −1 with nothing changed if this is no plain row in range."""
        if (row := plain_vector(context, self.dim)) is None:
            return -1
        player, shortcuts = self._playing(), self._shortcuts
        is_brief = len(self._arms.labels) * self.dim <= BRIEF_WORK // 4  # some policies spend d² on each arm
        select = entry(player, ArmPlayer.try_select_briefly if is_brief else ArmPlayer.try_select, ANY_VECTOR)
        position, shortcuts.ready_select = select(row), select if is_brief else None
        shortcuts.open()
        return position

    def _request(
        self, context: Any, k: int, mask: Any, candidates: Any, exclude: Any, size: Any, pad: Any, found: dict[str, Any]
    ) -> tuple[Array, Request]:
        arms, contexts = self._arms, self._rows(context, "context", found)
        batch = None if size is None else check.integer(size, "size", low=0)
        batch = check.batch_size(len(contexts), "context", batch) if contexts.ndim == 2 else batch
        if mask is not None and check.column_names(mask) and all(isinstance(label, str) for label in arms.labels):
            mask = check.align(mask, "mask", tuple(arms.labels))[0]
        lists = arms.locate(candidates, "candidates"), arms.locate(exclude, "exclude")
        request = Request(k, mask, *lists, None if pad is None else -1, batch)
        return contexts.reshape(-1, self.dim), request

    def _rank(
        self, context: Any, k: int, mask: Any, candidates: Any, exclude: Any, size: Any, pad: Any, with_chances: bool
    ) -> tuple[Array, Array]:
        found: dict[str, Any] = {}
        contexts, request = self._request(context, k, mask, candidates, exclude, size, pad, found)
        with_chances = check.flag(with_chances, "return_probabilities")
        best, chances = self._serve(len(self._arms.labels), request, contexts, with_chances)
        self._adopt(found)
        return (best, chances) if request.batched else (best[0], chances.reshape(-1))

    def _evaluate(self, context: Any, *, widths: bool) -> Array:
        with self._lock:
            given, count = self._rows(context, "context", {}), len(self._arms.labels)
            contexts = given.reshape(-1, self.dim)
            check.require_memory(8 * len(contexts) * count, "a result for each context and arm")
            self._playing().evaluate(contexts, widths, out := np.zeros((len(contexts), count)))
        return out[0] if given.ndim == 1 else out

    def _update_rows(self, context: Any, arm: Any, reward: Any, weight: Any) -> int:
        found: dict[str, Any] = {}
        given, arms = self._rows(context, "context", found), self._arms
        contexts = given.reshape(-1, self.dim)
        refuse_table(arm, "arm")
        is_lone = not np.iterable(arm) or isinstance(arm, str | bytes)
        if given.ndim == 1 or is_lone or (isinstance(arm, tuple) and len(contexts) == 1 and arm in arms.labels):
            positions = [arms.position(arm)] * len(contexts)
        else:
            positions = [arms.position(label, f" in row {row}") for row, label in enumerate(plain_labels(arm))]
        if len(positions) != len(contexts):
            raise ValueError(f"arm must have a label for each of {len(contexts)} contexts, not {len(positions)}")
        outcomes = self._outcomes(lambda: magnitudes(contexts), len(contexts), reward, weight)
        return self._teach(contexts.__getitem__, (np.array(positions, np.int64), *outcomes), found)

    def _new_player(self) -> ArmPlayer:
        blank, count = self._policy._new_learner(per_arm=True), len(self._arms.labels)
        return ArmPlayer(
            Stack(blank, count, room=count, centred=self._center), *self._policy._player_parts(blank, ArmScale)
        )

    def _new_server(self, player: Any) -> ArmServer:
        return ArmServer(player, self.dim, padded(self.dim))

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        settings["_labels"] = tuple(settings.pop("_arms").labels)
        return settings

    def _take_settings(self, settings: Mapping[str, Any]) -> None:
        derived = ("_labels", "_positions", "_labels_as_array", "_arm_bytes")  # version 1 held them all
        super()._take_settings({name: value for name, value in settings.items() if name not in derived})
        if "_labels" in settings:
            self._arms = Labels(settings["_labels"])

    def _description(self) -> dict[str, Any]:
        return self._policy._description()

    def _header(self) -> dict[str, Any]:
        return self._policy._header() | {"center": self._center, "arms": list(map(encode_label, self._arms.labels))}

    def _option(self, name: str) -> Any:
        return self._policy._option(name)

    def _cost(self) -> int:
        return self._policy._cost()

    def _arm_labels(self) -> tuple[Any, ...]:
        return tuple(self._arms.labels)

    def _position(self, label: Any) -> int:
        return self._arms.position(label, " of the statistics")
