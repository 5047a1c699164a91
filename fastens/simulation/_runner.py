"""Plays a range of runs on threads. A run's numbers depend on the seed and its own number alone."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array, aligned_zeros, check, memory
from fastens.environments import Environment
from fastens.policies import Entrant
from fastens.simulation._loop import STEPS, STOP, play

Observer = Callable[[Any, Any], Mapping[str, Any]]
_POLL_SECONDS = 0.1
_GROUP_BYTES = 2**28  # runs in lockstep all hold their states at once


@dataclass(frozen=True)
class Job:
    """Everything that decides a simulation's numbers. It pickles if its parts do."""

    policy: Entrant
    environment: Environment | Callable[[np.random.Generator], Environment]
    steps: Array
    key: int
    observe: Observer | None = None


@dataclass
class Records:
    """A row for each run of a range, and a column for each checkpoint."""

    regret: Array
    reward: Array
    diagnostics: dict[str, Array] = field(default_factory=dict)
    unsafe: bool = False


class _Run(NamedTuple):
    number: int
    environment: Environment
    agent: Any
    world: Any


def require_pairing(policy: Entrant, environment: Any) -> None:
    """Refuse a policy that cannot play an environment, before anything compiles."""
    if not isinstance(environment, Environment):
        raise TypeError(f"environment must be, or return, one such as LinearBandit, not {type(environment).__name__}")
    if (policy.arms is not None) != (environment.actions is None):
        raise TypeError(
            f"{policy.name.partition('(')[0]} cannot play a {type(environment).__name__}: PerArm(policy, arms) plays "
            "contexts, as in DatasetBandit, and the other policies play action sets, as in LinearBandit"
        )
    if policy.dim != environment.dim:
        raise ValueError(f"policy has dim {policy.dim}, but environment has dim {environment.dim}")
    if policy.arms is None:
        policy.require_playable(environment.actions)
    elif policy.arms != environment.arms:
        raise ValueError(f"policy has {policy.arms} arms, but environment has {environment.arms}")


def run_range(job: Job, runs: range, threads: int = 1, report: Callable[[int], object] | None = None) -> Records:
    """`report` is called now and then with the number of steps played since its last call."""
    return _Runner(job, runs, min(threads, len(runs))).run(report)


class _Runner:
    def __init__(self, job: Job, runs: range, threads: int) -> None:
        self._job, self._runs, self._threads = job, runs, threads
        self._records = Records(*np.zeros((2, len(runs), len(job.steps))))
        self._controls = aligned_zeros((threads, 16), np.int64)  # far enough apart not to share a cache line
        self._template = job.policy.template()
        self._lock = threading.Lock()

    def run(self, report: Callable[[int], object] | None) -> Records:
        groups = self._groups()
        first = next(groups)
        # Compile here, where Ctrl-C can interrupt it, by playing no steps.
        self._play(first, 0, 0, self._controls[0])
        self._waiting = chain([first], groups)
        with ThreadPoolExecutor(self._threads, "fastens") as pool:
            try:
                pending, reported = {pool.submit(self._work, control) for control in self._controls}, 0
                while pending:
                    done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                    for worker in done:
                        worker.result()
                    if report is not None:
                        played = int(self._controls[:, STEPS].sum())
                        report(played - reported)
                        reported = played
            finally:
                self._controls[:, STOP] = 1
        return self._records

    def _each_run(self) -> Iterator[_Run]:
        job = self._job
        blank_world = None
        for number in self._runs:
            environment: Any = job.environment
            if is_factory := not isinstance(environment, Environment):
                environment = environment(np.random.default_rng([job.key, number]))
            if is_factory or blank_world is None:
                require_pairing(job.policy, environment)
                blank_world = environment.build_world()
            agent = job.policy.new_state(self._template, environment.actions)
            world = blank_world if is_factory else blank_world.copy()
            yield _Run(number, environment, agent, world)

    def _groups(self) -> Iterator[list[_Run]]:
        """Runs on one large catalogue advance together, so that they share passes over it."""
        group: list[_Run] = []
        for run in self._each_run():
            actions = run.environment.actions
            if group and (
                actions is not group[0].environment.actions or run.world._numba_type_ != group[0].world._numba_type_
            ):
                yield group
                group = []
            group.append(run)
            most = max(1, min(getattr(actions, "_lockstep", 1), _GROUP_BYTES // memory(run.agent).nbytes))
            rounds = -(-len(self._runs) // (most * self._threads))
            if len(group) * rounds * self._threads >= len(self._runs):
                yield group
                group = []
        if group:
            yield group

    def _work(self, control: Array) -> None:
        while not control[STOP]:
            with self._lock:
                group = next(self._waiting, None)
            if group is None:
                return
            self._finish(group, control)

    def _finish(self, group: list[_Run], control: Array) -> None:
        job, points = self._job, len(self._job.steps)
        stride = 1 if job.observe else points
        for start in range(0, points, stride):
            if not self._play(group, start, start + stride, control):
                if control[STOP]:
                    return
                for run in group:
                    if hasattr(run.environment.actions, "_raise_if_failed"):
                        run.environment.actions._raise_if_failed(run.world.actions)
                raise ValueError(f"regret is not finite in run {group[0].number}: the problem's numbers overflow")
            for run in group if job.observe else ():
                self._observe(run, start)
        if any(run.agent.is_unsafe() for run in group):
            self._records.unsafe = True

    def _play(self, group: list[_Run], start: int, stop: int, control: Array) -> bool:
        places = np.array([(int(run.agent), int(run.world), run.number) for run in group], np.int64)
        first, records = group[0], self._records
        own = slice(first.number - self._runs.start, first.number - self._runs.start + len(group))
        places[:, :2] -= places[0, :2]
        return play(
            self._template,
            first.agent,
            first.world,
            self._job.key,
            places,
            places[:, 1].copy(),
            self._job.steps,
            start,
            stop,
            records.regret[own],
            records.reward[own],
            control,
        )

    def _observe(self, run: _Run, point: int) -> None:
        assert self._job.observe is not None
        # The observer gets a copy, so that nothing it does can alter the run.
        values = self._job.observe(self._job.policy.as_policy(run.agent), run.environment)
        if not isinstance(values, Mapping):
            raise TypeError(f"observe must return a dict of names and numbers, not {type(values).__name__}")
        with self._lock:
            for name, value in values.items():
                array = check.numeric(value, f"the value of {name!r} from observe")
                shape = (*self._records.regret.shape, *array.shape)
                if str(name) not in self._records.diagnostics:
                    check.require_memory(8 * np.prod(shape, dtype=float), f"recording {name!r}")
                    self._records.diagnostics[str(name)] = np.full(shape, np.nan)
                self._records.diagnostics[str(name)][run.number - self._runs.start, point] = array
