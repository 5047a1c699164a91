"""A policy whose one fit serves every action."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastens._runtime import Array, Seed, check, has_users_code, is_own
from fastens.actions import (
    ActionSet,
    Ball,
    Box,
    Ellipsoid,
    FiniteActions,
    Indices,
    OracleActions,
    Request,
    Simplex,
    serve,
    solve,
    widths_searchable,
)
from fastens.features import cross_rows, require_crossing
from fastens.fits import PUBLISHED_REGULARIZATION, Prior, Refitter, RidgeFit, is_sparse
from fastens.policies._base import ONE_REQUEST, BasePolicy, Names, magnitudes
from fastens.policies._exploration import Exploration, Optimist, Scorer, Selector
from fastens.policies._handle import SharedHandle
from fastens.policies._layout import layout_of
from fastens.policies._optimist import OptimistState
from fastens.policies._options import (
    DEFAULTS,
    POLICIES,
    checked_options,
    encode_option,
    parameters_of,
    spell_out_options,
)
from fastens.policies._posterior import Posterior
from fastens.policies._scale import Scale
from fastens.policies._scorer import ScoringState
from fastens.policies._selector import SelectorState
from fastens.policies._shared import SharedState
from fastens.policies._state import NO_ROWS
from fastens.policies._user import Fit, UserExploration, UserScorer
from fastens.storage import Packer

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Rows = FiniteActions | ArrayLike

_STATES = ((Selector, SelectorState), (Optimist, OptimistState), (Scorer, ScoringState), (Exploration, SharedState))
_LARGEST_KEPT_BLANK = 2**17  # in numbers that an update touches


class Policy(BasePolicy):
    """A linear bandit policy: a ridge fit of rewards on features, and a way to explore around it.

    This is the base of every policy. To write your own, define `build_exploration`: see docs/extending.md. The methods
    are safe to call from several threads.

    One call of `select`, `rank` or `probabilities` can make a batch of B requests, each with its own draw. Give it a
    `context`, `mask`, `candidates` or `exclude` for each request, or actions of shape (B, K, d). Its results then gain
    a leading axis.

    Parameters
    ----------
    dim
        d, the number of features.
    regularization
        The prior's precision Λ: a number λ from 1e-50 to 1e100, a diagonal, or a positive definite matrix. "auto"
        chooses it from the data, in each column's own unit, and fits an intercept. The default is "auto"; but it is 0.2
        if `scale` is given, or if your own exploration has `observe` and no `redraw`.
    prior_mean
        What θ̂ is before any data, and shrinks towards. The default is zeros.
    link
        The mean reward is the score itself ("identity"), 1 / (1 + exp(−score)) for rewards in [0, 1] ("logistic"), or
        exp(score) for counts ("log").
    scale
        r, how far to explore: "auto", a number, a list with one for each step whose last entry then holds, or a
        `ConfidenceScale`. A number multiplies the policy's own deviation. So Thompson sampling draws with the
        covariance r²V⁻¹, an ensemble with about r²V⁻¹ times the variance of its targets (⅓ for "uniform", ⅔ for
        "ternary", and otherwise 1), and LinUCB adds r widths.
    epsilon
        The chance that a choice, or a whole slate, is uniform over the allowed actions. On an infinite set it is the
        best action for a random direction.
    forgetting
        γ, the factor by which each row discounts all earlier ones.
    window
        The fit holds only this many of the latest rows. Ensembles, and others that sum over rows, refuse it.
    solver
        "sherman-morrison" keeps V⁻¹, and "cholesky" keeps factors of V. "auto" moves from the first to the second
        before it would lose accuracy. "diagonal" keeps only its diagonal, for sparse rows (see docs/policies.md).
        `theta` is then a sparse row, and repeated indices in a row add up.
    seed
        Whatever `numpy.random.default_rng` takes. With a seed, a copy of the policy continues bit for bit. With None,
        each load, unpickling, deep copy and forked child makes choices of its own.
    **options
        Those that a subclass's constructor names and passes on. They are shown, saved and given back on loading.

    Examples
    --------
    >>> from fastens.extend import Exploration, Policy
    >>> class Exploiting(Policy):
    ...     def build_exploration(self, fit):
    ...         return Exploration(members=1)
    >>> Exploiting(3, epsilon=0.1).options["epsilon"]
    0.1
    """

    _kind = "policy"
    name: ClassVar[str | None] = None

    def __init_subclass__(cls, name: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        cls.name = name
        if name is not None:
            if POLICIES.get(name, cls).__module__ != cls.__module__:
                raise ValueError(f"the policy name {name!r} is taken by {POLICIES[name].__qualname__}")
            POLICIES[name] = cls
        if name is not None and is_own(cls):
            spell_out_options(cls.__init__)

    def __init__(self, dim: int, *, seed: Seed = None, **options: Any) -> None:
        dim = check.integer(dim, "dim")
        kind: Any = type(self)
        layout_of(options).check_design(kind, dim, options)
        if unknown := options.keys() - _known_options(kind):
            raise TypeError(f"{kind.__name__} got an unexpected keyword argument: it has no option {min(unknown)!r}")
        options = checked_options(options, dim)
        if options["regularization"] is None and not isinstance(options["scale"], str):
            options["regularization"] = PUBLISHED_REGULARIZATION
        if options["regularization"] is None and is_own(kind):
            options["regularization"] = "auto"
        self._set_up(dim, options, check.seed_key(seed), seed is not None)

    def build_exploration(self, fit: Fit) -> Exploration:
        """How this policy explores. A subclass defines it.

        Parameters
        ----------
        fit
            A fit that has seen no data, whose `dim` gives the length of vectors.
        """
        raise NotImplementedError(f"{type(self).__name__} must define build_exploration(fit)")

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments, apart from the seed, that build a policy like this one."""
        with self._lock:
            self._settle_regularization()
        kind: type = type(self)
        taken = _passed_options(kind)
        shown = {name: value for name, value in self._options.items() if name not in DEFAULTS or name in taken}
        return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in shown.items()}

    def __repr__(self) -> str:
        shown = [
            f"{name}=" + (f"<{value.size} values>" if isinstance(value, np.ndarray) else repr(value))
            for name, value in self.options.items()
            if name not in DEFAULTS or isinstance(value, np.ndarray) or value != DEFAULTS[name]
        ]
        return f"{type(self).__name__}({self.dim}, {', '.join(shown)})"

    @property
    def theta(self) -> Floats:
        """The estimate θ̂."""
        with self._lock:
            return self._started().posteriors().fit.theta[: self.dim].copy()

    @property
    def intercept(self) -> float:
        """The constant in a row's score, ⟨x, `theta`⟩ + `intercept`. It is 0 under a given `regularization`."""
        with self._lock:
            return self._started().posteriors().fit.intercept()

    @property
    def covariance(self) -> Floats:
        """V⁻¹, as a (dim, dim) array."""
        self._layout.require_dense("covariance")
        with self._lock:
            return self._started().posteriors().fit.covariance()

    @property
    def regularization(self) -> float | Floats:
        """The option of that name or, if that is "auto", the diagonal of the Λ that is now in use."""
        with self._lock:
            self._settle_regularization()
            given = self._options["regularization"]
            if isinstance(given, str):
                return self._started().posteriors().fit.prior_precisions()
            return given.copy() if isinstance(given, np.ndarray) else given

    @property
    def exploration(self) -> Any:
        """Your own `Exploration` as it is now, whose fields can be read as attributes."""
        with self._lock:
            return own_exploration(self, self._started().posteriors())

    @overload
    def select(self, actions: Rows, *, return_probabilities: Literal[False] = False) -> int: ...

    @overload
    def select(self, actions: Rows, *, return_probabilities: Literal[True]) -> tuple[int, float]: ...

    @overload
    def select(self, actions: Ball | Box | Ellipsoid | OracleActions | Simplex) -> Floats: ...

    @overload
    def select(
        self,
        actions: ActionSet | ArrayLike,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        context: ArrayLike | None = None,
        size: int | None = None,
        return_probabilities: bool = False,
    ) -> Any: ...

    def select(
        self,
        actions: Any,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        context: ArrayLike | None = None,
        size: int | None = None,
        return_probabilities: bool = False,
    ) -> Any:
        """Choose an index of a finite set, or a vector of an infinite one. Ties break at random.

        Parameters
        ----------
        actions
            An action set, or a (K, d) array.
        mask, candidates, exclude, context, size, return_probabilities
            As for `rank`. On an infinite set, only `size` applies.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.Greedy(2, prior_mean=[0, 1]).select([[1, 0], [0, 2], [0, 1]], exclude=[1])
        2
        """
        with self._lock:
            if type(actions) is not FiniteActions and _is_infinite(actions):
                given = {"mask": mask, "candidates": candidates, "exclude": exclude, "context": context}
                given["return_probabilities"] = return_probabilities or None
                return self._select_vectors(actions, size, given)
            found: Names = {}
            rows, contexts, batch = self._finite(actions, context, size, found, "select")
            is_plain = mask is candidates is exclude is batch is None
            if is_plain and return_probabilities is False and not found:
                return serve(rows, None, self._state or self._started(), (contexts, NO_ROWS))
            request = ONE_REQUEST if is_plain else Request(1, mask, candidates, exclude, None, batch)
            slates, chances, _ = self._serve(rows, request, contexts, found, return_probabilities, False)
        if request.batched:
            return (slates[:, 0], chances[:, 0]) if return_probabilities else slates[:, 0]
        return (slates.item(), chances.item()) if return_probabilities else slates.item()

    @overload
    def rank(
        self,
        actions: Rows,
        k: int,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        context: ArrayLike | None = None,
        size: int | None = None,
        pad: int | None = None,
    ) -> Integers: ...

    @overload
    def rank(
        self,
        actions: Rows,
        k: int,
        *,
        return_probabilities: Literal[True],
        return_scores: Literal[False] = False,
        **request: Any,
    ) -> tuple[Integers, Floats]: ...

    @overload
    def rank(self, actions: Rows, k: int, **request: Any) -> Any: ...

    def rank(  # type: ignore[misc]
        self,
        actions: Rows,
        k: int,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        context: ArrayLike | None = None,
        size: int | None = None,
        pad: int | None = None,
        return_probabilities: bool = False,
        return_scores: bool = False,
    ) -> Any:
        """A slate: the k best indices under one draw, best first.

        Parameters
        ----------
        actions
            A `FiniteActions`, or a (K, d) array.
        k
            The length of the slate.
        mask
            True where an action is allowed.
        candidates, exclude
            An action is allowed only if its index is in `candidates` and not in `exclude`, and `mask` allows it.
        context
            A user's features c. An action x then stands for all products of an entry of c and one of x (c ⊗ x), whose
            number must be `dim`. If c and x both have length `dim`, it stands for their elementwise product.
        size
            The number of independent slates.
        pad
            What fills the slate if fewer than k actions are allowed. Without it, that is an error.
        return_probabilities
            Whether to return also the chance of each action in its slot, which is 1 for padding. It is exact
            wherever `probabilities` is, and otherwise a share of 1,024 draws that include this one.
        return_scores
            Whether to return also, and last, the scores that the actions were ranked by, before any link. They are −∞
            for padding, and 0 in a slate that `epsilon` has made uniform.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.Greedy(2, prior_mean=[1, 1])
        >>> policy.rank([[1, 0], [0, 2], [0, 1]], 2, context=[[1, 0.1], [0.1, 1]]).tolist()
        [[0, 1], [1, 2]]
        """
        with self._lock:
            found: Names = {}
            rows, contexts, batch = self._finite(actions, context, size, found, "rank")
            request = Request(k, mask, candidates, exclude, pad, batch)
            slates, *tables = self._serve(rows, request, contexts, found, return_probabilities, return_scores)
        return with_tables(request.result(slates), request, tables)

    def probabilities(
        self,
        actions: Rows,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        context: ArrayLike | None = None,
    ) -> Floats:
        """The chance that `select` gives each action, or each of the `candidates` in their order.

        It is exact for `EnsembleSampling`, `LinUCB` and `Greedy`, and otherwise the share of 4,096 draws. In a batch,
        rows for fewer candidates end in zeros.

        Parameters
        ----------
        actions, mask, candidates, exclude, context
            As for `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.Greedy(2, prior_mean=[0, 1], epsilon=0.5).probabilities([[1, 0], [0, 2]]).tolist()
        [0.25, 0.75]
        """
        with self._lock:
            rows, contexts, batch = self._finite(actions, context, None, {}, "probabilities")
            return self._poll(rows, Request(1, mask, candidates, exclude, None, batch), contexts)

    def update(
        self, x: ArrayLike, reward: ArrayLike, *, weight: ArrayLike | None = None, context: ArrayLike | None = None
    ) -> None:
        """Learn from one row or a batch, at any time. Bad input in any row changes nothing.

        Parameters
        ----------
        x
            The features of an action, or a row for each of several.
        reward
            One for each row.
        weight
            What multiplies a row's squared error, or its log-likelihood under a link.
        context
            As for `rank`: one for all rows, or one for each.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.Greedy(1, regularization=1)
        >>> policy.update([[1], [1]], [2, 4], weight=[1, 2])
        >>> policy.theta.round(6).tolist()
        [2.5]
        """
        with self._lock:
            if context is not None or not self._update_one(x, 0, reward, weight):
                self._learn_pairs("learn_rows", x, context, {"reward": reward}, weight)

    def correct(
        self,
        x: ArrayLike,
        old: ArrayLike,
        new: ArrayLike,
        *,
        weight: ArrayLike | None = None,
        context: ArrayLike | None = None,
    ) -> None:
        """Replace rewards that were learnt, as when a late click follows a provisional 0.

        The fit becomes what it would have been with the new rewards. It needs no `forgetting` and no `window`.

        Parameters
        ----------
        x, weight, context
            As they were given to `update`.
        old, new
            The reward that was learnt and the one to take its place: one for all rows, or one for each.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.Greedy(1, regularization=1)
        >>> policy.update([1], 0)
        >>> policy.correct([1], 0, 1)
        >>> policy.predict([1]), policy.steps
        (0.5, 1)
        """
        with self._lock:
            self._learn_pairs("correct_rows", x, context, {"old": old, "new": new}, weight)

    def sample(self, size: int | None = None) -> Floats:
        """One draw of θ, or `size` of them as rows. A policy that scores actions itself gives θ̂.

        Parameters
        ----------
        size
            The number of draws.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.EnsembleSampling(3).sample(5).shape
        (5, 3)
        """
        self._layout.require_dense("sample")
        count = 1 if size is None else check.integer(size, "size", low=0)
        check.require_memory(8 * count * self.dim, "size")
        out = np.zeros((count, self.dim))
        with self._lock:
            self._started().draw_rows(out)
        return out[0] if size is None else out

    def predict(self, X: ArrayLike, *, context: ArrayLike | None = None) -> Any:
        """The mean reward, which is ⟨x, θ̂⟩ + `intercept` without a link: a float for one row, and otherwise an array.

        Parameters
        ----------
        X, context
            As for `update`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.Greedy(2, link="logistic").predict([1, 2])
        0.5
        """
        return self._evaluate(X, context, widths=False)

    def width(self, X: ArrayLike, *, context: ArrayLike | None = None) -> Any:
        """The sd of the score of x, in units of the noise's: a float for one row, and otherwise an array.

        Under a given `regularization` it is ‖x‖ in the norm of V⁻¹. With an intercept, x is taken less the mean row,
        and the variance of the mean reward is added.

        Parameters
        ----------
        X, context
            As for `update`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.Greedy(2, regularization=4).width([1, 0])
        0.5
        """
        return self._evaluate(X, context, widths=True)

    # Reading a call's actions, contexts and rows.

    def _finite(
        self, actions: Any, context: Any, size: int | None, found: Names, method: str
    ) -> tuple[Any, Array, int | None]:
        """The actions and the contexts as `serve` takes them, and the number of requests if they make a batch."""
        batch = None if size is None else check.integer(size, "size", low=0)
        if context is not None:
            self._layout.require_dense("context")
        if isinstance(actions, FiniteActions):
            length = actions.dim
            if length != self.dim and context is None:
                self._require_playable(actions)
            if (names := actions._names) is not None:
                self._require_order(names, "columns" if length == self.dim else "action_columns", found)
            if type(self._state or self._started()) is OptimistState:
                self._state.make_room(actions)
        elif isinstance(actions, ActionSet):
            raise TypeError(f"{method} needs a finite action set, not {type(actions).__name__}")
        elif self._layout.keeps_sparse and is_sparse(actions):
            rows: Any = self._layout.read(actions, "actions", (None, self.dim))
            return len(rows), rows[:], batch  # the search gets only their number, and the state their table
        else:
            wanted = self.dim if context is None else None
            actions = check.numeric(self._aligned(actions, "actions", self._field(actions, context), found), "actions")
            check.require_shape(actions, "actions", (None, wanted), (None, None, wanted))
            batch, length = _batch_of(actions, 3, "actions", batch), actions.shape[-1]
        if context is None:
            return actions, NO_ROWS, batch
        contexts = self._contexts(context, length, "actions", found)
        return actions, contexts.reshape(-1, contexts.shape[-1]), _batch_of(contexts, 2, "context", batch)

    def _require_order(self, names: tuple[str, ...], field: str, found: Names) -> None:
        if (known := getattr(self._names, field)) != names:
            if known:
                raise ValueError(f"actions has the columns {list(names)}, but {list(known)} are expected")
            found[field] = names

    def _require_playable(self, actions: Any) -> None:
        if actions.dim != self.dim:
            raise ValueError(f"actions has dim {actions.dim}, but the policy has dim {self.dim}")
        if _is_infinite(actions):
            self._layout.require_dense(f"a {type(actions).__name__}, which is not a finite set")
            kind = type(self._state or self._new_state())
            if kind is not SharedState and not (kind is OptimistState and widths_searchable(actions)):
                raise TypeError(
                    f"{type(self).__name__} cannot play a {type(actions).__name__}: its score can be maximised only "
                    f"over a finite set{' or a Ball' * (kind is OptimistState)}. Policies that draw a θ play any set."
                )

    def _field(self, rows: Any, context: Any) -> str:
        """Of `ColumnNames`, for their columns."""
        is_part = context is not None and len(check.column_names(rows) or ()) != self.dim
        return "action_columns" if is_part else "columns"

    def _contexts(self, context: Any, length: int, name: str, found: Names) -> Array:
        contexts = check.floats(
            self._aligned(context, "context", "context_columns", found), "context", (None,), (None, None)
        )
        require_crossing(self.dim, contexts.shape[-1], length, name)
        return contexts

    def _pairs(self, x: Any, name: str, context: Any, found: Names) -> tuple[Array, Array, int | None]:
        """Rows, their contexts if any, and the number of pairs if either is a batch."""
        if context is None:
            rows = self._rows(x, name, found)
            return rows.reshape(-1, self.dim), NO_ROWS, _batch_of(rows, 2, name, None)
        self._layout.require_dense("context")
        rows = check.floats(self._aligned(x, name, self._field(x, context), found), name, (None,), (None, None))
        contexts = self._contexts(context, rows.shape[-1], name, found)
        count = _batch_of(contexts, 2, "context", _batch_of(rows, 2, name, None))
        rows, contexts = np.atleast_2d(rows, contexts)
        check.require_finite(magnitudes(rows) * magnitudes(contexts), f"context times {name}")
        return rows, contexts, count

    def _select_vectors(self, actions: ActionSet, size: int | None, finite_only: dict[str, Any]) -> Array:
        self._require_playable(actions)
        for name, value in finite_only.items():
            if value is not None:
                raise TypeError(f"{name} needs a finite action set, not {type(actions).__name__}")
        (state := self._started()).scores = NO_ROWS
        vectors = solve(actions, state, 1 if size is None else check.integer(size, "size", low=0))
        return vectors[0] if size is None else vectors

    def _evaluate(self, X: Any, context: Any, *, widths: bool) -> Any:
        with self._lock:
            rows, contexts, count = self._pairs(X, "X", context, {})
            self._started().evaluate_pairs(rows[:], contexts, widths, out := np.zeros(1 if count is None else count))
        return float(out[0]) if count is None else out

    def _learn_pairs(
        self,
        method: str,
        x: Any,
        context: Any,
        rewards: Mapping[str, Any],
        weight: Any,
        owners: Callable[[int], Array] | None = None,
    ) -> None:
        """`owners` gives the model of each of so many rows, if there are several."""
        found: Names = {}
        rows, contexts, batch = self._pairs(x, "x", context, found)
        count = 1 if batch is None else batch

        def part_of(part: slice) -> Array:
            if context is None:
                return rows[part]
            return cross_rows(self.dim, *(side[part] if len(side) == count else side for side in (contexts, rows)))

        def sizes() -> Array:
            return magnitudes(rows) * (1.0 if context is None else magnitudes(contexts))

        outcomes = self._outcomes(rewards, weight, sizes, count)
        columns = owners(count) if owners else np.zeros(count, np.int64), *outcomes
        self._learn_batch(method, part_of, columns, found)

    # Building the state from the options.

    def _title(self) -> str:
        return type(self).__name__

    def _cost(self) -> int:
        return self.dim

    def _scale_multiplier(self) -> float:
        """The automatic scale is for deviations with covariance V⁻¹."""
        return 1.0

    def _exploration_for_arms(self, exploration: Exploration) -> Exploration:
        if isinstance(exploration, Selector):
            raise TypeError(f"PerArm cannot hold {type(self).__name__}, as a Selector needs the features of actions")
        return exploration

    def _settle_regularization(self) -> None:
        """The default of a user's policy depends on its exploration, which its constructor could not yet build."""
        if self._options["regularization"] is None:
            self._options["regularization"] = "auto"  # `build_exploration` may read the options
            try:
                exploration = self._new_exploration(Fit(self._new_fit()))
            except BaseException:
                self._options["regularization"] = None
                raise
            if exploration._defines("observe") and not exploration._defines("redraw"):
                self._options["regularization"] = PUBLISHED_REGULARIZATION

    def _new_fit(self, **purpose: bool) -> RidgeFit:
        options = self._options
        prior = Prior(self.dim, options["regularization"], options["prior_mean"], options["forgetting"])
        has_window = options["window"] is not None
        return RidgeFit(
            prior, options["solver"], options["link"], options["forgetting"], has_window=has_window, **purpose
        )

    def _new_exploration(self, view: Fit) -> Exploration:
        if not isinstance(exploration := self.build_exploration(view), Exploration):
            raise TypeError(f"build_exploration must return an Exploration, not {type(exploration).__name__}")
        if exploration._defines("observe"):
            refuse_window(self)
        return exploration

    def _new_posterior(self, *, is_arm: bool, is_centred: bool, is_rebuilt: bool = False) -> tuple[Any, Posterior]:
        """The class of state that suits the exploration, and a blank posterior."""
        self._settle_regularization()
        is_auto = isinstance(self._options["regularization"], str)
        purpose = {"is_arm": is_arm, "has_baseline": is_arm and is_centred and not is_auto, "is_rebuilt": is_rebuilt}
        view = Fit(fit := self._new_fit(**purpose))
        exploration = self._new_exploration(view)
        if is_arm:
            exploration = self._exploration_for_arms(exploration)
        if exploration.needs_factors:
            fit = self._new_fit(draws=True, **purpose)
        kind = next(state for base, state in _STATES if isinstance(exploration, base))
        redraws, is_users = exploration._defines("redraw"), has_users_code(exploration)
        if is_users:
            exploration = (UserScorer if isinstance(exploration, Scorer) else UserExploration)(exploration, view)
        return kind, Posterior(fit, exploration, redraws=redraws)

    def _new_parts(
        self, *, is_arm: bool = False, is_centred: bool = True, is_rebuilt: bool = False
    ) -> tuple[Any, Posterior, tuple[Any, ...]]:
        """Those, and the other parts of a state."""
        kind, posterior = self._new_posterior(is_arm=is_arm, is_centred=is_centred, is_rebuilt=is_rebuilt)
        options, is_users = self._options, has_users_code(posterior)
        is_auto = isinstance(options["regularization"], str)
        # Until two rows have been learnt, nothing is known of the columns' units, and every choice is uniform.
        uniform_steps = 2 * (is_auto and options["prior_mean"] is None and not is_users)
        refitter = Refitter(posterior.fit, options["window"], is_arms=is_arm, is_centred=is_centred)
        parts = Scale(options["scale"], self._scale_multiplier()), refitter, options["epsilon"], uniform_steps
        return kind, posterior, parts

    def _build_state(self) -> SharedState:
        kind, posterior, parts = self._new_parts()
        return kind(posterior, *parts)

    def _new_dense_state(self) -> Any:
        return packer.blank.copy() if (packer := self._packer()) else self._build_state()

    def _new_handle(self, state: Any) -> SharedHandle:
        return SharedHandle(state, self.dim)

    def _packer(self) -> Packer | None:
        """Building a state takes a millisecond, so small ones that their options settle share a blank."""
        options = self._options
        is_small = self.dim * self._cost() <= _LARGEST_KEPT_BLANK and not self._layout.keeps_sparse
        if not (is_small and options["link"] == "identity" and options["window"] is None and is_own(type(self))):
            return None
        try:
            kept = _packers(self.name, self.dim, *options.items())
        except TypeError:  # an option is an array
            return None
        if not kept:
            self._check_options()
            kept.append(Packer(self._build_state()))
        return kept[0]

    def _design(self) -> dict[str, Any]:
        if self.name is None:
            raise TypeError(f'to be saved, a policy needs a name: class {type(self).__name__}(..., name="...")')
        options = {name: encode_option(value) for name, value in self.options.items()}
        return {"policy": self.name, "dim": self.dim, "options": options}

    def _pickled_design(self) -> dict[str, Any]:
        return {"dim": self.dim, "options": dict(self._options)}

    def _check_options(self) -> None:
        if self.name is not None and is_own(type(self)):
            type(self)(self.dim, **self.options, seed=0)
        else:
            checked_options(self._options, check.integer(self.dim, "dim"))

    def _set_up_pickled(self, header: Mapping[str, Any]) -> None:
        self._set_up(header["dim"], header["options"] | DEFAULTS | header["options"], header["key"], header["seeded"])


def with_tables(slates: Any, request: Request, tables: list[Array]) -> Any:
    """A call's result: its slates, and then whichever of the chances and the scores were wanted."""
    wanted = [table if request.batched else table[0] for table in tables if table is not NO_ROWS]
    return (slates, *wanted) if wanted else slates


def refuse_window(policy: Policy) -> None:
    if policy._options["window"]:
        raise ValueError(f"{type(policy).__name__} cannot take a window, as its exploration cannot drop a row")


def own_exploration(policy: BasePolicy, posterior: Posterior) -> Any:
    if not isinstance(getattr(posterior, "exploration", None), UserExploration):
        raise AttributeError(f"exploration shows the fields of your own Exploration, but {policy!r:.40} has none")
    return posterior.exploration.own


def _batch_of(array: Array, axes: int, name: str, batch: int | None) -> int | None:
    """The number of requests, which `array` sets if it has this many axes."""
    return batch if array.ndim < axes else check.batch_size(len(array), name, batch)


def _is_infinite(actions: Any) -> bool:
    return isinstance(actions, ActionSet) and not isinstance(actions, FiniteActions)


@functools.lru_cache(maxsize=64)
def _known_options(kind: type) -> frozenset[str]:
    """A constructor that passes `**options` on would swallow a misspelt one."""
    own = frozenset().union(*map(parameters_of, kind.__mro__))
    return own.union(_passed_options(kind) if is_own(kind) else DEFAULTS)


@functools.lru_cache(maxsize=64)
def _passed_options(kind: Any) -> frozenset[str]:
    """Those of `DEFAULTS` that its constructor takes, by name or to pass on."""
    taken: set[str] = set()
    for base in kind.__mro__[: kind.__mro__.index(Policy)]:
        taken |= (names := parameters_of(base))
        if "**" not in names:
            return frozenset(taken & DEFAULTS.keys())
    return frozenset(DEFAULTS)


@functools.lru_cache(maxsize=32)
def _packers(*design: Any) -> list[Packer]:
    return []
