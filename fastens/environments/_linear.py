"""The stochastic linear bandit, alone or as a stack of instances."""

import functools
import math
import reprlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import LIMIT, Array, check, shared
from fastens.actions import (
    ActionSet,
    ChangingActions,
    FiniteActions,
    extremes_of,
    magnitude_of,
    names_of,
    one_set_per_run,
    supply_of,
)
from fastens.environments._base import Environment, World, blank_search
from fastens.environments._linear_worlds import LAWS, NEVER, Linear, Supplied
from fastens.fits import LINKS, Link
from fastens.kernels.simd import padded

NOISE_LAWS = ("gaussian", "bounded", "bernoulli")
Noise = float | Literal["gaussian", "bounded", "bernoulli"]

_SMALL_SET = 2**13  # entries
_SCORES_AT_ONCE = 2**18
_SURELY_IN_RANGE = 1e80  # a sum of squares
_NO_CHANGES = np.zeros(0, np.int64)


class LinearBandit(Environment):
    """Pays a reward whose mean is ⟨x, θ*⟩, or a function of it. Regret is in mean reward.

    Parameters
    ----------
    actions : (K, d) array, action set or ChangingActions
    theta : (d,) array
        θ*. With `changes`, it has a row for the start and one for each change.
    noise : float, "gaussian", "bounded" or "bernoulli"
        A Gaussian sd, or a law: "bounded" is uniform on ±`noise_scale`, and "bernoulli" pays 0 or 1, so every
        mean must lie in [0, 1].
    noise_scale : float
        Multiplies Gaussian or bounded noise.
    link : "identity", "logistic" or "log"
        "logistic" pays 1 with chance 1 / (1 + exp(−⟨x, θ*⟩)), and "log" a Poisson count with mean exp⟨x, θ*⟩.
    changes : increasing integers, optional
        The rounds, counted from 1, at which θ* moves to the next row of `theta`.

    Examples
    --------
    >>> import numpy as np, fastens as fe
    >>> fe.LinearBandit(np.eye(2), [[1, 0], [0, 1]], changes=[500], link="logistic")
    LinearBandit(FiniteActions(2 actions, dim=2), link=logistic, changes=[500])
    """

    _link = "identity"
    _changes = _NO_CHANGES
    _rows: Any = None  # an array that is yet to become `actions`

    def __init__(
        self,
        actions: ArrayLike | ActionSet | ChangingActions,
        theta: ArrayLike,
        *,
        noise: Noise = 1.0,
        noise_scale: float = 1.0,
        link: Link = "identity",
        changes: ArrayLike | None = None,
    ) -> None:
        if _is_small_and_sound(actions):
            self._rows = np.array(actions)
            self.dim, names = self._rows.shape[1], None
        else:
            self.actions = _action_set(actions)
            self.dim, names = self.actions.dim, names_of(self.actions)
        self._set_rules(noise, noise_scale, link, changes)
        self._set_theta(theta, "theta", names, ())

    @staticmethod
    def stack(
        actions: ArrayLike | ActionSet | ChangingActions,
        thetas: ArrayLike,
        *,
        noise: Noise = 1.0,
        noise_scale: float = 1.0,
        link: Link = "identity",
        changes: ArrayLike | None = None,
    ) -> "BanditStack":
        """R instances, of which run i plays the i-th, exactly as in a simulation of that instance alone.

        `len` of the result is R, and `[i]` gives instance i.

        Parameters
        ----------
        actions : (R, K, d) array, or actions that all instances share
        thetas : (R, d) array
            With `changes`, (R, len(changes) + 1, d).
        noise, noise_scale, link, changes
            As for `LinearBandit`; all instances share them.

        Examples
        --------
        >>> import numpy as np, fastens as fe
        >>> stack = fe.LinearBandit.stack(np.ones((4, 3, 2)), np.arange(8).reshape(4, 2))
        >>> len(stack), stack[1].theta
        (4, array([2., 3.]))
        """
        stack, count = object.__new__(BanditStack), None
        sets = None if isinstance(actions, ActionSet | ChangingActions) else check.numeric(actions, "actions")
        if sets is not None and sets.ndim > 2:
            check.require_memory(8 * sets.size, "actions")
            stack._rows = check.floats(sets, "actions", (None, None, None)).copy()
            if sets.size == 0:
                raise ValueError(f"actions must not be empty, but has shape {sets.shape}")
            stack.actions, count = one_set_per_run(stack._rows), len(sets)
        else:
            stack.actions = _action_set(actions)
        stack.dim = stack.actions.dim
        stack._set_rules(noise, noise_scale, link, changes)
        stack._set_theta(thetas, "thetas", names_of(stack.actions), (count,))
        return stack

    @functools.cached_property
    def actions(self) -> Any:
        """The action set. A small array becomes one only when asked, which fresh instances seldom are."""
        return FiniteActions(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        """The same whether or not `actions` has been asked for, so that a sweep sees no edit in that."""
        state = dict(vars(self))
        if self._rows is not None and isinstance(actions := state.get("actions"), FiniteActions):
            is_unchanged = np.array_equal(actions.features, self._rows) and actions.active.all()
            del state["actions" if is_unchanged else "_rows"]
        return state

    @property
    def theta(self) -> Array:
        """θ*, in the shape in which it was given."""
        return self._theta.copy()

    def __repr__(self) -> str:
        return f"LinearBandit({self.actions!r}, {self._describe_rules()})"

    def build_world(self) -> World:
        return self._world(-1)

    def _describe_rules(self) -> str:
        law = f"noise={self._law} of scale {self._noise:g}" if self._link == "identity" else f"link={self._link}"
        return f"{law}, changes={reprlib.repr(self._changes.tolist())}" if self._changes.size else law

    def _set_rules(self, noise: Any, noise_scale: Any, link: Any, changes: Any) -> None:
        self._law, self._noise = "gaussian", check.number(noise_scale, "noise_scale")
        if isinstance(noise, str):
            self._law = check.choice(noise, "noise", NOISE_LAWS)
        else:
            self._noise *= check.number(noise, "noise")
        self._link = check.choice(link, "link", LINKS)
        if link != "identity":
            law = "bernoulli" if link == "logistic" else "poisson"
            if noise not in (1.0, law) or noise_scale != 1.0:
                raise ValueError(f'link="{link}" pays {law.title()} rewards, so it takes no noise or noise_scale')
            self._law = law
        if changes is not None:
            rounds = check.floats(changes, "changes", (None,), limit=2**53)
            if (rounds % 1 != 0).any() or (np.diff(rounds, prepend=0) <= 0).any():
                raise ValueError("changes must list whole rounds in increasing order, counted from 1")
            self._changes = rounds.astype(np.int64)

    def _set_theta(self, theta: Any, name: str, names: check.Names, lead: tuple[int | None, ...]) -> None:
        shapes = [(*lead, self.dim)] if self._changes.size == 0 else []
        if self._changes is not _NO_CHANGES:
            shapes.append((*lead, self._changes.size + 1, self.dim))
        self._theta = theta = check.floats(check.align(theta, name, names)[0], name, *shapes).copy()
        if theta.size == 0:
            raise ValueError(f"{name} must hold at least one instance")
        is_sound = "actions" not in vars(self) and np.vdot(theta, theta) < _SURELY_IN_RANGE
        if self._noise > LIMIT or (
            not is_sound and magnitude_of(self.actions) * max(np.abs(theta).sum(axis=-1).max(), 1.0) > LIMIT
        ):
            raise ValueError(f"actions, {name} and noise must keep features and rewards below {LIMIT:g}")
        if self._link == "log" and (high := self._scores().max()) > math.log(LIMIT):
            raise ValueError(f'link="log" needs means below {LIMIT:g}, but one is exp({high:.3g})')
        if self._link == "identity" and self._law == "bernoulli":
            low, high = (scores := self._scores()).min(), scores.max()
            if low < -1e-12 or high > 1 + 1e-12:
                raise ValueError(f'noise="bernoulli" needs means in [0, 1], but they run from {low:.3g} to {high:.3g}')

    def _scores(self) -> Array:
        """Values of ⟨x, θ*⟩ among which are the least and the greatest."""
        if self._rows is None:
            return np.array([extremes_of(self.actions, theta) for theta in self._theta.reshape(-1, self.dim)])
        columns = self._theta.reshape(*self._rows.shape[:-2], -1, self.dim).swapaxes(-1, -2)
        step = max(1, _SCORES_AT_ONCE // (self._rows.size // self.dim))
        scores = (self._rows @ columns[..., first : first + step] for first in range(0, columns.shape[-1], step))
        return np.array([(part.min(), part.max()) for part in scores])

    def _world(self, first_run: int) -> World:
        fields = {
            "thetas": shared(self._theta.reshape(-1, self.dim)),
            "turns": shared(np.concatenate([[1], self._changes, [NEVER]], dtype=np.int64)),
            "first_run": first_run,
            "law": LAWS.index(self._law),
            "link": LINKS.index(self._link),
            "noise": self._noise,
            **dict.fromkeys(("instance", "round", "turn", "next_turn"), 0),
            "best": 0.0,
            "theta": np.zeros(padded(self.dim)),
        }
        if isinstance(self.actions, ChangingActions):
            return Supplied(blank_search(self.dim), supply=supply_of(self.actions), **fields)
        return Linear(self.actions, **fields)

    def _altered(self, kind: type, **values: Any) -> Any:
        """The same rules around other values. `actions` goes with `_rows`."""
        other: Any = object.__new__(kind)
        vars(other).update(vars(self))
        if values.get("_rows") is not None:
            vars(other).pop("actions", None)
        vars(other).update(values)
        return other


class BanditStack(LinearBandit):
    """Instances of `LinearBandit` that differ only in θ* and in their rows of actions; see `LinearBandit.stack`."""

    _first_run = 0
    _originals: Sequence[LinearBandit] = ()

    def __len__(self) -> int:
        return len(self._theta)

    def __getitem__(self, index: int) -> LinearBandit:
        if not -len(self) <= check.integer(index, "an index of a stack", low=-(2**62)) < len(self):
            raise IndexError(f"the stack has {len(self)} instances, so there is no instance {index}")
        if self._originals:
            return self._originals[index]
        rows = None if self._rows is None else self._rows[index]
        return self._altered(LinearBandit, _theta=self._theta[index], _rows=rows)

    def __repr__(self) -> str:
        return f"LinearBandit.stack({len(self)} instances, dim={self.dim}, {self._describe_rules()})"

    def build_world(self) -> World:
        return self._world(self._first_run)


def subgaussian_constant(bandit: LinearBandit) -> float | None:
    """Of the noise around ⟨x, θ*⟩; None under a link, where that is not the mean."""
    if bandit._link != "identity":
        return None
    return {"gaussian": bandit._noise, "bounded": bandit._noise / math.sqrt(3), "bernoulli": 0.5}[bandit._law]


def _is_small_and_sound(actions: Any) -> bool:
    is_plain = type(actions) is np.ndarray and actions.ndim == 2 and actions.dtype.kind == "f"
    return is_plain and 0 < actions.size <= _SMALL_SET and float(np.vdot(actions, actions)) < _SURELY_IN_RANGE


def _action_set(actions: Any) -> ActionSet | ChangingActions:
    if isinstance(actions, ActionSet | ChangingActions):
        return actions
    try:
        return FiniteActions(actions)
    except (TypeError, ValueError) as error:
        raise type(error)(f"actions: {error}") from None
