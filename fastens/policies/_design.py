"""A policy's options, and the compiled parts that are built from them."""

import functools
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Seed, check
from fastens.fits import (
    DEFAULT_REGULARIZATION,
    IDENTITY,
    SOLVERS,
    Fit,
    Prior,
    Regularization,
    Solver,
    SolverName,
    checked_regularization,
)
from fastens.policies._base import BasePolicy
from fastens.policies._exploration import Exploration
from fastens.policies._learner import Learner
from fastens.policies._model import Model, ModelExploration
from fastens.policies._optimist import Optimist, OptimistPlayer
from fastens.policies._options import LATER_OPTIONS, POLICIES, checked_later_option, encode_option, parameters_of
from fastens.policies._scale import TUNED_SHARE, Scale, ScaleLike, checked_scale
from fastens.policies._scorer import Scorer, ScoringPlayer
from fastens.policies._server import SharedServer
from fastens.policies._shared import SharedPlayer
from fastens.policies._tuner import Tuner
from fastens.storage import Packer

_LARGEST_KEPT_BLANK = 2**17  # in numbers that an update touches


class Design(BasePolicy):
    _kind = "policy"
    name: ClassVar[str | None] = None
    _own_options: ClassVar[frozenset[str]] = frozenset()
    _later_options: ClassVar[frozenset[str]] = frozenset(LATER_OPTIONS)  # which an older subclass may not take

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name
        if name is not None:
            if POLICIES.get(name, cls).__module__ != cls.__module__:
                raise ValueError(f"the policy name {name!r} is taken by {POLICIES[name].__qualname__}")
            POLICIES[name] = cls
        if cls.build_model is not Design.build_model:  # written for 1.0, when these names were free
            cls._own_options |= parameters_of(cls) & LATER_OPTIONS.keys()

    def __init__(
        self,
        dim: int,
        *,
        regularization: Regularization = DEFAULT_REGULARIZATION,
        scale: ScaleLike = "auto",
        forgetting: float = 1.0,
        solver: SolverName = "auto",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        dim = check.integer(dim, "dim")
        check.require_memory(48 * dim**2, f"dim={dim}")
        self._refuse_unknown(options.keys() - LATER_OPTIONS.keys())
        for name in options.keys() & LATER_OPTIONS.keys() - self._own_options:
            options[name] = checked_later_option(name, options[name], dim)
        self._options: dict[str, Any] = options | {
            "regularization": checked_regularization(regularization, dim),
            "scale": checked_scale(scale),
            "forgetting": check.number(forgetting, "forgetting", low=1e-6, high=1.0),
            "solver": check.choice(solver, "solver", SOLVERS),
        }
        super().__init__(dim, check.seed_key(seed))

    def build_exploration(self, fit: Fit) -> Exploration:
        """How this policy explores around a fit that has seen no data. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} must define build_exploration(fit)")

    def build_model(self, ridge: Fit) -> Model:
        """What a subclass may define in place of `build_exploration`."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments, apart from the seed, that build a policy like this one."""
        taken = parameters_of(type(self))
        return {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in self._options.items()
            if name not in self._later_options or {name, "**"} & taken
        }

    def __repr__(self) -> str:
        shown = {
            name: f"<{value.size} values>" if isinstance(value, np.ndarray) else repr(value)
            for name, value in self.options.items()
            if name not in LATER_OPTIONS or isinstance(value, np.ndarray) or value != LATER_OPTIONS[name]
        }
        return f"{type(self).__name__}({self.dim}, {', '.join(f'{name}={v}' for name, v in shown.items())})"

    @classmethod
    def _refuse_unknown(cls, names: set[str]) -> None:
        """A constructor that passes `**options` on would swallow a misspelt one. One written for 1.0 still may."""
        is_checked = cls.__init__ is not Design.__init__ and not cls.build_exploration.__module__.startswith("fastens.")
        if is_checked and (unknown := names.difference(*map(parameters_of, cls.__mro__))):
            raise TypeError(f"no constructor of {cls.__name__} has the option {min(unknown)!r}")

    def _option(self, name: str) -> Any:
        is_given = name in self._options and name not in self._own_options
        return self._options[name] if is_given else LATER_OPTIONS[name]

    def _title(self) -> str:
        return type(self).__name__

    def _cost(self) -> int:
        return self.dim

    def _scale_multiplier(self) -> float:
        """The automatic scale is tuned for deviations with covariance V⁻¹."""
        return 1.0

    def _description(self) -> dict[str, Any]:
        return {"dim": self.dim, "options": {name: encode_option(value) for name, value in self._options.items()}}

    def _header(self) -> dict[str, Any]:
        if self.name is None:
            raise TypeError(f'to be saved, a policy needs a name: class {type(self).__name__}(..., name="...")')
        options = {name: encode_option(value) for name, value in self.options.items()}
        return {"policy": self.name, "dim": self.dim, "options": options}

    def _new_fit(self, *, per_arm: bool, draws: bool) -> Fit:
        regularization, forgetting = self._option("regularization"), self._option("forgetting")
        is_auto = isinstance(regularization, str)
        prior = Prior(self.dim, 1.0 if is_auto else regularization, self._option("prior_mean"), forgetting)
        solver = Solver(prior, self._option("solver"), defers=forgetting == 1 and not per_arm, draws=draws)
        return Fit(prior, solver, self._option("link"), forgetting)

    def _new_exploration(self, fit: Fit, *, per_arm: bool) -> Exploration:
        if type(self).build_model is not Design.build_model:
            return ModelExploration(model=self.build_model(fit))
        if not isinstance(exploration := self.build_exploration(fit), Exploration):
            raise TypeError(f"build_exploration must return an Exploration, not {type(exploration).__name__}")
        return exploration

    def _new_learner(self, *, per_arm: bool = False) -> Learner:
        fit = self._new_fit(per_arm=per_arm, draws=False)
        exploration = self._new_exploration(fit, per_arm=per_arm)
        if exploration.needs_factors:
            fit = self._new_fit(per_arm=per_arm, draws=True)
        return Learner(fit, exploration, per_arm=per_arm)

    def _player_parts(self, learner: Learner, kind: type[Scale] = Scale) -> tuple[Any, Tuner, float]:
        tuner = Tuner(learner.fit, self._option("regularization"))
        share = TUNED_SHARE if tuner.is_automatic and kind is Scale and learner.fit.link == IDENTITY else 1.0
        return kind(self._option("scale"), share * self._scale_multiplier()), tuner, self._option("epsilon")

    def _build_player(self) -> SharedPlayer:
        exploration = (learner := self._new_learner()).exploration
        is_optimist, is_scorer = isinstance(exploration, Optimist), isinstance(exploration, Scorer)
        kind = OptimistPlayer if is_optimist else ScoringPlayer if is_scorer else SharedPlayer
        return kind(learner, *self._player_parts(learner))

    def _new_player(self) -> Any:
        return packer.blank.copy() if (packer := self._packer()) else self._build_player()

    def _new_server(self, player: Any) -> SharedServer:
        return SharedServer(player, self.dim, self.dim)

    def _packer(self) -> Packer | None:
        """Building a player takes a millisecond, so small ones that their options settle share a blank."""
        if not type(self).__module__.startswith("fastens.") or self.dim * self._cost() > _LARGEST_KEPT_BLANK:
            return None
        try:
            kept = _packers(self.name, self.dim, *self._options.items())
        except TypeError:  # an option is an array
            return None
        if not kept:
            kept.append(Packer(self._build_player()))
        return kept[0]


@functools.lru_cache(maxsize=32)
def _packers(*design: Any) -> list[Packer]:
    return []
