"""`simulate`: many seeded runs of one policy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastens._runtime import Array, check
from fastens.environments import Environment
from fastens.policies import Entrant, warn_unsafe
from fastens.simulation._remote import gather, require_executor
from fastens.simulation._result import Result
from fastens.simulation._runner import Job, Observer, require_pairing, run_range


def simulate(
    policy: Any,
    environment: Environment | Callable[[np.random.Generator], Environment],
    *,
    horizon: int,
    runs: int = 1,
    seed: Any = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    record: Any = 100,
    observe: Observer | None = None,
) -> Result:
    """Play `runs` independent runs of `horizon` steps in the compiled loop.

    `policy` lends its options and is not changed: each run starts with no data and streams of its own.
    `environment` may be a function `rng -> environment`, which is called once for each run.
    Run i depends on `seed` and i alone, whatever `runs`, `n_jobs` (threads; all cores by default) or `executor`.
    `executor`, such as a process pool or a Dask client's, plays the runs in place of this process's threads.

    `record` is a number of evenly spaced checkpoints, a list of steps, or "full" for every step.
    `observe(policy, environment)` returns a dict of values to keep at each checkpoint, as
    `fastens.diagnostics.snapshot` does. `progress` shows a bar on standard error once the work takes long.
    """
    runs, threads = check.integer(runs, "runs"), check.thread_count(n_jobs)
    require_executor(executor)
    job = make_job(policy, environment, horizon=horizon, runs=runs, seed=seed, record=record, observe=observe)
    with progress_bar(runs * horizon, check.flag(progress, "progress")) as report:
        if executor is None:
            records = run_range(job, range(runs), threads, report)
        else:
            records = gather(job, runs, executor, report)
    if records.unsafe:
        warn_unsafe()
    return Result(job.steps, records.regret, records.reward, name=job.policy.name, diagnostics=records.diagnostics)


def make_job(
    policy: Any,
    environment: Any,
    *,
    horizon: int,
    runs: int,
    seed: Any,
    record: Any,
    observe: Observer | None = None,
) -> Job:
    entrant = Entrant(policy)
    if isinstance(environment, Environment) or not callable(environment):
        require_pairing(entrant, environment)
    if observe is not None and not callable(observe):
        raise TypeError(f"observe must be a function of a policy and an environment, not {observe!r:.60}")
    steps = checkpoints(record, check.integer(horizon, "horizon", high=2**53), runs)
    return Job(entrant, environment, steps, check.seed_key(seed), observe)


def checkpoints(record: Any, horizon: int, runs: int) -> Array:
    if isinstance(record, str):
        check.choice(record, "record", ("full",))
        record = horizon
    if np.ndim(record) == 0:
        count = min(check.integer(record, "record"), horizon)
        check.require_memory(
            8 * count * (2 * runs + 3), f"recording {count} steps of {runs} runs (see record and runs)"
        )
        return np.linspace(0, horizon, count + 1)[1:].round().astype(np.int64)
    steps = check.floats(record, "record", (None,))
    if ((steps < 1) | (steps > horizon) | (steps % 1 != 0)).any():
        raise ValueError(f"record must list whole steps from 1 to the horizon, {horizon}")
    check.require_memory(16 * (len(steps) + 1) * runs, f"recording {len(steps)} steps of {runs} runs")
    return np.union1d(steps.astype(np.int64), np.int64(horizon))


@contextlib.contextmanager
def progress_bar(total: int, shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not shown or sys.stderr is None:
        yield None
        return
    with contextlib.ExitStack() as stack:

        @functools.cache
        def bar() -> Any:
            """Made at the first report, so that its rate leaves out compilation."""
            from tqdm import tqdm

            pace = {"delay": 1.5, "mininterval": 0.2 if sys.stderr.isatty() else 2.0, "miniters": 0}
            return stack.enter_context(tqdm(total=total, unit=" steps", unit_scale=True, leave=False, **pace))

        yield lambda steps: bar().update(steps)
