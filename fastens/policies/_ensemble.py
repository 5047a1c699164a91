"""Linear ensemble sampling."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastens import theory
from fastens._runtime import Array, check, compiled, inlined
from fastens.kernels import random
from fastens.kernels.products import combine, dot, rescale
from fastens.kernels.random import LAW_VARIANCES, LAWS
from fastens.policies._agent import Agent
from fastens.policies._members import GaussianSums, SolvedMembers, TiledSums
from fastens.policies._model import Model
from fastens.policies._policy import OPTION_TYPES, Policy
from fastens.policies._ridge import Ridge
from fastens.policies._scale import ConfidenceScale


@dataclass(frozen=True)
class GrowingSize:
    """An `ensemble_size` for an unknown horizon: ⌈multiplier · d · log(e + t)⌉ Gaussian members after t rows."""

    multiplier: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "multiplier", check.number(self.multiplier, "multiplier", low=1e-6, high=1e12))


OPTION_TYPES["GrowingSize"] = GrowingSize
_LONGEST_LOG = 44  # log(e + t) for any t that fits in int64


class Ensemble(Model):
    saved = ("members",)

    members: Any
    count: int
    growth: float
    signs: int
    initial_sd: float
    prior_factor: float  # makes a target of the prior's rows as large as S₀ is

    @compiled
    def start(self, stream: Array) -> None:
        self.members.start(stream, self.initial_sd, self.ridge)

    @inlined
    def size(self) -> int:
        if self.growth == 0.0:
            return self.count
        return min(self.count, math.ceil(self.growth * math.log(math.e + self.ridge.steps)))

    @inlined
    def variants(self) -> int:
        return self.signs * self.size()

    @inlined
    def _read(self, variant: int, out: Array) -> float:
        """Returns the factor, with its sign, that makes `out` the deviation."""
        size = self.size()
        negative = variant >= size
        return self.members.read(variant - size * negative, self.ridge, out) * (1.0 - 2.0 * negative)

    @inlined
    def draw(self, scale: float, stream: Array) -> None:
        factor = self._read(random.below(stream, self.variants()), self.parameter)
        combine(self.parameter, scale * factor, self.parameter, self.ridge.theta)

    @inlined
    def bonus(self, x: Array, variant: int, stream: Array) -> float:
        return self._read(variant, self.parameter) * dot(x, self.parameter)

    @inlined
    def absorb(self, x: Array, is_prior: bool) -> None:
        self.members.add(self.ridge, x, self.prior_factor if is_prior else 1.0)

    @inlined
    def discount(self, factor: float) -> None:
        self.members.discount(factor)

    @compiled
    def list_members(self, scale: float, weight_of_theta: float, out: Array) -> None:
        rescale(self.prior, weight_of_theta, self.ridge.theta)
        for variant in range(len(out)):
            factor = self._read(variant, out[variant])
            combine(out[variant], scale * factor, out[variant], self.prior)


class EnsembleSampling(Policy, name="ensemble"):
    """Linear ensemble sampling (Janz, Litvak and Szepesvári, 2024): act on θ̂ ± scale · V⁻¹S_J for a random J.

    Member j keeps S_j = S₀_j + Σ U_ij x_i, whose targets U follow `perturbation`. `symmetric=False` drops the
    sign. `algorithm=2` keeps the parameter vectors themselves, and makes the same choices on the same draws.
    A step costs O(d² + md); Gaussian members catch up only when drawn, which makes it O(d² log m).
    """

    def __init__(
        self,
        dim: int,
        *,
        ensemble_size: int | GrowingSize = 128,
        perturbation: str = "uniform",
        symmetric: bool = True,
        algorithm: int = 1,
        regularization: float = 0.2,
        scale: Any = "auto",
        forgetting: float = 1.0,
        solver: str = "auto",
        seed: Any = None,
    ) -> None:
        check.choice(perturbation, "perturbation", LAWS)
        if not isinstance(ensemble_size, GrowingSize):
            ensemble_size = check.integer(ensemble_size, "ensemble_size")
        elif perturbation != "gaussian":
            raise ValueError('a GrowingSize needs perturbation="gaussian"')
        super().__init__(
            dim,
            ensemble_size=ensemble_size,
            perturbation=perturbation,
            symmetric=check.flag(symmetric, "symmetric"),
            algorithm=check.integer(algorithm, "algorithm", high=2),
            regularization=regularization,
            scale=scale,
            forgetting=forgetting,
            solver=solver,
            seed=seed,
        )
        self._require_room(self._capacity())
        self._target_sd = math.sqrt(LAW_VARIANCES[LAWS.index(perturbation)])
        self._auto_multiplier = 1 / self._target_sd

    @classmethod
    def from_theorem(cls, dim: int, *, horizon: int, delta: float = 0.05, **options: Any) -> Self:
        """The λ = 5, m and r_t = 7β_t of Theorem 1; with `algorithm=2`, the constant r = 7β̃_T.

        They carry the paper's guarantee, and explore far too much for practical use. `options` override them.
        """
        regularization = check.number(options.pop("regularization", 5.0), "regularization", low=5.0)
        setting: dict[str, Any] = {"horizon": horizon, "delta": delta, "regularization": regularization}
        scale: Any = ConfidenceScale(delta=delta, multiplier=7.0)
        if options.get("algorithm") == 2:
            scale = 7 * theory.beta_bound(dim, **setting)
        chosen = {"ensemble_size": theory.ensemble_size(dim, **setting), "scale": scale}
        return cls(dim, regularization=regularization, **(chosen | options))

    @classmethod
    def lu_van_roy(cls, dim: int, *, noise: float = 1.0, prior_variance: float = 1.0, **options: Any) -> Self:
        """The original of Lu and Van Roy (2017): Gaussian targets, no sign, r = σ and λ = σ² / prior variance."""
        noise = check.number(noise, "noise", open_low=True)
        regularization = noise**2 / check.number(prior_variance, "prior_variance", open_low=True)
        return cls(
            dim,
            perturbation="gaussian",
            symmetric=False,
            scale=noise,
            regularization=regularization,
            **options,
        )

    @property
    def ensemble_size(self) -> int:
        """The present m."""
        size = self._options["ensemble_size"]
        with self._lock:
            return self.state.model.size() if isinstance(size, GrowingSize) else size

    def members(self) -> Array:
        """The vectors that the next `select` draws from: m rows with the sign +, then m with − if symmetric."""
        with self._lock:
            return self._listed(self.state.model.variants(), self.state.radius(), 1.0)

    def grow(self, ensemble_size: int) -> None:
        """Add Gaussian members up to `ensemble_size`, with the law they would have had from the start.

        It replaces `state`, so take that again afterwards.
        """
        with self._lock:
            if self._options["perturbation"] != "gaussian" or isinstance(self._options["ensemble_size"], GrowingSize):
                raise ValueError('grow needs perturbation="gaussian" and a fixed ensemble_size')
            count = self.ensemble_size
            size = check.integer(ensemble_size, "ensemble_size", low=count)
            self._require_room(size)
            if size == count:
                return
            bigger = self._twin()
            bigger._options = self._options | {"ensemble_size": size}
            old, new = self.state.copy(), bigger._new_agent()
            _carry_over(old, new, count)
            self._options = bigger._options
            self._replace_agent(new)

    def build_model(self, ridge: Ridge) -> Ensemble:
        options, size = self._options, self._options["ensemble_size"]
        law = LAWS.index(options["perturbation"])
        kind: Any = GaussianSums if law == random.GAUSSIAN else TiledSums
        per_arm = ridge.tracks_gain
        if options["algorithm"] == 2 or per_arm:
            kind, ridge.tracks_gain = SolvedMembers, 1
        if per_arm and isinstance(size, GrowingSize):
            raise ValueError("PerArm needs a fixed ensemble_size")
        initial = 1.0
        if isinstance(options["scale"], str):
            # S₀ follows the size of the targets. It is wider for few features, as each then carries more of θ*.
            initial = self._target_sd * max(1.2, math.sqrt(28 / self.dim))
        return Ensemble(
            ridge,
            count=self._capacity(),
            growth=size.multiplier * self.dim if isinstance(size, GrowingSize) else 0.0,
            signs=1 + options["symmetric"],
            initial_sd=initial * math.sqrt(ridge.regularization),
            prior_factor=initial / self._target_sd,
            members=kind(self._capacity(), self.dim, law),
        )

    def _capacity(self) -> int:
        """A growing ensemble holds all its future members from the start; one that is never read costs little."""
        size = self._options["ensemble_size"]
        return math.ceil(size.multiplier * self.dim * _LONGEST_LOG) if isinstance(size, GrowingSize) else size

    def _require_room(self, count: int) -> None:
        copies = 16 if self._options["perturbation"] == "gaussian" else 4
        check.require_memory(8 * copies * count * (self.dim + 4), f"ensemble_size={count}")

    def _cost(self) -> int:
        return self.dim + self._capacity()

    def _listed(self, count: int, scale: float, weight_of_theta: float) -> Array:
        model = self.state.model.copy()  # reading makes members catch up
        out = np.zeros((count, model.parameter.size))
        model.list_members(scale, weight_of_theta, out)
        return out[:, : self.dim].copy()

    def _deviations(self) -> Array:
        """V⁻¹S_j for each member."""
        with self._lock:
            return self._listed(self.ensemble_size, 1.0, 0.0)

    def _possible_parameters(self) -> Array:
        return self.members()


def _carry_over(old: Agent, new: Agent, count: int) -> None:
    """Give a larger ensemble the old fit and members. Each new S_j is a draw from N(0, V)."""
    ridge, source, target = old.model.ridge, old.model.members, new.model.members
    source.flush()
    new.stream, new.model.ridge = old.stream, ridge
    target.start(new.stream, 1.0, ridge)
    draws = np.zeros((len(target.vectors) - count, ridge.dim))
    random.fill_normal(new.stream, draws.reshape(-1), 1.0)
    root, solved = ridge.root(), isinstance(target, SolvedMembers)
    target.vectors[:count] = source.vectors[:count] * (1.0 if solved else source.decay)
    target.vectors[count:, : ridge.dim] = np.linalg.solve(root, draws.T).T if solved else draws @ root
