"""Plays a range of runs on threads. A run's numbers depend on the seed and its own number alone."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array, aligned_zeros, memory
from fastens.actions import FiniteActions, lockstep_of
from fastens.environments import Environment, World
from fastens.policies import Entrant
from fastens.simulation._course import Course, Report, locate, raise_failure
from fastens.simulation._job import Job, PythonPolicy
from fastens.simulation._loop import ALERTS, ROUND, RUN, STEPS, STOP, play
from fastens.simulation._python import play_in_python
from fastens.simulation._records import Records

_POLL_SECONDS = 0.1
_GROUP_BYTES = 2**28  # runs in lockstep all hold their states at once
_CHUNKS_PER_THREAD = 4  # of the runs that are left, so that threads end together


def run_range(
    job: Job,
    runs: range,
    threads: int = 1,
    report: Report = None,
    salvage: Callable[[Records, Array], object] | None = None,
) -> Records:
    """`report` is called now and then with the number of steps played since its last call.

    Before an error or Ctrl-C is passed on, `salvage` gets the records and a mask of the runs that finished, if any did.
    """
    course = Course(job, runs)
    try:
        if isinstance(job.policy, PythonPolicy):
            play_in_python(course, job.policy, report)
        else:
            _Runner(course, job.policy, min(threads, len(runs))).run(report)
    except BaseException:
        if salvage is not None and course.finished.any():
            salvage(course.records, course.finished)
        raise
    return course.records


class _Chunk(NamedTuple):
    """The runs of one call of the loop: all in lockstep, or one after another on one lane."""

    runs: range
    lanes: int
    environment: Environment
    blank: World


class _Lanes:
    """The states of one thread, which serve one chunk after another."""

    def __init__(self, course: Course, policy: Entrant, template: Any) -> None:
        self._course, self._policy, self._template = course, policy, template
        self.players: list[Any] = []
        self.worlds: list[World] = []
        self._arguments: list[Any] = []
        self._fitted: object = None
        self._blank: World | None = None

    def fit(self, chunk: _Chunk) -> None:
        actions, lanes = chunk.environment.actions, range(chunk.lanes)
        needs = chunk.lanes, isinstance(actions, FiniteActions) and len(actions), type(chunk.environment)
        if needs == self._fitted and chunk.blank is self._blank:
            return
        if needs != self._fitted:
            self.players = [self._policy.new_state(self._template, actions) for _ in lanes]
            self._queues = [self._course.new_feedback(chunk.environment) for _ in lanes]
        self.worlds = [chunk.blank.copy() for _ in lanes]
        self._fitted, self._blank = needs, chunk.blank
        addresses = np.array([list(map(int, states)) for states in (self.players, self.worlds, self._queues)], np.int64)
        offsets = addresses - addresses[:, :1]
        firsts = self.players[0], self.worlds[0], self._queues[0]
        self._arguments = [*firsts, *offsets, self._template, chunk.blank, self._course.ledger, self._course.job.key]

    def play(self, runs: range, start: int, stop: int, control: Array) -> bool:
        arguments: list[Any] = [*self._arguments, runs.start, runs.stop, start, stop, control]
        return play(*arguments)


class _Runner:
    def __init__(self, course: Course, policy: Entrant, threads: int) -> None:
        self._course, self._policy, self._threads = course, policy, threads
        self._queue_bytes = course.job.require_feedback_memory(policy.dim, threads)
        self._template = policy.template()
        self._controls = aligned_zeros((threads, 16), np.int64)  # far enough apart not to share a cache line
        self._lock = threading.Lock()

    def run(self, report: Report) -> None:
        chunks = self._chunks()
        first, controls = next(chunks), self._controls
        lanes = [_Lanes(self._course, self._policy, self._template) for _ in controls]
        # Compile here, where Ctrl-C can interrupt it, by playing no runs.
        lanes[0].fit(first)
        lanes[0].play(range(0), 0, 0, controls[0])
        self._waiting = chain([first], chunks)
        with ThreadPoolExecutor(self._threads, "fastens") as pool:
            try:
                pending, reported = {pool.submit(self._work, *own) for own in zip(lanes, controls, strict=True)}, 0
                while pending:
                    done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                    for worker in done:
                        worker.result()
                    if report is not None:
                        played = int(controls[:, STEPS].sum())
                        report(played - reported)
                        reported = played
            finally:
                controls[:, STOP] = 1
                self._course.stopped = True

    def _chunks(self) -> Iterator[_Chunk]:
        for runs, environment, blank in self._course.stretches():
            most = self._most_lanes(environment)
            while runs:
                if most > 1:
                    turns = -(-len(runs) // (most * self._threads))
                    size = lanes = -(-len(runs) // (turns * self._threads))
                elif self._course.job.observe:
                    size = lanes = 1
                else:
                    size, lanes = -(-len(runs) // (_CHUNKS_PER_THREAD * self._threads)), 1
                yield _Chunk(runs[:size], lanes, environment, blank)
                runs = runs[size:]

    def _most_lanes(self, environment: Environment) -> int:
        """Runs on one large catalogue advance together, so that they share passes over it."""
        if (most := lockstep_of(environment.actions)) == 1:
            return 1
        player = self._policy.new_state(self._template, environment.actions)
        return max(1, min(most, _GROUP_BYTES // (memory(player).nbytes + self._queue_bytes)))

    def _work(self, lanes: _Lanes, control: Array) -> None:
        while not control[STOP]:
            with self._lock:
                chunk = next(self._waiting, None)
            if chunk is None:
                return
            lanes.fit(chunk)
            self._finish(chunk, lanes, control)

    def _finish(self, chunk: _Chunk, lanes: _Lanes, control: Array) -> None:
        course, runs, points = self._course, chunk.runs, len(self._course.job.steps)
        stride, ended = 1 if course.job.observe else points, False
        control[RUN] = runs.start
        try:
            for start in range(0, points, stride):
                if not self._advance(chunk, lanes, start, start + stride, control):
                    return
                for run, player in zip(runs, lanes.players, strict=True) if course.job.observe else ():
                    # The observer gets a copy, so that nothing it does can alter the run.
                    course.observe(self._policy.as_policy(player), chunk.environment, run, start)
            ended = True
        finally:
            current = int(control[RUN]) if chunk.lanes == 1 else runs.start
            course.mark_finished(runs if ended else range(runs.start, current), alerts=int(control[ALERTS]))

    def _advance(self, chunk: _Chunk, lanes: _Lanes, start: int, stop: int, control: Array) -> bool:
        try:
            if lanes.play(chunk.runs, start, stop, control):
                return True
            if control[STOP]:
                return False
            raise_failure(chunk.environment, lanes.worlds[(control[RUN] - chunk.runs.start) % chunk.lanes])
        except Exception as error:
            locate(error, control[RUN], control[ROUND])
            raise
