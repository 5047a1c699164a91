"""Plays a plain Python policy against the same compiled worlds and feedback as the loop does."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, check, compiled
from fastens.actions import ChangingActions, FiniteActions, Search
from fastens.environments import Environment, World, open_round, restart_world
from fastens.kernels.simd import padded
from fastens.simulation._course import Course, Report, locate, raise_failure
from fastens.simulation._feedback import Feedback
from fastens.simulation._job import PythonPolicy
from fastens.simulation._loop import close_round
from fastens.simulation._records import Ledger

_POLICY_STREAM = 1  # sets the policy's generator apart from that of the run's instance
_ROUNDS_PER_REPORT = 64


def play_in_python(course: Course, maker: PythonPolicy, report: Report) -> None:
    """On the caller's thread, as such policies hold the GIL."""
    for runs, environment, blank in course.stretches():
        world = blank.copy()
        seat = _seat(environment, world)
        for run in runs:
            _play_run(course, maker, seat, blank, run, report)
            course.mark_finished(range(run, run + 1))


def _play_run(course: Course, maker: PythonPolicy, seat: "_Seat", blank: World, run: int, report: Report) -> None:
    job, ledger, world, environment = course.job, course.ledger, seat.world, seat.environment
    feedback, played, round_ = course.new_feedback(environment), 0, 0
    rows, indices, rewards = feedback.rows[:, : environment.dim], feedback.indices, feedback.rewards
    for point, checkpoint in enumerate(job.steps.tolist()):
        try:
            if point == 0:
                policy = _made(maker, np.random.default_rng([job.key, run, _POLICY_STREAM]))
                restart_world(world, blank, job.key, run)
            for round_ in range(played + 1, checkpoint + 1):
                seat.choose(policy)
                if (due := _close_and_queue(world, ledger, feedback, run, round_ - 1)) < 0:
                    raise_failure(environment, world)
                for _ in range(due):
                    if not math.isnan(reward := rewards.item(slot := feedback.take())):
                        seat.teach(policy, rows[slot].copy(), indices.item(slot), reward)
                if report is not None and round_ % _ROUNDS_PER_REPORT == 0:
                    report(_ROUNDS_PER_REPORT)
        except Exception as error:
            locate(error, run, round_)
            raise
        ledger.note_checkpoint(run, point, world)
        if job.observe:
            course.observe(policy, environment, run, point)
        played = checkpoint
    if report is not None:
        report(played % _ROUNDS_PER_REPORT)


def _made(maker: PythonPolicy, rng: np.random.Generator) -> Any:
    policy = maker.make(rng)
    if not (callable(getattr(policy, "select", None)) and callable(getattr(policy, "update", None))):
        raise TypeError(f"policy must return an object with select and update, not {type(policy).__name__}")
    return policy


class _Seat:
    """Shows the policy a round, and puts its choice where the world reads it. As it stands, for an infinite set."""

    def __init__(self, environment: Environment, world: World) -> None:
        self.environment, self.world, self._chooser = environment, world, world.actions
        self._chosen = self._chooser.chosen[: environment.dim]

    def choose(self, policy: Any) -> None:
        open_round(self.world)
        x = policy.select(self.environment.actions)
        self._chosen[:] = check.floats(x, "the action that select returns", self._chosen.shape)

    def teach(self, policy: Any, x: Array, index: int, reward: float) -> None:
        policy.update(x, reward)


class _AtCatalogue(_Seat):
    """Discarded rows are not shown."""

    def __init__(self, environment: Environment, world: World) -> None:
        super().__init__(environment, world)
        allowed = np.zeros(self._chooser.count(), bool)
        _mark_allowed(self._chooser, allowed)
        self._indices, features = np.flatnonzero(allowed), environment.actions.features
        self._rows = features[: len(allowed)] if allowed.all() else features[self._indices]
        self._rows.flags.writeable = False

    def choose(self, policy: Any) -> None:
        open_round(self.world)
        _choose_row(self._chooser, self._indices.item(_index(policy.select(self._rows), len(self._rows))))


class _AtChangingSets(_Seat):
    def choose(self, policy: Any) -> None:
        rows = np.empty((_open_and_count(self.world), padded(self.environment.dim)))
        _read_rows(self._chooser, rows)
        _choose_row(self._chooser, _index(policy.select(rows[:, : self.environment.dim].copy()), len(rows)))


class _AtContexts(_Seat):
    def choose(self, policy: Any) -> None:
        open_round(self.world)
        self._chooser.index = _index(policy.select(self._chosen.copy()), self.environment.arms or 0)

    def teach(self, policy: Any, x: Array, index: int, reward: float) -> None:
        policy.update(x, index, reward)


def _seat(environment: Environment, world: World) -> _Seat:
    if isinstance(environment.actions, FiniteActions):
        return _AtCatalogue(environment, world)
    if isinstance(environment.actions, ChangingActions):
        return _AtChangingSets(environment, world)
    return (_AtContexts if environment.actions is None else _Seat)(environment, world)


def _index(choice: Any, count: int) -> int:
    return check.integer(choice, "the index that select returns", low=0, high=count - 1)


@compiled
def _close_and_queue(world: World, ledger: Ledger, feedback: Feedback, run: int, step: int) -> int:
    """Returns how many rounds are due, or −1 if the run cannot go on."""
    reward = close_round(world, ledger, run, step)
    return -1 if math.isinf(reward) else max(feedback.put(world.actions.chosen, world.actions.index, reward), 0)


@compiled
def _open_and_count(world: World) -> int:
    open_round(world)
    return world.actions.count()


@compiled
def _read_rows(search: Search, out: Array) -> None:
    for index in range(len(out)):
        search.read(index, out[index])


@compiled
def _mark_allowed(search: Search, out: Array) -> None:
    for index in range(out.size):
        out[index] = search.allows(index)


@compiled
def _choose_row(search: Search, index: int) -> None:
    search.index = index
    search.read(index, search.chosen)
