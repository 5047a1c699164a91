"""The Python side of every policy: it checks input and calls the compiled state."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import ANY_VECTOR, C_MATRIX, FLOAT64, REAL, Array, check, compiled, entry, plain_vector
from fastens.actions import NO_MASK, ActionSet, FiniteActions, Request, serve, solve, token_of, vote
from fastens.kernels.products import score_rows
from fastens.policies._agent import Agent, Asker
from fastens.policies._batch import Batch
from fastens.policies._learner import MONTE_CARLO_DRAWS, NUMBERS, Learner
from fastens.policies._model import Model
from fastens.policies._ridge import SOLVERS, Ridge
from fastens.policies._scale import ConfidenceScale, Scale, checked_scale

POLICIES: dict[str, type["Policy"]] = {}
"""Policies by the names that files and the command line use."""

OPTION_TYPES: dict[str, type] = {"ConfidenceScale": ConfidenceScale}
_BATCH_CHUNK = 2**26  # multiply-adds between two chances to answer Ctrl-C


class Policy(Learner):
    """A linear bandit policy around one ridge regression. Its methods are safe to call from several threads."""

    _kind = "policy"
    name: ClassVar[str | None] = None
    _auto_multiplier = 1.0  # the automatic scale is tuned for deviations with covariance V⁻¹
    _epsilon = 0.0

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name
        if name is not None:
            if POLICIES.get(name, cls).__module__ != cls.__module__:
                raise ValueError(f"the policy name {name!r} is taken by {POLICIES[name].__qualname__}")
            POLICIES[name] = cls

    def __init__(
        self,
        dim: int,
        *,
        regularization: float = 0.2,
        scale: Any = "auto",
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
        **options: Any,
    ) -> None:
        """A subclass passes its own `options` on, so that they are shown, saved and given back to it on loading."""
        dim = check.integer(dim, "dim")
        check.require_memory(32 * dim**2, f"dim={dim}")
        self._options: dict[str, Any] = options | {
            "regularization": check.number(regularization, "regularization", low=1e-50),
            "scale": checked_scale(scale),
            "forgetting": check.number(forgetting, "forgetting", low=1e-6, high=1.0),
            "solver": check.choice(solver, "solver", SOLVERS),
        }
        super().__init__(dim, check.seed_key(seed))

    def build_model(self, ridge: Ridge) -> Model:
        """The compiled side of this policy around `ridge`, before any data."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments, apart from the seed, that build a policy like this one."""
        return {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in self._options.items()}

    @property
    def theta(self) -> Array:
        """The ridge estimate θ̂."""
        with self._lock:
            return self.state.model.ridge.theta[: self.dim].copy()

    @property
    def steps(self) -> int:
        """The number of rows seen."""
        with self._lock:
            return 0 if self._agent is None else self._agent.model.ridge.steps

    def __repr__(self) -> str:
        shown = {
            name: f"<{v.size} values>" if isinstance(v, np.ndarray) else repr(v) for name, v in self.options.items()
        }
        return f"{type(self).__name__}({self.dim}, {', '.join(f'{name}={v}' for name, v in shown.items())})"

    def select(self, actions: Any, *, mask: Any = None, size: int | None = None) -> Any:
        """Choose an index of a finite set or a (K, d) array, or a vector of an infinite set.

        Ties break at random. `mask` is True where an action is allowed. `size=n` gives n independent choices.
        """
        self._lock.acquire()  # half the cost of `with`, which matters in this call
        try:
            if mask is None and size is None:
                if actions is self._catalogue and actions is not None and token_of(actions) == self._search.token:
                    return self._quick_select()
                if self._is_plain(actions) and (index := entry(self.state, Agent.try_select, C_MATRIX)(actions)) >= 0:
                    return index
            count = 1 if size is None else check.integer(size, "size", low=0)
            actions, names = self._action_set(actions, finite_for=None if mask is None else "mask")
            if token_of(actions) and mask is None and size is None:
                self._names = names
                return self._bind(actions)()
            if isinstance(actions, FiniteActions | np.ndarray):
                chosen = self._top(actions, count, 1, mask)[:, 0]
            else:
                chosen = solve(actions, Asker(self.state), count)
            self._names = names
            return chosen if size is not None else int(chosen[0]) if chosen.ndim == 1 else chosen[0]
        finally:
            self._lock.release()

    def rank(self, actions: Any, k: int, *, mask: Any = None) -> Array:
        """The k best indices under one draw, best first."""
        with self._lock:
            actions, names = self._action_set(actions, finite_for="rank")
            best = self._top(actions, 1, check.integer(k, "k", high=len(actions)), mask)[0]
            self._names = names
            return best

    def probabilities(self, actions: Any, *, mask: Any = None) -> Array:
        """The chance that `select` gives each action.

        Exact for `EnsembleSampling`, `LinUCB` and `Greedy`; otherwise the shares of 4,096 draws.
        """
        with self._lock:
            actions = self._action_set(actions, finite_for="probabilities")[0]
            allowed = NO_MASK if mask is None else check.mask_of(mask, len(actions))
            chances = self._chances(getattr(actions, "features", actions), allowed)
        uniform = allowed / allowed.sum() if allowed.size else 1 / len(actions)
        return (1 - self._epsilon) * chances + self._epsilon * uniform

    def update(self, x: Any, reward: Any, *, weight: Any = None) -> None:
        """Learn from one row or a batch, at any time. A weight multiplies a row's squared error.

        Bad input in any row changes nothing.
        """
        self._lock.acquire()
        try:
            if weight is None and type(reward) in NUMBERS and (row := plain_vector(x, self.dim)) is not None:
                if self._quick_update is None:
                    self._quick_update = entry(self.state, Agent.try_update, ANY_VECTOR, REAL)
                try:
                    status = self._quick_update(row, reward)
                except OverflowError:
                    status = -1
                if status > 0:
                    self._note_unsafe()
                if status >= 0:
                    return
            if self._update_rows(x, reward, weight):
                self._note_unsafe()
        finally:
            self._lock.release()

    def sample(self, size: int | None = None) -> Array:
        """One draw of θ, or `size` of them as rows."""
        count = 1 if size is None else check.integer(size, "size", low=0)
        check.require_memory(8 * count * self.dim, "size")
        out = np.zeros((count, self.dim))
        with self._lock:
            self.state.draw_rows(out)
        return out[0] if size is None else out

    def predict(self, X: Any) -> Any:
        """⟨x, θ̂⟩ for each row."""
        return self._evaluate(X, widths=False)

    def width(self, X: Any) -> Any:
        """‖x‖ in the norm of V⁻¹ for each row."""
        return self._evaluate(X, widths=True)

    def _evaluate(self, X: Any, *, widths: bool) -> Any:
        with self._lock:
            rows = self._rows(X, "X")[0]
            out = np.zeros(rows.size // self.dim)
            self.state.evaluate(rows.reshape(-1, self.dim), widths, out)
        return float(out[0]) if rows.ndim == 1 else out

    def _update_rows(self, x: Any, reward: Any, weight: Any) -> int:
        rows, names = self._rows(x, "x")
        rows = rows.reshape(-1, self.dim)
        rewards, roots = self._outcomes(rows, reward, weight)
        if names != self._names:
            self._catalogue = None  # its columns must be checked again
        agent, step = self.state, self._rows_at_once()
        # A long batch goes to a copy, in parts, so that Ctrl-C is answered and leaves the policy as it was.
        model = agent.model if len(rows) <= step else agent.model.copy()
        batch = _batch(self.dim).copy()
        for start in range(0, len(rows), step):
            batch.teach(model, *(array[start : start + step] for array in (rows, rewards, roots)))
        if len(rows) > step:
            agent.model = model
        self._names = names
        return model.ridge.unsafe

    def _rows_at_once(self) -> int:
        return max(16, _BATCH_CHUNK // (self.dim * self._cost()) // 16 * 16)

    def _cost(self) -> int:
        """Roughly how many vectors of length d an update touches."""
        return self.dim

    def _is_plain(self, actions: Any) -> bool:
        if type(actions) is not np.ndarray or actions.dtype != FLOAT64 or actions.ndim != 2:
            return False
        return actions.shape[1] == self.dim and len(actions) > 0 and actions.flags.c_contiguous

    def _bind(self, actions: FiniteActions) -> Any:
        """Keep a search of this catalogue, so that selecting from it again is one compiled call."""
        search = actions._chooser()
        self._prepare(self.state, actions)
        pick = functools.partial(entry(self.state, Agent._pick, search._numba_type_), int(search))
        self._catalogue, self._search, self._quick_select = actions, search, pick
        return pick

    def _action_set(self, actions: Any, *, finite_for: str | None) -> tuple[Any, check.Names]:
        if not isinstance(actions, ActionSet):
            actions, names = check.align(actions, "actions", self._names)
            features = check.floats(actions, "actions", (None, self.dim))
            if len(features) == 0:
                raise ValueError("actions is empty")
            return features, names
        self._require_playable(actions)
        if finite_for and not isinstance(actions, FiniteActions):
            raise TypeError(f"{finite_for} needs a finite action set, not {type(actions).__name__}")
        names = getattr(actions, "_names", None)
        if names and self._names and names != self._names:
            raise ValueError(f"actions has the columns {list(names)}, but {list(self._names)} are expected")
        return actions, self._names or names

    def _require_playable(self, actions: Any) -> None:
        if actions.dim != self.dim:
            raise ValueError(f"actions has dim {actions.dim}, but the policy has dim {self.dim}")

    def _top(self, actions: FiniteActions, count: int, k: int, mask: Any) -> Array:
        self._prepare(self.state, actions)
        return serve(actions, Request(k, mask, batch=count), Asker(self.state))

    def _prepare(self, agent: Agent, actions: Any) -> None:
        """A hook for keeping something about a catalogue that will be played many times."""

    def _chances(self, features: Array, mask: Array) -> Array:
        votes, queries = np.zeros(len(features)), self._possible_parameters()
        _count_votes(np.asarray(features, float), queries, mask, np.zeros(len(features)), votes)
        return votes / len(queries)

    def _possible_parameters(self) -> Array:
        """Equally likely values of the next draw."""
        out = np.zeros((MONTE_CARLO_DRAWS, self.dim))
        agent = self.state.copy()
        agent.stream = agent.stream ^ np.uint64(0x5DEECE66D)  # not the draws that `select` is about to make
        agent.draw_rows(out)
        return out

    def _new_model(self, *, per_arm: bool = False) -> Model:
        settings = (self._options[name] for name in ("regularization", "forgetting", "solver"))
        return self.build_model(Ridge(self.dim, *settings, per_arm=per_arm))

    def _new_scale(self) -> Scale:
        return Scale(self._options["scale"], self._options["regularization"], self._auto_multiplier)

    def _new_agent(self) -> Agent:
        return Agent(self._new_model(), self._new_scale(), self._epsilon)

    def _header(self) -> dict[str, Any]:
        if self.name is None:
            raise TypeError(f'to be saved, a policy needs a name: class {type(self).__name__}(..., name="...")')
        options = {name: encode_option(value) for name, value in self.options.items()}
        return {"policy": self.name, "dim": self.dim, "options": options}


@compiled
def _count_votes(features: Array, queries: Array, mask: Array, scores: Array, votes: Array) -> None:
    for query in range(len(queries)):
        score_rows(features, 0, len(features), queries[query], scores)
        vote(scores, mask, votes)


_batch = functools.lru_cache(maxsize=4)(Batch)


def encode_option(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"type": type(value).__name__, **dataclasses.asdict(value)}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def build_policy(name: str, dim: int, options: Mapping[str, Any], regularization: float | None = None) -> Policy:
    """A policy from its name and options that may have been through JSON or TOML.

    `regularization` stands in for the default of a policy that has that option.
    """
    cls = POLICIES[check.choice(name, "policy", POLICIES)]
    decoded = dict(options)
    if regularization is not None and "regularization" in inspect.signature(cls).parameters:
        decoded.setdefault("regularization", regularization)
    for option, value in options.items():
        if isinstance(value, dict) and "type" in value:
            kind = OPTION_TYPES[check.choice(value["type"], f"the type of {option}", OPTION_TYPES)]
            decoded[option] = kind(**{field: v for field, v in value.items() if field != "type"})
    return cls(dim, **decoded)
