"""Linear ensemble sampling."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np

from fastens import theory
from fastens._runtime import Array, check, inlined, require
from fastens.fits import Observation, RidgeFit
from fastens.kernels import random
from fastens.kernels.random import LAW_VARIANCES, LAWS
from fastens.policies._exploration import Exploration
from fastens.policies._gaussian_sums import GaussianSums
from fastens.policies._inspection import possible_parameters
from fastens.policies._members import SolvedMembers, TiledSums
from fastens.policies._options import OPTION_TYPES, Options
from fastens.policies._policy import Floats, Policy, refuse_window
from fastens.policies._scale import ConfidenceScale
from fastens.storage import reduce_by_name

_LONGEST_LOG = 44  # log(e + t) for any t that fits in int64


@dataclass(frozen=True)
class GrowingSize:
    """An `ensemble_size` for an unknown horizon: ⌈multiplier · d · log(e + t)⌉ Gaussian members after t rows.

    Examples
    --------
    >>> import fastens as fe
    >>> fe.EnsembleSampling(3, perturbation="gaussian", ensemble_size=fe.GrowingSize(2)).ensemble_size
    6
    """

    multiplier: float = 1.0

    __reduce_ex__ = reduce_by_name

    def __post_init__(self) -> None:
        object.__setattr__(self, "multiplier", check.number(self.multiplier, "multiplier", low=1e-6, high=1e12))


OPTION_TYPES["GrowingSize"] = GrowingSize


class Ensemble(Exploration):
    saved: ClassVar = {"members": ("members",), "sums": ("",)}

    sums: Any
    growth: float
    target_sd: float
    initial_sd: float  # of S₀, in units of the prior's

    def check(self) -> None:
        is_fixed = self.growth == 0
        require((self.members >= np.where(is_fixed, self.sums.count, 1)) & (self.members <= self.sums.count), "members")

    @inlined
    def start(self, fit: RidgeFit, stream: Array) -> None:
        self.sums.draw_initial(fit, stream, self.initial_sd)

    @inlined
    def member(self, fit: RidgeFit, number: int, out: Array) -> None:
        self._signed_member(fit, number, 1.0, out)

    @inlined
    def deviate(self, fit: RidgeFit, stream: Array, out: Array) -> None:
        """The sign goes on before the solve, where nothing waits for it."""
        number, sign = self._draw_member(stream)
        following = int(random.second_uniform(stream) * (self.signs * self.members))  # the first word breaks ties
        self.sums.expect(following - self.members * (following >= self.members))
        self._signed_member(fit, number, sign, out)

    @inlined
    def _signed_member(self, fit: RidgeFit, number: int, sign: float, out: Array) -> None:
        sums = self.sums
        if sums.is_solved(fit):
            sums.read(number, sign, out)
        else:
            sums.read(number, sign, sums.work)
            fit.solve(sums.work, out)

    @inlined
    def _write_members(self, fit: RidgeFit, out: Array, panel: Array) -> None:
        """A solve by the factors mostly waits for its own results, so many go side by side."""
        for number in range(len(out)):
            self.sums.read(number, 1.0, out[number])
        if not self.sums.is_solved(fit):
            fit.solve_rows(out, panel)

    @inlined
    def observe(self, fit: RidgeFit, seen: Observation, stream: Array) -> None:
        self.sums.add(fit, seen.row, self.initial_sd / self.target_sd if seen.is_prior else 1.0, seen._ratio)
        if self.growth > 0.0:
            self.members = min(self.sums.count, math.ceil(self.growth * math.log(math.e + fit.steps)))

    @inlined
    def discount(self, fit: RidgeFit, factor: float) -> None:
        self.sums.discount(fit, factor)

    @inlined
    def redraw(self, fit: RidgeFit, root: Array, stream: Array) -> None:
        excess = math.sqrt(max(self.initial_sd**2 - self.target_sd**2, 0.0))
        self.sums.redraw(fit, root, stream, self.target_sd, excess)

    @inlined
    def _member_sd(self) -> float:
        return self.target_sd

    @inlined
    def _reseed(self, stream: Array) -> None:
        self.sums.reseed(stream)

    @inlined
    def _after_factoring(self, fit: RidgeFit) -> None:
        self.sums.after_factoring(fit)

    @inlined
    def _settle(self) -> int:
        return self.sums.settle()


class EnsembleSampling(Policy, name="ensemble"):
    """Linear ensemble sampling (Janz, Litvak and Szepesvári, 2024): act on θ̂ ± scale · V⁻¹S_J for a random J.

    Each of the m members keeps a sum of the rows x_i, multiplied by random numbers U_ij, its targets. With a random
    start S₀_j, that is S_j = S₀_j + Σ U_ij x_i.

    A step costs O(d² + md); Gaussian members catch up only when drawn, which makes it O(d² log m).

    Parameters
    ----------
    dim
        The length of θ.
    ensemble_size
        m, the number of members. With Gaussian targets it may be a `GrowingSize` (the paper's Remark 3).
    perturbation
        The distribution of the targets: "uniform" on [−1, 1], "gaussian", "rademacher" (±1) or "ternary" (−1, 0 or 1).
    symmetric
        Whether a member is used with a random sign (Remark 9).
    algorithm
        The paper's Algorithm 1, or its Algorithm 2, which keeps the members' parameter vectors in place of their sums.
        With the same scale and seed they choose alike, up to rounding.
    **options
        Those of every policy: see `fastens.extend.Policy`.

    Examples
    --------
    >>> import numpy as np, fastens as fe
    >>> policy, actions = fe.EnsembleSampling(3, seed=0), np.eye(3)
    >>> chosen = policy.select(actions)
    >>> policy.update(actions[chosen], 1.0)
    >>> policy.members().shape
    (256, 3)
    """

    def __init__(
        self,
        dim: int,
        *,
        ensemble_size: int | GrowingSize = 128,
        perturbation: Literal["uniform", "gaussian", "rademacher", "ternary"] = "uniform",
        symmetric: bool = True,
        algorithm: Literal[1, 2] = 1,
        **options: Unpack[Options],
    ) -> None:
        law = check.choice(perturbation, "perturbation", LAWS)
        if not isinstance(ensemble_size, GrowingSize):
            ensemble_size = check.integer(ensemble_size, "ensemble_size")
        elif law != "gaussian":
            raise ValueError('a GrowingSize needs perturbation="gaussian"')
        super().__init__(
            dim,
            ensemble_size=ensemble_size,
            perturbation=law,
            symmetric=check.flag(symmetric, "symmetric"),
            algorithm=check.integer(algorithm, "algorithm", high=2),
            **options,
        )
        self._require_room(self._capacity())
        refuse_window(self)

    @classmethod
    def from_theorem(cls, dim: int, *, horizon: int, delta: float = 0.05, **options: Any) -> Self:
        """A policy with the constants of the paper's Theorem 1, which explores far too much for practical use.

        It has λ = 5, the theorem's m, and 7 times the confidence radius β_t as its scale. With `algorithm=2`, the
        scale is constant, at 7 times `fastens.theory.beta_bound`.

        Parameters
        ----------
        dim, **options
            As for `EnsembleSampling`. They override the theorem's constants.
        horizon
            The number of rounds that the guarantee is to cover.
        delta
            The theorem's confidence parameter δ.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.EnsembleSampling.from_theorem(2, horizon=1000).ensemble_size
        10001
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
        """The original ensemble sampling of Lu and Van Roy (2017), with Gaussian targets and no random sign.

        Parameters
        ----------
        dim, **options
            As for `EnsembleSampling`.
        noise
            σ, the sd of the noise, which becomes the scale.
        prior_variance
            The prior variance of each entry of θ. The regularization is σ² over this.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.EnsembleSampling.lu_van_roy(2, noise=2, prior_variance=8).regularization
        0.5
        """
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
        """The number of members at present."""
        with self._lock:
            size = self._options["ensemble_size"]
            return self._started().posterior.exploration.members if isinstance(size, GrowingSize) else size

    def members(self) -> Floats:
        """The vectors that the next `select` draws from: m rows with the sign +, then m with − if symmetric.

        Under the automatic prior, choices are uniform until two rows have been learnt.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.EnsembleSampling(3, ensemble_size=5).members().shape
        (10, 3)
        """
        self._layout.require_dense("members")
        return possible_parameters(self)

    def grow(self, ensemble_size: int) -> None:
        """Add Gaussian members up to `ensemble_size`, with the law they would have had from the start.

        Parameters
        ----------
        ensemble_size
            The new m.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.EnsembleSampling(3, perturbation="gaussian", ensemble_size=8)
        >>> policy.grow(32)
        >>> policy.ensemble_size
        32
        """
        self._layout.require_dense("grow")
        with self._lock:
            if self._options["perturbation"] != "gaussian" or isinstance(self._options["ensemble_size"], GrowingSize):
                raise ValueError('grow needs perturbation="gaussian" and a fixed ensemble_size')
            size = check.integer(ensemble_size, "ensemble_size", low=self.ensemble_size)
            self._require_room(size)
            if size > self.ensemble_size:
                bigger = self._twin()
                bigger._options["ensemble_size"] = size
                self._replace_state(_grown(self._started().copy(), bigger._new_state()), bigger._options)

    def build_exploration(self, fit: Any) -> Ensemble:
        return self._ensemble(solved=self._options["algorithm"] == 2)

    def _exploration_for_arms(self, exploration: Exploration) -> Exploration:
        """Arms keep their members solved, as a round reads one of each."""
        if type(exploration) is not Ensemble:
            return exploration
        if exploration.growth:
            raise ValueError("PerArm needs a fixed ensemble_size")
        return self._ensemble(solved=True)

    def _ensemble(self, *, solved: bool) -> Ensemble:
        options, size = self._options, self._options["ensemble_size"]
        law = LAWS.index(options["perturbation"])
        kind: Any = SolvedMembers if solved else GaussianSums if law == random.GAUSSIAN else TiledSums
        target_sd = math.sqrt(LAW_VARIANCES[law])
        growth = size.multiplier * self.dim if isinstance(size, GrowingSize) else 0.0
        return Ensemble(
            members=math.ceil(growth) or size,
            symmetric=options["symmetric"],
            growth=growth,
            target_sd=target_sd,
            initial_sd=target_sd if isinstance(options["scale"], str) else 1.0,
            sums=kind(self._capacity(), self.dim, law),
        )

    def _scale_multiplier(self) -> float:
        return 1 / math.sqrt(LAW_VARIANCES[LAWS.index(self._options["perturbation"])])

    def _capacity(self) -> int:
        """A growing ensemble holds all its future members from the start; one that is never read costs little."""
        size = self._options["ensemble_size"]
        return math.ceil(size.multiplier * self.dim * _LONGEST_LOG) if isinstance(size, GrowingSize) else size

    def _require_room(self, count: int) -> None:
        copies = 16 if self._options["perturbation"] == "gaussian" else 4
        check.require_memory(8 * copies * count * (self._layout.stored_dim(self.dim) + 4), f"ensemble_size={count}")

    def _cost(self) -> int:
        return self.dim + self._capacity()


def _grown(old: Any, new: Any) -> Any:
    """Give a larger ensemble the old fit and members. Each new S_j is a draw from N(0, V)."""
    posterior, fit = new.posterior, old.posterior.fit
    new.stream, new.steps, new.refitter = old.stream, old.steps, old.refitter
    posterior.stream, posterior.fit = old.posterior.stream, fit
    fit.write_root(root := np.zeros((fit.theta.size, fit.theta.size)))
    source, target = old.posterior.exploration.sums, posterior.exploration.sums
    posterior.exploration.redraw(fit, root, posterior.stream)
    target.reseed(posterior.stream)
    source.flush()
    target.vectors[: source.count] = source.vectors[: source.count] * getattr(source, "decay", 1.0)
    return new
