"""A fit and its exploration, kept in step."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, call_kernel, compiled, inlined, kernel_address, outlined, require
from fastens.fits import BLOCK, BLOCKS_FROM_DIM, IDENTITY, Baseline, Block, Fit, Observation
from fastens.kernels import random
from fastens.kernels.products import copy_row, dot, rescale
from fastens.policies._exploration import Exploration

_DEEPEST_DISCOUNT = 1e-3  # at one go, before the prior is restored: members lose a share of their digits
_FORGOTTEN = 1e-300


@inlined
def _follow(fit: Fit, baseline: Baseline, seen: Observation, sign: float) -> None:
    seen.error = fit.follow(seen, sign)
    if baseline.dim:
        seen.baseline_error = baseline.follow(fit, seen, seen.error, sign)
    elif fit.solver.factored and fit.link == IDENTITY:
        fit.substitute_with(fit.theta)


@outlined
def _add_row(fit: Fit, baseline: Baseline, seen: Observation, squares: float, sign: float) -> None:
    """Apart from the exploration, so that all policies share its code."""
    fit.solver.add(seen.row, squares, sign)
    _follow(fit, baseline, seen, sign)


class Learner(State):
    saved: ClassVar = dict.fromkeys(("fit", "baseline", "exploration", "stream"), ())

    fit: Fit
    baseline: Baseline
    exploration: Any
    stream: Array  # for `observe`, so that learning leaves the draws of choices alone
    seen: Observation
    forgetter: int  # the address of `_forget`, which only a learner that forgets compiles
    takes_blocks: int
    may_lag: int  # whether `learn` may put a row off until the next draw

    def __init__(self, fit: Fit, exploration: Exploration, *, per_arm: bool) -> None:
        is_plain = fit.link == IDENTITY and fit.forgetting == 1 and exploration._follows_blocks and not per_arm
        super().__init__(
            takes_blocks=is_plain and fit.dim >= BLOCKS_FROM_DIM,
            may_lag=is_plain,
            forgetter=0,
            stream=random.new_stream(),
            seen=Observation(fit.dim),
            baseline=Baseline(fit.dim * (per_arm and fit.link == IDENTITY)),
            fit=fit,
            exploration=exploration,
        )
        if fit.prior.restored:
            self.forgetter = kernel_address(Learner._forget, self._numba_type_)

    def check(self) -> None:
        solver = self.fit.solver
        require(solver.factored | solver.forced | (not self.exploration.needs_factors), "factored")

    def root(self) -> Array:
        """The upper triangular R with V = RᵀR."""
        solver = self.fit.solver
        solver.write_root(out := np.zeros_like(solver.matrix))
        return out[: solver.dim, : solver.dim]

    @inlined
    def start(self, stream: Array) -> None:
        random.seed(self.stream, stream[0], stream[1], 2)
        if self.fit.steps == 0:
            self.exploration.start(self.fit, stream)
        else:
            self.exploration._reseed(self.stream)

    @inlined
    def learn(self, x: Array, reward: float, weight: float) -> None:
        """The fit must `catch_up` before anything but a draw reads it."""
        fit = self.fit
        if fit.prior.restored:
            call_kernel(self.forgetter, (self,))
        fit.weigh(self.seen, x, reward, weight)
        fit.steps += 1
        if self.may_lag and fit.solver.factored:
            fit.put_off(self.seen)
        else:
            self._add(1.0)
        self._observe()

    @compiled
    def _add(self, sign: float) -> None:
        solver, row = self.fit.solver, self.seen.row
        squares = dot(row, row)
        if sign > 0.0 and solver.must_factor(squares, self.fit.tally.mass, 1.0):
            self.factor()
        _add_row(self.fit, self.baseline, self.seen, squares, sign)

    @compiled
    def _observe(self) -> None:
        self.exploration.observe(self.fit, self.seen, self.stream)

    @outlined
    def factor(self) -> None:
        fit, baseline = self.fit, self.baseline
        fit.solver.factor()
        fit.solver.rotate(fit.theta, fit.rotated)
        if baseline.dim:
            fit.solver.rotate(baseline.theta, baseline.rotated)
        self.exploration._after_factoring(fit)

    @outlined
    def _forget(self) -> None:
        fit, restored = self.fit, self.fit.prior.restored
        self._discount(fit.forgetting)
        for turn in range(restored):
            number = (fit.steps % fit.dim * restored + turn) % fit.dim
            self._restore_prior(number, fit.dim / restored * (1.0 - fit.forgetting))

    @outlined
    def _discount(self, factor: float) -> None:
        self.fit.discount(factor)
        self.baseline.discount(factor)
        self.exploration.discount(self.fit, factor)

    @outlined
    def _restore_prior(self, number: int, share: float) -> None:
        self.fit.weigh_prior(self.seen, number, share)
        self.fit.prior.shares[number] += share
        self._add(1.0)
        self._observe()

    @outlined
    def level_prior(self) -> None:
        """Give each row of the prior a share of exactly 1 in a factored V. Members keep their noise."""
        shares = self.fit.prior.shares
        for number in range(self.fit.dim):
            self.fit.weigh_prior(self.seen, number, 1.0 - shares[number])
            self._add(math.copysign(1.0, 1.0 - shares[number]))
            shares[number] = 1.0

    @outlined
    def learn_block(self, block: Block, rows: Array, rewards: Array, weights: Array) -> bool:
        """Learn from the first 16 rows together. False, with nothing changed, if they must go one by one."""
        fit, x = self.fit, block.negated[0]
        for i in range(BLOCK):
            copy_row(block.rows[i], rows, i)
            rescale(block.rows[i], math.sqrt(weights[i]), block.rows[i])
        if not block.add_to(fit.solver, fit.tally.mass):
            return False
        for i in range(BLOCK):
            copy_row(x, rows, i)
            fit.weigh(self.seen, x, rewards[i], weights[i])
            fit.steps += 1
            block.record(i, fit.solver)
            _follow(fit, self.baseline, self.seen, 1.0)
            self._observe()
        return True

    @outlined
    def merge(self, rows: Array, steps: int, mass: float, noise: float, x: Array) -> None:
        """Learn from rows that stand for `steps` others. Each ends in its constant and its target."""
        fit, seen = self.fit, self.seen
        left = max(fit.forgetting ** float(steps), _FORGOTTEN)
        while left < 1.0:
            factor = max(left, _DEEPEST_DISCOUNT)
            self._discount(factor)
            for number in range(fit.dim):
                self._restore_prior(number, 1.0 - factor)
            left /= factor
        fit.steps += steps
        mass += fit.tally.mass
        for i in range(len(rows)):
            for j in range(fit.dim):
                x[j] = rows[i, j]
            seen.set(x, rows[i, fit.dim + 1], 1.0, noise, 1.0)
            seen.constant = rows[i, fit.dim]
            self._add(1.0)
            self._observe()
        fit.tally.mass = mass

    @outlined
    def move_regularization(self, regularization: float, scratch: Array) -> None:
        """Change λ as if it had been so from the start. `scratch` has the shape of the solver's matrix."""
        fit, prior, tally = self.fit, self.fit.prior, self.fit.tally
        ratio = regularization / prior.regularization
        if tally.potential == 0.0:  # V is all prior
            fit.solver.discount(ratio)
            prior.regularization = regularization
            self.exploration.discount(fit, ratio)
        else:
            if fit.solver.must_factor(fit.dim * regularization, tally.mass, self._widening(ratio)):
                self.factor()
            for number in range(fit.dim):
                fit.weigh_prior(self.seen, number, (ratio - 1.0) * prior.shares[number])
                self._add(math.copysign(1.0, ratio - 1.0))
            fit.solver.measure()
            tally.squares, tally.prior_squares = max(tally.objective(), 0.0), 0.0
            prior.regularization = regularization
            fit.solver.write_root(scratch)
            self.exploration.redraw(fit, scratch, self.stream)
        fit.solver.log_det -= fit.dim * math.log(ratio)

    @inlined
    def _widening(self, ratio: float) -> float:
        """At most how much V⁻¹ grows when λ is multiplied by `ratio`. Its trace bounds its eigenvalues."""
        fit, trace = self.fit, 0.0
        for j in range(fit.dim):
            trace += fit.solver.matrix[j, j] * fit.prior.shares[j]
        return 1.0 / min(max(1.0 - (1.0 - ratio) * fit.prior.regularization * trace, ratio), 1.0)

    @inlined
    def settle(self) -> int:
        """Bring the saved fields up to date. Returns a number that settles their shapes."""
        solver = self.fit.solver
        if solver.pending.is_stale:
            solver.pending.mirror(solver.matrix)
        return self.exploration._settle() * (len(solver.pending.rows) + 1) + solver.pending.count
