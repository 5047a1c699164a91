"""The estimate θ̂ that every policy explores around."""

import math
from typing import ClassVar

import numpy as np

from fastens._runtime import (
    Array,
    State,
    borrow,
    call_kernel,
    compiled,
    inlined,
    kernel_address,
    outlined,
    require,
    shared,
)
from fastens.fits._links import IDENTITY, LINKS, REWARD_RANGES, Link, implicit_step, mean_and_slope
from fastens.fits._prior import Prior
from fastens.fits._solver import Solver
from fastens.kernels import random
from fastens.kernels.factors import divide_by_roots, follow_turns
from fastens.kernels.products import combine, copy, divide, dot, rescale
from fastens.kernels.simd import padded

_LEAST_VARIANCE = 1e-290  # of a row that can move the fit


class Observation(State):
    """What the fit has just learnt from.

    `x` and `reward` are as given, and `residual` is the reward less what the fit expected. V has gained
    `row` rowᵀ, where `row` is x times the root of `weight` and of the link's slope. If `is_prior`, this is no
    data but a part of the prior that forgetting has worn away.
    """

    x: Array
    row: Array
    reward: float
    weight: float
    residual: float
    is_prior: int
    target: float  # what θ̂ is fitted to in `row`
    constant: float  # the same for a reward of 1
    error: float  # as `Solver.follow` gives it
    baseline_error: float
    scratch: Array

    def __init__(self, dim: int) -> None:
        numbers = dict.fromkeys(("reward", "weight", "residual", "target", "constant", "error", "baseline_error"), 0.0)
        nothing = shared(np.zeros(0))
        super().__init__(x=nothing, row=nothing, is_prior=0, **numbers, scratch=np.zeros(padded(dim)))

    @inlined
    def set(self, x: Array, reward: float, weight: float, residual: float, root: float) -> None:
        borrow(self, "x", x)
        borrow(self, "row", x if root == 1.0 else self.scratch)
        if root != 1.0:
            rescale(self.scratch, root, x)
        self.reward, self.weight, self.residual, self.is_prior = reward, weight, residual, 0
        self.target, self.constant = root * reward, root


class Tally(State):
    """Sums over the rows, for estimating the noise. All but `potential` are forgotten with them."""

    mass: float  # the number of rows of positive weight
    energy: float  # Σ y²
    squares: float  # Σ e² / (1 + xᵀV⁻¹x), over residuals e taken before each update
    prior_squares: float  # the same over restored rows of the prior
    potential: float  # Σ xᵀV⁻¹x, each taken before its update

    def __init__(self) -> None:
        super().__init__(**dict.fromkeys(("mass", "energy", "squares", "prior_squares", "potential"), 0.0))

    def check(self) -> None:
        require(np.minimum(self.mass, self.squares) >= 0, "mass or squares")

    @inlined
    def objective(self) -> float:
        """The least value of the sum of squared errors plus the prior's penalty."""
        return self.squares + self.prior_squares

    @inlined
    def count(self, weight: float, variance: float, target: float, error: float) -> None:
        """A row of data."""
        if weight > 0.0:
            self.potential += variance
            self.mass += 1.0
            self.energy += target * target
            self.squares += error * error

    @inlined
    def discount(self, factor: float) -> None:
        self.mass *= factor
        self.energy *= factor
        self.squares *= factor
        self.prior_squares *= factor


class Fit(State):
    """V = Λ + Σ xxᵀ and θ̂ = V⁻¹(Λ · prior mean + Σ yx), or their online Laplace approximations under a link.

    An exploration may use `dim`, `steps`, `theta`, `mean`, `variance`, `solve` and `draw`. Vectors are padded with
    zeros to a multiple of four.
    """

    saved: ClassVar = {
        **dict.fromkeys(("theta", "rotated"), ("dim",)),
        **dict.fromkeys(("steps", "solver", "prior", "tally"), ()),
    }

    dim: int
    steps: int
    theta: Array
    rotated: Array  # Uθ̂, once V is factored
    lags: int  # whether a row waits, in the solver's `work`; never so outside compiled code
    waiting_target: float
    waiting_weight: float
    link: int
    stepper: int  # the address of `_step_under_link`, which only a fit with a link compiles
    least_reward: float
    greatest_reward: float
    forgetting: float
    solver: Solver
    prior: Prior
    tally: Tally

    def __init__(self, prior: Prior, solver: Solver, link: Link, forgetting: float) -> None:
        least, greatest = REWARD_RANGES[LINKS.index(link)]
        super().__init__(
            **{
                "dim": prior.dim,
                "steps": 0,
                "lags": 0,
                "stepper": 0,
                "link": LINKS.index(link),
                "forgetting": forgetting,
            },
            **{"least_reward": least, "greatest_reward": greatest, "waiting_target": 0.0, "waiting_weight": 0.0},
            theta=prior.mean,
            rotated=solver.matrix @ prior.mean * solver.factored,
            tally=Tally(),
            prior=prior,
            solver=solver,
        )
        if self.link != IDENTITY:
            self.stepper = kernel_address(Fit._step_under_link, self._numba_type_, Observation(0)._numba_type_)

    def check(self) -> None:
        require(np.logical_and(self.steps >= 0, self.steps < 2**62), "steps")

    @inlined
    def mean(self, x: Array) -> float:
        """The expected reward."""
        return mean_and_slope(self.link, dot(x, self.theta))[0]

    @inlined
    def variance(self, x: Array) -> float:
        """xᵀV⁻¹x."""
        return self.solver.variance_of(x)

    @inlined
    def solve(self, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        if self.lags:
            copy(out, vector)
            self._add_waiting(out)
            divide(out, self.solver.pivots)
            self.substitute_with(out)
        else:
            self.solver.solve(vector, out)

    @inlined
    def draw(self, stream: Array, out: Array) -> None:
        """One draw from N(0, V⁻¹)."""
        random.draw_normals(stream, out, self.dim)
        self.colour(out)

    @inlined
    def colour(self, white: Array) -> None:
        if self.lags:
            self._add_waiting(self.theta[:0])
            divide_by_roots(white, self.solver.pivots)
            self.substitute_with(white)
        else:
            self.solver.colour(white)

    @inlined
    def catch_up(self) -> None:
        """Take the row that waits."""
        if self.lags:
            self._add_waiting(self.theta[:0])
            self.substitute_with(self.theta)

    @inlined
    def put_off(self, seen: Observation) -> None:
        """Have a row of data wait for the next pass over the factors, which can then serve a draw too."""
        if self.lags:
            self._add_waiting(self.theta[:0])
        copy(self.solver.work, seen.row)
        self.lags, self.waiting_target, self.waiting_weight = 1, seen.target, seen.weight

    @outlined
    def _add_waiting(self, vector: Array) -> None:
        """On the way, multiply `vector`, unless empty, by the new U⁻ᵀ. `theta` is left for `substitute_with`."""
        solver = self.solver
        squares = dot(solver.work, solver.work)
        solver.record(solver.add_work(1.0, vector), squares, 1.0)
        error = solver.shrink * follow_turns(solver.turns, self.rotated, self.waiting_target)
        self.tally.count(self.waiting_weight, solver.variance, self.waiting_target, error)
        self.lags = 0

    @inlined
    def substitute_with(self, vector: Array) -> None:
        """Solve for θ̂ in the pass that multiplies a vector by U⁻¹, which spares it a pass of its own."""
        copy(self.theta, self.rotated)
        self.solver.substitute(vector, self.theta)

    @inlined
    def weigh(self, seen: Observation, x: Array, reward: float, weight: float) -> None:
        """Describe a row in `seen`, ready for V to take it."""
        if self.link == IDENTITY:
            seen.set(x, reward, weight, reward - dot(x, self.theta), math.sqrt(weight))
        else:
            seen.set(x, reward, weight, 0.0, 1.0)
            call_kernel(self.stepper, (self, seen))

    @outlined
    def _step_under_link(self, seen: Observation) -> None:
        """θ̂ moves here and not in `follow`, because the target that would move it as far can overflow."""
        x, reward, weight, direction = seen.x, seen.reward, seen.weight, seen.scratch
        self.solve(x, direction)
        variance = max(dot(x, direction), _LEAST_VARIANCE)
        shift, slope, residual = implicit_step(
            self.link, dot(x, self.theta), max(weight * variance, _LEAST_VARIANCE), reward
        )
        if weight * variance > _LEAST_VARIANCE:
            combine(self.theta, shift / variance, direction, self.theta)
        seen.set(x, reward, weight, residual, math.sqrt(weight * slope))

    @outlined
    def weigh_prior(self, seen: Observation, number: int, share: float) -> None:
        """As `weigh`, for a share of one of the prior's rows. A negative share takes it away."""
        row, direction = seen.scratch, self.solver.work
        reward = self.prior.write_row(number, abs(share), row)
        seen.set(row, reward, 1.0, reward - dot(row, self.theta), 1.0)
        seen.is_prior, seen.constant = 1, 0.0
        if self.link != IDENTITY:
            self.solve(row, direction)
            combine(
                self.theta, seen.residual / (math.copysign(1.0, share) + dot(row, direction)), direction, self.theta
            )

    @inlined
    def follow(self, seen: Observation, sign: float) -> float:
        """Bring the tally and θ̂ up to date with V, but for `substitute_with`. Returns `Solver.follow`'s error."""
        target = error = 0.0
        if self.link == IDENTITY:
            target, error = seen.target, self.solver.follow(self.theta, self.rotated, seen.row, seen.target)
        if seen.is_prior:
            self.tally.prior_squares += sign * error * error
        else:
            self.tally.count(seen.weight, self.solver.variance, target, error)
        return error

    @compiled
    def discount(self, factor: float) -> None:
        """Multiply the weight of everything by `factor`, the prior's rows included."""
        self.solver.discount(factor)
        self.tally.discount(factor)
        rescale(self.prior.shares, factor, self.prior.shares)


class Baseline(State):
    """The fit to a reward that is always 1. With it, θ̂ and the tally can be had for rewards less any centre."""

    saved: ClassVar = {"theta": ("dim",), "rotated": ("dim",), "products": (), "squares": ()}

    dim: int  # 0 if none is kept
    theta: Array
    rotated: Array
    products: float  # of its errors with those of the fit
    squares: float

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim, products=0.0, squares=0.0, theta=np.zeros(padded(dim)), rotated=np.zeros(padded(dim)))

    @inlined
    def follow(self, fit: Fit, seen: Observation, fit_error: float, sign: float) -> float:
        error = fit.solver.follow(self.theta, self.rotated, seen.row, seen.constant)
        if fit.solver.factored:
            copy(self.theta, self.rotated)
            fit.substitute_with(self.theta)
        self.products += sign * error * fit_error
        self.squares += sign * error * error
        return error

    @inlined
    def discount(self, factor: float) -> None:
        self.products *= factor
        self.squares *= factor
