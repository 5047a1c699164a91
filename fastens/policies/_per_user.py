"""One θ for each user, around a common one."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, check, uninterrupted
from fastens.actions import ActionSet, Request
from fastens.policies._handle import Handle
from fastens.policies._labels import plain_labels, refuse_table
from fastens.policies._optimist import OptimistState
from fastens.policies._options import DEFAULTS, POLICIES
from fastens.policies._policy import Floats, Policy, Rows
from fastens.policies._user_state import EACH, NEW_USER, ScoringUserState, UserState
from fastens.storage import encode_label, plain_label

_WRAPPED = ("ensemble", "thompson", "linucb", "greedy")
_PLAIN_LABELS = int, str


class PerUser(Policy):
    """A θ for each user, drawn around a common θ that all of them teach. The data say how far users differ.

    Its methods are those of `policy`, and take `user`: a hashable label, or a list or array with one for each request
    or row. A tuple is one label. A new user starts from the common fit, and takes no memory until an `update`; then
    about 4d² + 20d bytes. `theta`, `intercept`, `covariance` and `regularization` are those of the common fit.

    The fit is exactly the joint ridge regression of all users, at the priors in use. A step costs O(d² min(n, d)) for
    a user with n rows.

    Parameters
    ----------
    policy
        An `EnsembleSampling`, `ThompsonSampling`, `LinUCB` or `Greedy`, with no `link`, `forgetting` or `window`. It
        gives the options and the seed, and is not changed. Under the default `regularization`, users differ in their
        mean reward too. Under the default `scale`, a user's own part is explored more as their rows add up.

    Examples
    --------
    >>> import fastens as fe
    >>> policy, items = fe.PerUser(fe.Greedy(2, seed=0)), [[1, 0], [0, 1]]
    >>> policy.update(items * 2, [1, 0, 0, 1], user=["ann", "ann", "bo", "bo"])
    >>> policy.select(items, user=["ann", "bo"]).tolist()
    [0, 1]
    """

    _kind = "per-user"
    _policy: Policy
    _user_labels: list[Any]
    _user_places: dict[Hashable, int]

    def __init__(self, policy: Policy) -> None:
        if type(policy) not in [POLICIES[name] for name in _WRAPPED]:
            wanted = "an EnsembleSampling, ThompsonSampling, LinUCB or Greedy"
            raise TypeError(f"PerUser cannot hold {type(policy).__name__}: policy must be {wanted}")
        policy._layout.require_dense("PerUser")
        for option in ("link", "forgetting", "window"):
            if policy._options[option] != DEFAULTS[option]:
                raise ValueError(f"PerUser cannot hold a policy with {option}={policy._options[option]!r}")
        if policy.steps:
            raise ValueError("PerUser needs a policy that has seen no rows; to start from its theta, use prior_mean")
        key = policy._key if policy._is_seeded else check.seed_key(None)
        self._set_up_pickled({"policy": policy, "users": [], "key": key, "seeded": policy._is_seeded})
        vars(self).update(_names=policy._names, _coding=policy._coding)

    @property
    def users(self) -> list[Any]:
        """The labels of those who have had an `update`."""
        with self._lock:
            return list(self._user_labels)

    @property
    def options(self) -> dict[str, Any]:
        """Those of the policy that it holds."""
        return self._policy.options

    @property
    def intercept(self) -> float:
        """That of the common fit."""
        with self._lock:
            return super().intercept + self._state.posterior.fit.origin

    @property
    def user_regularization(self) -> Floats:
        """The diagonal of the precision of a user's θ about the common one, as it has been learnt so far."""
        with self._lock:
            return self._started().posterior.fit.prior_precisions()

    def __repr__(self) -> str:
        return f"PerUser({self._policy!r}, {len(self._user_labels)} users)"

    def select(self, actions: Rows, *, user: Any, size: int | None = None, **request: Any) -> Any:  # type: ignore[override]
        """As a policy's `select`, on a finite set, for `user`."""
        with self._lock:
            if (batch := self._address(user, size)) is None and not request:  # passing keywords on is slow
                return Policy.select(self, actions)
            return Policy.select(self, actions, size=batch, **request)

    def rank(self, actions: Rows, k: int, *, user: Any, size: int | None = None, **request: Any) -> Any:  # type: ignore[override]
        """As a policy's `rank`, for `user`."""
        with self._lock:
            return Policy.rank(self, actions, k, size=self._address(user, size), **request)

    def probabilities(  # type: ignore[override]
        self,
        actions: Rows,
        *,
        user: Any,
        context: ArrayLike | None = None,
        mask: Any = None,
        candidates: Any = None,
        exclude: Any = None,
    ) -> Floats:
        """As a policy's `probabilities`, for `user`."""
        with self._lock:
            rows, contexts, batch = self._finite(actions, context, self._address(user, None), {}, "probabilities")
            return self._poll(rows, Request(1, mask, candidates, exclude, None, batch), contexts)

    def predict(self, X: ArrayLike, *, user: Any, context: ArrayLike | None = None) -> Any:  # type: ignore[override]
        """As a policy's `predict`, for `user`."""
        return self._evaluate_users(X, user, context, widths=False)

    def width(self, X: ArrayLike, *, user: Any, context: ArrayLike | None = None) -> Any:  # type: ignore[override]
        """As a policy's `width`, for `user`. It counts the doubt about both the common part and the user's own."""
        return self._evaluate_users(X, user, context, widths=True)

    def update(  # type: ignore[override]
        self,
        x: ArrayLike,
        reward: ArrayLike,
        *,
        user: Any,
        weight: ArrayLike | None = None,
        context: ArrayLike | None = None,
    ) -> None:
        """As a policy's `update`, for `user`. Bad input in any row changes nothing, and adds no user."""
        with self._lock:
            place = self._user_places.get(user, NEW_USER) if type(user) in _PLAIN_LABELS else NEW_USER
            if place != NEW_USER and context is None and self._update_one(x, place, reward, weight):
                return
            labels = _listed(user)
            try:
                if labels is None and context is None and self._update_one(x, self._enrol(user), reward, weight):
                    return
                owners = functools.partial(self._owners, user, labels)
                self._learn_pairs("learn_rows", x, context, {"reward": reward}, weight, owners)
                self._drop_unlearnt()  # an empty batch
            except BaseException:
                uninterrupted(self._drop_unlearnt)
                raise

    def remove_user(self, label: Hashable) -> None:
        """Make a user new again, and free their memory for the next. What they taught the common fit stays.

        Parameters
        ----------
        label
            One of `users`. The last of those takes its place.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.PerUser(fe.Greedy(1))
        >>> policy.update([[1], [2]], [0, 1], user=["ann", "bo"])
        >>> policy.remove_user("ann")
        >>> policy.users
        ['bo']
        """
        with self._lock:
            if (place := self._find(label)) == NEW_USER:
                raise ValueError(f"user {label!r} is not among the users")
            state, labels, places = self._started(), self._user_labels, self._user_places
            count, last = len(labels), labels[-1]

            def relabel() -> None:
                places[last] = place
                places.pop(plain_label(label), None)
                labels[place : place + 1] = [last]
                del labels[count - 1 :]

            state.remove_user(-1, 0)  # compiles, so that the change cannot fail half way
            uninterrupted(lambda: state.remove_user(count, place), relabel)

    # What it lacks.

    @property
    def state(self) -> NoReturn:
        raise AttributeError("PerUser has no state for compiled callers")

    def sample(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("PerUser cannot sample; rank(…, return_scores=True) shows a draw's scores")

    def correct(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("PerUser cannot correct a reward; update once it is known")

    def statistics(self) -> NoReturn:
        raise TypeError("PerUser has no statistics, and cannot merge")

    def merge(self, statistics: Any) -> NoReturn:
        raise TypeError("PerUser cannot merge")

    def _select_vectors(self, actions: ActionSet, *rest: Any) -> NoReturn:
        raise TypeError(f"PerUser needs a finite action set, not {type(actions).__name__}")

    # Labels and their positions.

    def _find(self, label: Any) -> int:
        try:
            place = self._user_places.get(label := plain_label(label), NEW_USER)
        except TypeError:
            raise TypeError(f"user must be a hashable label or a list of them, not {label!r:.40}") from None
        if place == NEW_USER and check.is_nan(label):
            raise ValueError(f"user must be a label, not the missing value {label!r}")
        return place

    def _address(self, user: Any, batch: Any) -> Any:
        """Tell the state whose the next requests or rows are. Returns their number, if they make a batch."""
        state = self._state or self._started()
        if type(user) in _PLAIN_LABELS:
            state.request_user[0] = self._user_places.get(user, NEW_USER)
            return batch
        if (labels := _listed(user)) is None:
            state.request_user[0] = self._find(user)
            return batch
        state.request_user[0], state.request_users = EACH, np.fromiter(map(self._find, labels), np.int64, len(labels))
        return check.batch_size(len(labels), "user", batch if batch is None else check.integer(batch, "size", low=0))

    def _enrol(self, label: Any) -> int:
        """Its position. The state counts a new user only as it learns their row."""
        if (place := self._find(label)) == NEW_USER:
            state, place, label = self._started(), len(self._user_labels), plain_label(label)
            if label is None:  # which would pool all who have no id; in a request it is a newcomer
                raise ValueError("user must be a label, not the missing value None")
            if place == len(state.sums):
                check.require_memory(2.5 * state.sums.nbytes, f"room for more than {place} users")
                state.move_to(place + place // 2 + 1)
            self._user_labels.append(label)
            self._user_places[label] = place
        return place

    def _owners(self, user: Any, labels: list[Any] | None, count: int) -> Array:
        if labels is None:
            return np.full(count, self._enrol(user), np.int64)
        return np.fromiter(map(self._enrol, labels), np.int64, check.batch_size(len(labels), "user", count))

    def _drop_unlearnt(self) -> None:
        population = 0 if self._state is None else self._state.population
        for label in self._user_labels[population:]:
            self._user_places.pop(label, None)
        del self._user_labels[population:]

    def _evaluate_users(self, X: Any, user: Any, context: Any, *, widths: bool) -> Any:
        with self._lock:
            rows, contexts, count = self._pairs(X, "X", context, {})
            count = self._address(user, count)
            self._state.evaluate_pairs(rows, contexts, widths, out := np.zeros(1 if count is None else count))
        return float(out[0]) if count is None else out

    # Building, copying and saving.

    def _new_dense_state(self) -> UserState:
        kind, common, parts = self._policy._new_parts(is_rebuilt=True)
        return (ScoringUserState if kind is OptimistState else UserState)(common, len(self._user_labels), *parts)

    def _new_handle(self, state: Any) -> Any:
        return Handle(state, self.dim)

    def _packer(self) -> None:
        return None

    def _cost(self) -> int:
        return self._policy._cost() + self.dim**2

    def _rows_at_once(self) -> int:
        """A longer batch is learnt by a copy of every user, whose cost it must repay."""
        return max(super()._rows_at_once(), self._state.population)

    def _twin(self, state: Any = None) -> NoReturn:
        raise TypeError("a PerUser needs each request's user, so simulate, PerArm and diagnostics cannot take one")

    def _design(self) -> dict[str, Any]:
        if type(self) is not PerUser:
            raise TypeError(f"a file cannot hold {type(self).__name__}, which would load as a plain PerUser; pickle it")
        return self._policy._design() | {"users": list(map(encode_label, self._user_labels))}

    def _pickled_design(self) -> dict[str, Any]:
        return {"policy": self._policy, "users": tuple(self._user_labels)}

    def _set_up_pickled(self, header: Mapping[str, Any]) -> None:
        design = header["policy"]._twin()
        self._set_up(design.dim, design._options, header["key"], header["seeded"], _policy=design)
        self._name_users(header["users"])

    def _name_users(self, labels: Iterable[Hashable]) -> None:
        self._user_labels = list(labels)
        self._user_places = {label: place for place, label in enumerate(self._user_labels)}

    def _restore(self, arrays: Mapping[str, Array], *, is_upgraded: bool) -> None:
        super()._restore(arrays, is_upgraded=is_upgraded)
        if not self._state.population == len(self._user_labels) == len(self._user_places):
            raise ValueError("its users' labels are repeated, or do not match their sums")


def _listed(user: Any) -> list[Any] | None:
    """A label for each request or row, or None if it is one label."""
    if isinstance(user, str | bytes | tuple | Set | Mapping) or not np.iterable(user):
        return None
    refuse_table(user, "user")
    return user.tolist() if type(user) is np.ndarray and user.dtype.kind in "iuU" else list(plain_labels(user))
