"""One fit of the context for each arm."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, check, is_own, plain_vector, uninterrupted
from fastens.actions import Request, serve
from fastens.fits import ColumnNames
from fastens.policies._arm_state import ArmState
from fastens.policies._arm_table import arm_bytes
from fastens.policies._base import ONE_REQUEST, BasePolicy, Names, magnitudes
from fastens.policies._handle import ArmHandle
from fastens.policies._labels import Labels, count_arms, plain_labels, refuse_table, require_few_arms
from fastens.policies._policy import Floats, Policy, own_exploration, with_tables
from fastens.policies._state import NO_ROWS
from fastens.storage import encode_label, plain_label

_PLAYED_METHODS = ("select", "rank", "update", "sample", "probabilities")


def warn_of_overrides(policy: BasePolicy, user: str) -> None:
    """Compiled code cannot call what a subclass has written in Python."""
    classes = [cls for cls in type(policy).__mro__ if not is_own(cls)]
    if names := [name for name in _PLAYED_METHODS if any(name in vars(cls) for cls in classes)]:
        warnings.warn(
            f"{user} does not call {type(policy).__name__}.{names[0]}, as it plays compiled code: write that as an "
            "Exploration (fastens.extend), or simulate a function from a generator to your object",
            RuntimeWarning,
            stacklevel=3,
        )


class PerArm(BasePolicy):
    """Choose among labelled arms, each with its own copy of `policy` as a model of the context.

    Its methods are those of a policy, with a context in place of actions and labels in place of indices. `dim`,
    `steps`, `epsilon`, `reseed`, `statistics`, `merge`, `coding`, `save` and `state` are as for any policy.

    Parameters
    ----------
    policy
        Each arm has its options, and the choices follow its seed. Its data is not used, and it is not changed.
    arms
        A count, for the labels 0, 1, …, or a list of hashable labels.
    center
        Whether arms shrink towards the mean of all rewards, and not towards the prior mean. By default that is so
        under `regularization="auto"`, or if the policy has `scale="auto"`, and no link, `window` or `prior_mean`.

    Examples
    --------
    >>> import fastens as fe
    >>> offers = fe.PerArm(fe.EnsembleSampling(2, seed=0), ["email", "banner"])
    >>> offers.update([1, 0], offers.select([1, 0]), 1.0)
    >>> offers.steps
    1
    """

    _kind = "per-arm"
    _policy: Policy
    _center: bool
    _arms: Labels

    def __init__(self, policy: Policy, arms: int | Iterable[Hashable], *, center: bool | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"policy must be a policy such as EnsembleSampling(dim), not {type(policy).__name__}")
        count, design = count_arms(arms), policy._twin()
        design._settle_regularization()
        options = design._options
        is_auto = isinstance(options["regularization"], str)
        is_plain = options["link"] == "identity" and options["window"] is None
        if center is None:
            center = is_auto or (is_plain and isinstance(options["scale"], str) and options["prior_mean"] is None)
        if check.flag(center, "center") and not (is_plain or is_auto):
            raise ValueError('under a link or a window, center=True needs regularization="auto"')
        size = arm_bytes(design._layout.stand_in(design)._new_posterior(is_arm=True, is_centred=bool(center))[1])
        design._layout.require_memory(count * size, f"a model for each of {count} arms")
        require_few_arms(count)
        labels = Labels(arms)
        design._layout.require_memory(len(labels.labels) * size, f"a model for each of {len(labels.labels)} arms")
        key, names = policy._key if policy._is_seeded else check.seed_key(None), ColumnNames(policy._names.columns)
        own = {"_policy": design, "_center": bool(center), "_arms": labels}
        self._set_up(policy.dim, options, key, policy._is_seeded, _names=names, _coding=policy._coding, **own)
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
    def exploration(self) -> Any:
        """Your own `Exploration` as it is now, whose fields have a leading axis of arms."""
        with self._lock:
            return own_exploration(self, self._started().posteriors())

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
        with self._lock:
            found: Names = {}
            if mask is candidates is exclude is size is None and return_probabilities is False:
                labels, row = self._arms.labels, plain_vector(context, self.dim)
                if row is not None:  # whose values the state checks
                    contexts = np.ascontiguousarray(row)[None]
                    return labels[serve(len(labels), None, self._state or self._started(), (contexts, NO_ROWS))]
            contexts, request = self._request(context, 1, mask, candidates, exclude, size, None, found)
            best, chances, _ = self._serve(
                len(self._arms.labels), request, contexts, found, return_probabilities, False
            )
            chosen = self._arms.take(best[:, 0], None) if request.batched else self._arms.labels[best.item()]
        return (chosen, chances[:, 0] if request.batched else chances.item()) if return_probabilities else chosen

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
        return_scores: bool = False,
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
            The only labels that may be chosen, and labels that may not: one list, or one for each request.
        size, pad, return_probabilities, return_scores
            As for a policy's `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(1), ["a", "b", "c"]).rank([1], 2, candidates=["c"], pad="").tolist()
        ['c', '']
        """
        with self._lock:
            found: Names = {}
            contexts, request = self._request(context, k, mask, candidates, exclude, size, pad, found)
            best, *tables = self._serve(
                len(self._arms.labels), request, contexts, found, return_probabilities, return_scores
            )
            return with_tables(self._arms.take(best if request.batched else best[0], pad), request, tables)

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

        Parameters
        ----------
        context
            One row, or several.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.PerArm(fe.Greedy(2, prior_mean=[1, 1]), 2).predict([1, 2]).tolist()
        [3.0, 3.0]
        """
        return self._evaluate(context, widths=False)

    def width(self, context: ArrayLike) -> Floats:
        """Each arm's `width` of the context; a row of them for each context of a batch.

        Parameters
        ----------
        context
            One row, or several.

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
        with self._lock:
            position = self._arms.find(arm)
            if position < 0 or not self._update_one(context, position, reward, weight):
                self._learn_contexts("learn_rows", context, arm, {"reward": reward}, weight)

    def correct(
        self, context: ArrayLike, arm: Any, old: ArrayLike, new: ArrayLike, *, weight: ArrayLike | None = None
    ) -> None:
        """Replace rewards that were learnt, as when a late click follows a provisional 0.

        Parameters
        ----------
        context, arm, weight
            As they were given to `update`.
        old, new
            As for a policy's `correct`.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1, regularization=1), ["a", "b"])
        >>> policy.update([1], "b", 0)
        >>> policy.correct([1], "b", 0, 1)
        >>> policy.predict([1]).tolist()
        [0.0, 0.5]
        """
        with self._lock:
            self._learn_contexts("correct_rows", context, arm, {"old": old, "new": new}, weight)

    def add_arm(self, label: Hashable) -> None:
        """Add an arm that has seen no data, in constant time on average.

        Parameters
        ----------
        label
            Any hashable value that is not yet a label.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1), ["a"])
        >>> policy.add_arm("b")
        >>> policy.arms
        ['a', 'b']
        """
        with self._lock:
            arms, label, state = self._arms, plain_label(label), self._started()
            arms.require_new(label)
            require_few_arms((count := len(arms.labels)) + 1)
            state.make_room_for_arm()
            self._journal = None
            state.append_arm(-1)  # compiles, so that the change cannot fail half way
            uninterrupted(lambda: state.append_arm(count), lambda: arms.put(count, label))

    def remove_arm(self, label: Hashable) -> None:
        """Remove an arm and its fit. The arms after it move up one place.

        Parameters
        ----------
        label
            One of `arms`.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerArm(fe.Greedy(1), ["a", "b"])
        >>> policy.remove_arm("a")
        >>> policy.arms
        ['b']
        """
        with self._lock:
            labels, position, state = self._arms.labels, self._arms.position(label), self._started()
            rest, self._journal = Labels(labels[:position] + labels[position + 1 :]), None
            state.remove_arm(-1, 0)  # compiles, so that the change cannot fail half way
            uninterrupted(lambda: state.remove_arm(len(labels), position), lambda: vars(self).update(_arms=rest))

    def _request(
        self, context: Any, k: int, mask: Any, candidates: Any, exclude: Any, size: Any, pad: Any, found: Names
    ) -> tuple[Array, Request]:
        arms, contexts = self._arms, self._rows(context, "context", found)
        if mask is candidates is exclude is size is pad is None and contexts.ndim == 1 and type(k) is int and k == 1:
            return contexts[None], ONE_REQUEST
        batch = None if size is None else check.integer(size, "size", low=0)
        batch = check.batch_size(len(contexts), "context", batch) if contexts.ndim == 2 else batch
        if mask is not None and check.column_names(mask) and all(isinstance(label, str) for label in arms.labels):
            mask = check.align(mask, "mask", tuple(arms.labels))[0]
        lists = arms.locate(candidates, "candidates"), arms.locate(exclude, "exclude")
        request = Request(k, mask, *lists, None if pad is None else -1, batch, arms.labels.__getitem__)
        return contexts.reshape(-1, self.dim)[:], request

    def _evaluate(self, context: Any, *, widths: bool) -> Array:
        with self._lock:
            given, count, state = self._rows(context, "context", {}), len(self._arms.labels), self._started()
            contexts = given.reshape(-1, self.dim)
            check.require_memory(8 * len(contexts) * count, "a result for each context and arm")
            if self._options["forgetting"] < 1:  # on a copy, as looking must not change what the policy does next
                state = state.caught_up()
            state.evaluate(contexts[:], widths, out := np.zeros((len(contexts), count)))
        return out[0] if given.ndim == 1 else out

    def _learn_contexts(self, method: str, context: Any, arm: Any, rewards: Mapping[str, Any], weight: Any) -> None:
        found: Names = {}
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
        outcomes = self._outcomes(rewards, weight, lambda: magnitudes(contexts), len(contexts))
        self._learn_batch(method, contexts.__getitem__, (np.array(positions, np.int64), *outcomes), found)

    def _new_dense_state(self) -> ArmState:
        _, blank, parts = self._policy._new_parts(is_arm=True, is_centred=self._center)
        return ArmState(blank, len(self._arms.labels), *parts)

    def _new_handle(self, state: Any) -> ArmHandle:
        return ArmHandle(state, self.dim)

    def _twin(self, state: Any = None) -> Self:
        twin, design = super()._twin(state), self._policy._twin()
        vars(twin).update(_policy=design, _options=design._options, _arms=self._arms.copy())
        return twin

    def _design(self) -> dict[str, Any]:
        if type(self) is not PerArm:
            raise TypeError(f"a file cannot hold {type(self).__name__}, which would load as a plain PerArm; pickle it")
        return self._policy._design() | {"center": self._center, "arms": list(map(encode_label, self._arms.labels))}

    def _pickled_design(self) -> dict[str, Any]:
        return {"policy": self._policy, "center": self._center, "arms": tuple(self._arms.labels)}

    def _set_up_pickled(self, header: Mapping[str, Any]) -> None:
        design = header["policy"]._twin()
        design._options |= header.get("options", {})
        own = {"_policy": design, "_center": header["center"], "_arms": Labels(header["arms"])}
        self._set_up(design.dim, design._options, header["key"], header["seeded"], **own)

    def _fixed_arguments(self) -> dict[str, Any]:
        return super()._fixed_arguments() | {"center": self._center}

    def _title(self) -> str:
        return f"PerArm({self._policy._title()})"

    def _cost(self) -> int:
        return self._policy._cost()

    def _arm_labels(self) -> tuple[Any, ...]:
        return tuple(self._arms.labels)

    def _positions(self, labels: Sequence[Hashable] | None) -> list[int]:
        return [self._arms.position(label, " of the statistics") for label in labels or ()]
