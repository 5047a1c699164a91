"""The stochastic linear bandit, alone or as a stack of instances."""

import functools
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import LIMIT, Array, check, compiled, inlined, outlined, shared
from fastens.actions import (
    ActionSampler,
    ActionSet,
    ChangingActions,
    FiniteActions,
    extremes_of,
    magnitude_of,
    names_of,
    one_set_per_run,
    sampler_of,
)
from fastens.environments._base import Environment, World, as_action_set, blank_search
from fastens.fits import LINKS, Link, mean_and_slope
from fastens.kernels import random
from fastens.kernels.distributions import poisson
from fastens.kernels.products import copy_row, dot
from fastens.kernels.simd import padded

METRICS = ("simple_regret", "estimation_error")
NOISE_LAWS = ("gaussian", "bounded", "bernoulli")
Noise = Any  # a number, an array, one of `NOISE_LAWS` or a frozen distribution of SciPy

_LAWS = (*NOISE_LAWS, "poisson", "drawn")
_GAUSSIAN, _BOUNDED, _BERNOULLI, _POISSON, _DRAWN = range(5)
_NEVER = 2**62
_NOISE_STREAM = 2  # sets the generator of a distribution's noise apart from the run's others
_FEWEST_DRAWS, _MOST_DRAWS = 256, 2**14  # in one call of a distribution, which costs as much as 1,000 draws
_SMALL_SET = 2**13  # entries
_SCORES_AT_ONCE = 2**18
_SURELY_IN_RANGE = 1e80  # a sum of squares
_NO_CHANGES = np.zeros(0, np.int64)
_EMPTY = np.zeros(0)


class LinearWorld(World):
    """The compiled side of `LinearBandit`. An array that it does not need is empty."""

    thetas: Array  # for each instance in turn, a row for each of `turns` but the last
    turns: Array  # the rounds at which θ* takes its next row: 1, each change, and _NEVER
    means: Array  # for each instance, those of the actions, in place of θ*
    first_run: int  # the one that plays instance 0, or −1 if all do
    law: int
    link: int
    noise: float
    sds: Array  # for each action, times `noise`
    draws: Array  # the noise of the rounds after `drawn_after`, from Python
    drawn_after: int
    instance: int
    round: int
    turn: int
    next_turn: int
    theta: Array
    best: float  # the largest mean reward on offer

    @inlined
    def _enter_run(self, run: int) -> None:
        self.instance = 0 if self.first_run < 0 else run - self.first_run

    @inlined
    def begin_round(self) -> None:
        if self._move_theta():
            self._find_best()

    @inlined
    def _move_theta(self) -> bool:
        self.round += 1
        if self.round < self.next_turn:
            return False
        while self.next_turn <= self.round:
            self.turn += 1
            self.next_turn = self.turns[self.turn]
        copy_row(self.theta, self.thetas, self.instance * (self.turns.size - 1) + self.turn - 1)
        return True

    @outlined
    def _find_best(self) -> None:
        if self.means.size:
            self.best = -math.inf
            for mean in self.means[self.instance]:
                self.best = max(self.best, mean)
        else:
            self.best = self._mean_of_greedy(self.theta)

    @outlined
    def _mean_of_greedy(self, theta: Array) -> float:
        self.actions.ask(theta, 0)
        self.actions.answer()
        return self._mean()

    @inlined
    def _mean(self) -> float:
        """Of the chosen action."""
        if self.means.size:
            return self.means[self.instance, self.actions.index]
        return mean_and_slope(self.link, dot(self.actions.padded, self.theta))[0]

    @inlined
    def _simple_regret(self, policy: Any) -> float:
        return max(self.best - self._mean_of_greedy(policy.estimate()), 0.0)

    @inlined
    def _estimation_error(self, policy: Any) -> float:
        return self._distance_from(policy.estimate())

    @compiled
    def _distance_from(self, estimate: Array) -> float:
        squares = 0.0
        for j in range(self.thetas.shape[1]):
            squares += (estimate[j] - self.theta[j]) ** 2
        return math.sqrt(squares)

    @inlined
    def respond(self) -> float:
        """The words drawn never depend on the action, so policies on one seed meet the same luck."""
        mean = self._mean()
        self.regret += 0.0 if mean > self.best else self.best - mean  # rounding can put a point outside its set
        if self.law == _GAUSSIAN:
            sd = self.noise * self.sds[self.actions.index] if self.sds.size else self.noise
            return mean + sd * random.normal(self.stream)
        if self.law == _DRAWN:
            return mean + self.noise * self.draws[self.round - 1 - self.drawn_after]
        if self.law == _POISSON:
            return poisson(random.next_key(self.stream), mean)
        chance = random.uniform(self.stream)
        return mean + self.noise * (2.0 * chance - 1.0) if self.law == _BOUNDED else 1.0 * (chance < mean)


class ChangingLinearWorld(LinearWorld):
    """Its actions are new in each round, or in each run."""

    supply: ActionSampler

    @inlined
    def start(self) -> None:
        self.supply.start(self.stream, self.instance)

    @compiled
    def begin_round(self) -> None:
        if self._move_theta() or self.supply.changes_each_round():
            self.supply.draw(self.stream)
            self.actions.point_at(self.supply.rows)
            self._find_best()


class LinearBandit(Environment):
    """The stochastic linear bandit: the action x pays ⟨x, θ*⟩ plus noise.

    The regret of a round is the largest mean reward on offer, less that of the chosen action.

    Parameters
    ----------
    actions : (K, d) array, action set or ChangingActions
        What a policy chooses from.
    theta : (d,) array
        θ*. With `changes`, it has a row for the start and one for each change.
    noise : float, (K,) array, frozen distribution, "gaussian", "bounded" or "bernoulli"
        A Gaussian sd, or one for each action of a finite set. A distribution of `scipy.stats`, such as `t(3)`, whose
        draws are added as they are, not centred. "bounded" is uniform within `noise_scale` of 0. "bernoulli" pays 0 or
        1, so every mean must lie in [0, 1].
    noise_scale : float
        Multiplies any noise but Bernoulli's.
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

    # Pickles of earlier releases lack these attributes, and sweeps take a digest of those that an instance has.
    _link = "identity"
    _sds = _EMPTY
    _distribution: Any = None
    _means: Any = None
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
        names = self._set_actions(actions)
        self._set_rules(noise, noise_scale, link, changes)
        self._set_theta(theta, "theta", names, ())

    @classmethod
    def from_means(
        cls, actions: ArrayLike | FiniteActions, means: ArrayLike, *, noise: Noise = 1.0, noise_scale: float = 1.0
    ) -> Self:
        """A bandit whose mean rewards need not be linear in the features, to see what a wrong model costs.

        It has no `theta`, and so no estimation error.

        Parameters
        ----------
        actions : (K, d) array or FiniteActions
            The features that a policy sees.
        means : (K,) array
            The mean reward of each action.
        noise, noise_scale
            As for `LinearBandit`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.LinearBandit.from_means([[-1], [0], [1]], [0, 1, 0], noise=0.1)
        LinearBandit.from_means(FiniteActions(3 actions, dim=1), noise=gaussian of scale 0.1)
        """
        bandit = object.__new__(cls)
        bandit._set_actions(actions)
        bandit._set_rules(noise, noise_scale, "identity", None)
        bandit._means = check.floats(means, "means", (bandit._count("from_means"),)).copy()
        bandit._set_theta(np.zeros(bandit.dim), "means", None, ())
        return bandit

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
        actions : (R, K, d) array, or as for `LinearBandit`
            A set for each instance, or one that all share.
        thetas : (R, d) array
            θ* of each instance. With `changes`, (R, len(changes) + 1, d).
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
            stack.actions = as_action_set(actions)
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
        if self._rows is not None and (actions := self._catalogue()) is not None:
            is_unchanged = np.array_equal(actions.features, self._rows) and actions.active.all()
            del state["actions" if is_unchanged else "_rows"]
        return state

    @property
    def theta(self) -> Array:
        """θ*, in the shape in which it was given."""
        if self._means is not None:
            raise AttributeError("a bandit made by from_means has no theta")
        return self._theta.copy()

    def __repr__(self) -> str:
        return f"LinearBandit{'' if self._means is None else '.from_means'}({self.actions!r}, {self._describe_rules()})"

    def build_world(self) -> World:
        """The state from which every run starts."""
        return self._world(-1)

    def _describe_rules(self) -> str:
        name = self._law if self._distribution is None else getattr(self._distribution, "dist", self._distribution).name
        scale = reprlib.repr((self._noise * self._sds).tolist()) if self._sds.size else f"{self._noise:g}"
        law = f"noise={name} of scale {scale}" if self._link == "identity" else f"link={self._link}"
        return f"{law}, changes={reprlib.repr(self._changes.tolist())}" if self._changes.size else law

    def _set_actions(self, actions: Any) -> check.Names:
        if _is_small_and_sound(actions):
            self._rows = np.array(actions)
            self.dim = self._rows.shape[1]
            return None
        self.actions = as_action_set(actions)
        self.dim = self.actions.dim
        return names_of(self.actions)

    def _catalogue(self) -> FiniteActions | None:
        """The actions, if they are a set that the user may edit."""
        actions = vars(self).get("actions")
        return actions if isinstance(actions, FiniteActions) else None

    def _count(self, need: str) -> int:
        """The number of actions."""
        if (catalogue := self._catalogue()) is not None:
            return len(catalogue)
        if self._rows is None:
            raise ValueError(f"{need} needs a fixed finite set of actions, not {self.actions!r}")
        return self._rows.shape[-2]

    def _set_rules(self, noise: Any, noise_scale: Any, link: Any, changes: Any) -> None:
        self._law, self._noise = "gaussian", check.number(noise_scale, "noise_scale")
        if isinstance(noise, str):
            self._law = check.choice(noise, "noise", NOISE_LAWS)
        elif isinstance(noise, float | int | np.number):
            self._noise *= check.number(noise, "noise")
        elif hasattr(noise, "rvs"):
            self._law, self._distribution = "drawn", noise
            _draw(noise, np.random.default_rng(0), None)
        else:
            self._sds = _checked_sds(noise, self._count)
        self._link = check.choice(link, "link", LINKS)
        if link != "identity":
            law = "bernoulli" if link == "logistic" else "poisson"
            if not np.isscalar(noise) or noise not in (1.0, law) or noise_scale != 1.0:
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
        self._theta = check.floats(check.align(theta, name, names)[0] if names else theta, name, *shapes).copy()
        if self._theta.size == 0:
            raise ValueError(f"{name} must hold at least one instance")
        self._require_in_range(name)

    def _require_in_range(self, name: str) -> None:
        theta = self._theta
        is_sound = "actions" not in vars(self) and np.vdot(theta, theta) < _SURELY_IN_RANGE
        if self._noise * (self._sds.max() if self._sds.size else 1.0) > LIMIT or (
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
        """Values of ⟨x, θ*⟩, or of the given means, among which are the least and the greatest."""
        if self._means is not None:
            return self._means
        if self._rows is None or self._catalogue() is not None:
            return np.array([extremes_of(self.actions, theta) for theta in self._theta.reshape(-1, self.dim)])
        columns = self._theta.reshape(*self._rows.shape[:-2], -1, self.dim).swapaxes(-1, -2)
        step = max(1, _SCORES_AT_ONCE // (self._rows.size // self.dim))
        scores = (self._rows @ columns[..., first : first + step] for first in range(0, columns.shape[-1], step))
        return np.array([(part.min(), part.max()) for part in scores])

    def _world(self, first_run: int) -> World:
        if self._catalogue() is not None:  # which may have gained rows
            self._require_in_range("theta")
        means = _EMPTY.reshape(0, 0) if self._means is None else np.atleast_2d(self._means)
        if (count := means.shape[1] or self._sds.size) and count != self._count("it"):
            raise ValueError(f"the bandit was made for {count} actions, but its catalogue has {self._count('it')} now")
        if means.size and isinstance(self.actions, FiniteActions):
            means = np.where(self.actions.active, means, -math.inf)
        tables = {
            "thetas": self._theta.reshape(-1, self.dim),
            "turns": np.concatenate([[1], self._changes, [_NEVER]], dtype=np.int64),
            "means": means,
            "sds": self._sds,
            "draws": _EMPTY,
        }
        fields: dict[str, Any] = {name: shared(table) for name, table in tables.items()}
        fields |= dict.fromkeys(("instance", "round", "turn", "next_turn", "drawn_after"), 0)
        rules = {"law": _LAWS.index(self._law), "link": LINKS.index(self._link), "noise": self._noise}
        fields |= rules | {"first_run": first_run, "best": 0.0, "theta": np.zeros(padded(self.dim))}
        if isinstance(self.actions, ChangingActions):
            return ChangingLinearWorld(blank_search(self.dim), supply=sampler_of(self.actions), **fields)
        return LinearWorld(self.actions, **fields)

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
    """Of the noise around ⟨x, θ*⟩. None where that is not the mean, or where the law is a distribution of SciPy."""
    if bandit._link != "identity" or bandit._means is not None:
        return None
    scale = bandit._noise * (float(bandit._sds.max()) if bandit._sds.size else 1.0)
    return {"gaussian": scale, "bounded": scale / math.sqrt(3), "bernoulli": 0.5}.get(bandit._law)


def require_metrics(environment: Environment, metrics: Sequence[str]) -> None:
    if metrics and not isinstance(environment, LinearBandit):
        raise ValueError(f"the metric {metrics[0]!r} needs a LinearBandit, not a {type(environment).__name__}")
    if "estimation_error" in metrics and getattr(environment, "_means", None) is not None:
        raise ValueError("the metric 'estimation_error' needs a true theta, which a bandit made by from_means lacks")


def has_python_noise(environment: Environment) -> bool:
    """Whether its worlds need `draw_noise` before they play."""
    return isinstance(environment, LinearBandit) and environment._distribution is not None


def draw_noise(bandit: Any, world: Any, key: int, run: int, played: int) -> int:
    """Give a world the noise of the rounds after `played`. Returns the last of them, which no horizon affects."""
    count = min(max(played, _FEWEST_DRAWS), _MOST_DRAWS)
    rng = np.random.default_rng([key, run, _NOISE_STREAM, played])
    world.draws, world.drawn_after = _draw(bandit._distribution, rng, count), played
    return played + count


def _draw(distribution: Any, rng: np.random.Generator, count: int | None) -> Array:
    """`count` values; with None, one as a trial."""
    try:
        values = np.asarray(distribution.rvs(random_state=rng, **{} if count is None else {"size": count}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"noise must be a frozen distribution with valid parameters, such as t(3): {error}") from None
    if count is None and values.shape != ():
        raise ValueError(f"noise must be a distribution of one number, but its draws have the shape {values.shape}")
    return check.floats(values.reshape(-1), "a draw of noise", (count or 1,))


def _checked_sds(noise: Any, count: Callable[[str], int]) -> Array:
    if np.ndim(noise) == 0:
        raise TypeError(f"noise must be a number, an array, a name or a frozen distribution, not {noise!r:.60}")
    sds = check.floats(noise, "noise, as an sd for each action,", (count("noise with an sd for each action"),))
    if sds.min() < 0:
        raise ValueError(f"noise must not be negative, but that of action {sds.argmin()} is {sds.min()}")
    return sds.copy()


def _is_small_and_sound(actions: Any) -> bool:
    is_plain = type(actions) is np.ndarray and actions.ndim == 2 and actions.dtype.kind == "f"
    return is_plain and 0 < actions.size <= _SMALL_SET and float(np.vdot(actions, actions)) < _SURELY_IN_RANGE
