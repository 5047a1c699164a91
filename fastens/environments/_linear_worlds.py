"""The compiled side of `LinearBandit`."""

from fastens._runtime import Array, compiled, inlined, outlined
from fastens.actions import Supply
from fastens.environments._base import World
from fastens.fits import mean_and_slope
from fastens.kernels import random
from fastens.kernels.poisson import poisson
from fastens.kernels.products import copy_row, dot

LAWS = ("gaussian", "bounded", "bernoulli", "poisson")
_GAUSSIAN, _BOUNDED, _BERNOULLI, _POISSON = range(4)
NEVER = 2**62


class Linear(World):
    thetas: Array  # for each instance in turn, a row for each of `turns` but the last
    turns: Array  # the rounds at which θ* takes its next row: 1, each change, and NEVER
    first_run: int  # the one that plays instance 0, or −1 if all do
    law: int
    link: int
    noise: float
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
        self.actions.ask(self.theta, 0)
        self.actions.answer()
        self.best = self._mean()

    @inlined
    def _mean(self) -> float:
        return mean_and_slope(self.link, dot(self.actions.chosen, self.theta))[0]

    @inlined
    def respond(self) -> float:
        """The words drawn never depend on the action, so policies on one seed meet the same luck."""
        mean = self._mean()
        self.regret += 0.0 if mean > self.best else self.best - mean  # rounding can put a point outside its set
        if self.law == _GAUSSIAN:
            return mean + self.noise * random.normal(self.stream)
        if self.law == _POISSON:
            return poisson(random.next_key(self.stream), mean)
        chance = random.uniform(self.stream)
        return mean + self.noise * (2.0 * chance - 1.0) if self.law == _BOUNDED else 1.0 * (chance < mean)


class Supplied(Linear):
    """Its actions are new in each round, or in each run."""

    supply: Supply

    @inlined
    def start(self) -> None:
        self.supply.start(self.stream, self.instance)

    @compiled
    def begin_round(self) -> None:
        if self._move_theta() or self.supply.changes_each_round():
            self.supply.draw(self.stream)
            self.actions.point_at(self.supply.rows)
            self._find_best()
