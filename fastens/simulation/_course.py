"""What playing a range of runs takes, whether the policy is compiled or plain Python."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from fastens._runtime import check
from fastens.actions import raise_if_failed
from fastens.environments import Environment, LogBandit, World, extra_totals, in_force, stretches
from fastens.simulation._feedback import Feedback
from fastens.simulation._job import Job, require_pairing
from fastens.simulation._records import Ledger, Records

Report = Callable[[int], object] | None


class Course:
    """Hands out the environments of a range of runs, and keeps their records."""

    ledger: Ledger  # the first environment decides its tables
    records: Records

    def __init__(self, job: Job, runs: range) -> None:
        self.job, self._runs = job, runs
        self.finished = np.zeros(len(runs), bool)
        self.stopped = False
        self._lock = threading.Lock()

    def stretches(self) -> Iterator[tuple[range, Environment, World]]:
        """Runs, their environment, and the world from which each starts."""
        job = self.job
        for runs, environment in stretches(job.environment, job.key, self._runs, job.horizon, lambda: self.stopped):
            try:
                require_pairing(job, environment)
                blank = environment.build_world()
                if not isinstance(blank, World):
                    raise TypeError(f"build_world must return a World, not {type(blank).__name__}")
                if runs.start == self._runs.start:
                    width, extras = job.trace_width(environment), extra_totals(blank)
                    self.ledger = Ledger(self._runs, job.steps, len(extras), width)
                    self.records = self.ledger.records(extras)
                elif (job.trace_width(environment), extra_totals(blank)) != (width, extras):
                    raise ValueError("the runs cannot share records: a trace holds indices, or vectors of one length")
            except Exception as error:
                locate(error, runs.start, 0)
                raise
            yield runs, environment, blank

    def new_feedback(self, environment: Environment) -> Feedback:
        # A rejected row of a log is no round of live play.
        is_log, job = isinstance(environment, LogBandit), self.job
        job.require_feedback_memory(environment.dim, 1)
        return Feedback(environment.dim, job.delay, job.batch, job.horizon, skips_silence=is_log)

    def mark_finished(self, runs: range, *, alerts: int = 0) -> None:
        self.finished[runs.start - self._runs.start : runs.stop - self._runs.start] = True
        if alerts:
            self.records.alerts |= alerts

    def observe(self, policy: Any, environment: Environment, run: int, point: int) -> None:
        assert self.job.observe is not None
        records, round_ = self.records, int(self.job.steps[point])
        try:
            values = self.job.observe(policy, in_force(environment, run, round_))
            if not isinstance(values, Mapping):
                raise TypeError(f"observe must return a dict of names and numbers, not {type(values).__name__}")
            for name, value in values.items():
                array = check.numeric(value, f"the value of {name!r} from observe").astype(np.float64)
                with self._lock:
                    table = records.table(records.diagnostics, str(name), array, len(self.job.steps))
                table[run - self._runs.start, point] = array
        except Exception as error:
            locate(error, run, round_)
            raise


def locate(error: Exception, run: int, round_: int) -> None:
    """A note keeps the error's type and arguments, and shows in its traceback. Round 0 is before the first."""
    error.add_note(f"in run {run}, round {round_}" if round_ else f"in run {run}, before its first round")


def raise_failure(environment: Environment, world: World) -> NoReturn:
    """Say why a round could not be closed."""
    raise_if_failed(environment.actions, world.actions)
    raise ValueError("regret is not finite, or a reward or an action is infinite: the problem's numbers overflow")
