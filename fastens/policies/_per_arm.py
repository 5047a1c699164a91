"""One model of the context for each arm."""

import functools
import numbers
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from fastens._runtime import ANY_VECTOR, INTEGER, REAL, Array, check, entry, memory, plain_vector, rows, stack
from fastens.actions import Leaders
from fastens.policies._arms import Arms
from fastens.policies._learner import MONTE_CARLO_DRAWS, NUMBERS, Learner
from fastens.policies._policy import Policy, build_policy

_NO_MASKS = np.zeros((1, 0), np.bool_)


class PerArm(Learner):
    """Choose among labelled arms, each with its own copy of `policy` as a model of the context.

    `arms` is a count, for the labels 0, 1, …, or a list of hashable labels. `policy` lends its options and
    seed, and is not changed. With `center`, arms shrink towards the mean of all rewards and not towards 0;
    by default that is so when the policy has `scale="auto"`.
    """

    _kind = "per-arm"

    def __init__(self, policy: Policy, arms: int | Iterable[Hashable], *, center: bool | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"policy must be a policy such as EnsembleSampling(dim), not {type(policy).__name__}")
        if isinstance(arms, str | bytes) or not (np.iterable(arms) or isinstance(arms, numbers.Integral)):
            raise TypeError(f"arms must be a count or a list of labels, not {arms!r}")
        _refuse_table(arms, "arms")
        if isinstance(arms, set | frozenset):
            arms = sorted(arms)  # a set's own order changes from process to process
        self._policy = policy._twin()
        self._center = isinstance(policy._options["scale"], str) if center is None else check.flag(center, "center")
        labels = [_plain(label) for label in arms] if isinstance(arms, Iterable) else range(check.integer(arms, "arms"))
        self._arm_bytes = memory(policy._new_model(per_arm=True)).nbytes
        check.require_memory(len(labels) * self._arm_bytes, f"a model for each of {len(labels)} arms")
        self._set_labels(tuple(labels))
        super().__init__(policy.dim, policy._key)
        self._names = policy._names

    @property
    def arms(self) -> list[Any]:
        """The labels, in the order of masks, probabilities and predictions."""
        return list(self._labels)

    @property
    def steps(self) -> int:
        """The number of rows seen, over all arms."""
        return 0 if self._agent is None else self._agent.steps

    def __repr__(self) -> str:
        return f"PerArm({self._policy!r}, {len(self._labels)} arms)"

    def select(self, context: Any, *, mask: Any = None) -> Any:
        """The label of the chosen arm, or an array of labels for a batch of contexts.

        `mask` is True where an arm is allowed; a batch may have one mask for each context.
        """
        self._lock.acquire()  # half the cost of `with`, which matters in this call
        try:
            if mask is None and (row := plain_vector(context, self.dim)) is not None:
                if self._quick_select is None:
                    self._quick_select = entry(self.state, Arms.try_select, ANY_VECTOR)
                position = self._quick_select(row)
                if position >= 0:
                    return self._labels[position]
            best = self._rank(context, 1, mask)
            return self._labels[best[0]] if best.ndim == 1 else self._label_array()[best[:, 0]]
        finally:
            self._lock.release()

    def rank(self, context: Any, k: int, *, mask: Any = None) -> Array:
        """The labels of the k best arms under one draw, best first; a row of them for each context of a batch."""
        with self._lock:
            best = self._rank(context, check.integer(k, "k", high=len(self._labels)), mask)
            return self._label_array()[best]

    def probabilities(self, context: Any, *, mask: Any = None) -> Array:
        """The chance that `select` gives each arm: exact where the policy's own `probabilities` is."""
        with self._lock:
            given = self._rows(context, "context")[0]
            contexts, out = self._blank_table(given, len(self._labels), np.float64)
            masks = self._masks(mask, given, 1)
            out /= self.state.count_votes(contexts, masks, MONTE_CARLO_DRAWS, out)
        if epsilon := self._policy._epsilon:
            out += epsilon * ((masks / masks.sum(axis=1, keepdims=True) if masks.size else 1 / out.shape[1]) - out)
        return out[0] if given.ndim == 1 else out

    def predict(self, context: Any) -> Array:
        """Each arm's expected reward; a row of them for each context of a batch."""
        with self._lock:
            given = self._rows(context, "context")[0]
            contexts, out = self._blank_table(given, len(self._labels), np.float64)
            self.state.predict(contexts, out)
        return out[0] if given.ndim == 1 else out

    def update(self, context: Any, arm: Any, reward: Any, *, weight: Any = None) -> None:
        """Learn from one context or a batch, with the label of each one's arm. Bad input changes nothing."""
        self._lock.acquire()
        try:
            status = -1
            if weight is None and type(reward) in NUMBERS and (row := plain_vector(context, self.dim)) is not None:
                if self._quick_update is None:
                    self._quick_update = entry(self.state, Arms.try_update, ANY_VECTOR, INTEGER, REAL)
                try:
                    status = self._quick_update(row, self._position(arm), reward)
                except OverflowError:
                    status = -1
            if status < 0:
                status = self._update_rows(context, arm, reward, weight)
            if status:
                self._note_unsafe()
        finally:
            self._lock.release()

    def add_arm(self, label: Hashable) -> None:
        """Add an arm that has seen no data."""
        with self._lock:
            agent, count = self.state, len(self._labels)
            models, room = agent.models, agent.room
            if len(memory(room)) == count:
                check.require_memory((count + count // 4 + 1) * self._arm_bytes, f"{count + 1} arms")
                room = stack(rows(models, 0), count + count // 4 + 1)
                memory(room)[:count] = memory(models)
            blank = self._policy._new_model(per_arm=True)
            self._set_labels((*self._labels, _plain(label)))
            memory(room)[count] = memory(blank)
            agent.resize(room, count + 1)
            agent.start_arm(count)

    def remove_arm(self, label: Hashable) -> None:
        """Remove an arm and its model. The arms after it move up one place."""
        with self._lock:
            agent, position = self.state, self._position(label)
            self._set_labels(self._labels[:position] + self._labels[position + 1 :])
            words = memory(agent.models)
            for row in range(position, len(words) - 1):  # row by row, as an overlapping move would copy them all
                words[row] = words[row + 1]
            agent.resize(agent.room, len(words) - 1)

    def _set_labels(self, labels: tuple[Any, ...]) -> None:
        if not labels:
            raise ValueError("arms must hold at least one arm")
        try:
            positions = {label: position for position, label in enumerate(labels)}
        except TypeError as error:
            raise TypeError(f"arms must have hashable labels: {error}") from None
        for position, label in enumerate(labels):
            if positions[label] != position or check.is_nan(label):
                raise ValueError(f"arms must have distinct labels, but {label!r} is repeated or not a value")
        self._labels, self._positions = labels, positions
        self._labels_as_array: Array | None = None

    def _label_array(self) -> Array:
        if self._labels_as_array is None:
            labels, kinds = self._labels, {type(label) for label in self._labels}
            # NumPy would round integers beyond int64 to floats.
            uniform = kinds in ({float}, {bool}) or (kinds == {int} and max(map(abs, labels)) < 2**63)
            self._labels_as_array = np.array(labels) if uniform else np.fromiter(labels, object, len(labels))
        return self._labels_as_array

    def _position(self, label: Any, row: int | None = None) -> int:
        try:
            return self._positions[label]
        except (KeyError, TypeError):
            raise ValueError(f"arm {label!r}{'' if row is None else f' in row {row}'} is not among the arms") from None

    def _blank_table(self, given: Array, columns: int, dtype: Any) -> tuple[Array, Array]:
        contexts = given.reshape(-1, self.dim)
        check.require_memory(8 * len(contexts) * columns, "a result for each context and arm")
        return contexts, np.zeros((len(contexts), columns), dtype)

    def _masks(self, mask: Any, contexts: Array, k: int) -> Array:
        if mask is None:
            return _NO_MASKS
        if check.column_names(mask) and all(isinstance(label, str) for label in self._labels):
            mask = check.align(mask, "mask", self._labels)[0]
        batch = len(contexts) if contexts.ndim == 2 else None
        return np.atleast_2d(check.mask_of(mask, len(self._labels), at_least=k, rows=batch))

    def _rank(self, context: Any, k: int, mask: Any) -> Array:
        given, names = self._rows(context, "context")
        contexts, out = self._blank_table(given, k, np.int64)
        self.state.rank_rows(contexts, self._masks(mask, given, k), _leaders(k).copy(), out)
        self._names = names
        return out[0] if given.ndim == 1 else out

    def _update_rows(self, context: Any, arm: Any, reward: Any, weight: Any) -> int:
        given, names = self._rows(context, "context")
        contexts = given.reshape(-1, self.dim)
        _refuse_table(arm, "arm")
        lone = not np.iterable(arm) or isinstance(arm, str | bytes)
        if given.ndim == 1 or lone or (isinstance(arm, tuple) and len(contexts) == 1 and arm in self._labels):
            positions = [self._position(arm)] * len(contexts)
        else:
            positions = [self._position(label, row) for row, label in enumerate(arm)]
        if len(positions) != len(contexts):
            raise ValueError(f"arm must have a label for each of {len(contexts)} contexts, not {len(positions)}")
        columns = contexts, np.array(positions, np.int64), *self._outcomes(contexts, reward, weight)
        agent, step, unsafe = self.state, self._policy._rows_at_once(), False
        # As in `Policy`, a long batch goes to a copy, in parts.
        taught = agent if len(contexts) <= step else agent.copy()
        for start in range(0, len(contexts), step):
            unsafe |= taught.teach(*(column[start : start + step] for column in columns))
        if taught is not agent:
            memory(agent.models)[:] = memory(taught.models)
            agent.steps, agent.origin, agent.total, agent.mass = taught.steps, taught.origin, taught.total, taught.mass
        self._names = names
        return unsafe

    def _new_agent(self) -> Arms:
        policy = self._policy
        model, scale = policy._new_model(per_arm=True), policy._new_scale()
        return Arms(model, len(self._labels), scale, policy._epsilon, self._center)

    def _header(self) -> dict[str, Any]:
        return self._policy._header() | {
            "center": self._center,
            "arms": [_encode(label) for label in self._labels],
        }


_leaders = functools.lru_cache(maxsize=8)(Leaders)


def per_arm_from_header(header: Mapping[str, Any]) -> PerArm:
    policy = build_policy(header["policy"], header["dim"], header["options"])
    return PerArm(policy, [_decode(label) for label in header["arms"]], center=header["center"])


def _refuse_table(labels: Any, name: str) -> None:
    """Iterating over a DataFrame gives its column names, which would pass for labels."""
    if getattr(labels, "ndim", 1) > 1:
        raise ValueError(f"{name} must be one column of labels, not a table of shape {labels.shape}")


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def _encode(label: Any) -> Any:
    if type(label) is tuple:
        return [_encode(_plain(part)) for part in label]
    if label is None or type(label) in (str, int, float, bool):
        return label
    raise TypeError(
        f"save takes labels that are text, numbers, None or tuples of these, not {label!r}; pickle takes any"
    )


def _decode(label: Any) -> Any:
    return tuple(map(_decode, label)) if isinstance(label, list) else label
