"""`simulate`: many seeded runs of one policy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

from fastens._runtime import Seed, check
from fastens.environments import Source
from fastens.policies import warn_of
from fastens.simulation._job import Observer, PolicyLike, Record, count_runs, make_job
from fastens.simulation._remote import gather, require_executor
from fastens.simulation._result import Result
from fastens.simulation._runner import run_range


def simulate(
    policy: PolicyLike,
    environment: Source,
    *,
    horizon: int,
    runs: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    record: Record = 100,
    observe: Observer | None = None,
    trace: bool = False,
    delay: int = 0,
    batch: int = 1,
    warm_start: bool = False,
) -> Result:
    """Play independent runs in the compiled loop. Run i depends on `seed` and i alone.

    Parameters
    ----------
    policy : policy, or function
        A policy lends its options and is not changed. A function `rng -> object` makes a plain Python policy for
        each run, with `select(actions)` and `update(x, reward)`.
    environment : environment, or function
        A function `rng -> environment` is called once for each run.
    horizon : int
        The rounds of a run.
    runs : int, optional
        By default one, or one for each instance of a stack.
    seed : int or Generator, optional
    n_jobs : int, optional
        Threads; all cores by default.
    executor : Executor, optional
        Plays the runs in place of this process's threads: a process pool, say, or a Dask client's.
    progress : bool
        Show a bar on standard error once the work takes long.
    record : int, list of int, or "full"
        The checkpoints: that many evenly spaced rounds, these rounds, or all.
    observe : function, optional
        `observe(policy, environment)` returns a dict of values to keep at each checkpoint, as
        `fastens.diagnostics.snapshot` does.
    trace : bool
        Keep each round's choice and reward, as the result's `actions` and `rewards`.
    delay : int
        A reward arrives after this many more choices.
    batch : int
        Rewards arrive together after every `batch` rounds, except those that `delay` still holds back.
    warm_start : bool
        Start each run from what the policy has learnt, and not from no data.

    Examples
    --------
    >>> import numpy as np, fastens as fe
    >>> bandit = fe.LinearBandit(np.eye(3), [0.1, 0.9, 0.2], noise=0.1)
    >>> result = fe.simulate(fe.EnsembleSampling(3), bandit, horizon=200, runs=2, seed=0, delay=5, trace=True)
    >>> result.actions[:, -1]
    array([1, 1])
    """
    runs, threads = count_runs(environment, runs), check.thread_count(n_jobs)
    require_executor(executor)
    job = make_job(
        policy,
        environment,
        horizon=horizon,
        runs=runs,
        seed=seed,
        record=record,
        observe=observe,
        trace=trace,
        delay=delay,
        batch=batch,
        warm_start=warm_start,
    )
    with progress_bar(runs * job.horizon, check.flag(progress, "progress")) as report:
        if executor is None:
            records = run_range(job, range(runs), threads, report)
        else:
            records = gather(job, runs, executor, report)
    warn_of(records.alerts)
    tables: dict[str, Any] = {"diagnostics": records.diagnostics, **records.trace}
    return Result(job.steps, records.regret, records.reward, name=job.policy.name, **tables)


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

            is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
            pace = {"delay": 1.5, "mininterval": 0.2 if is_terminal else 2.0, "miniters": 0}
            return stack.enter_context(tqdm(total=total, unit=" steps", unit_scale=True, leave=False, **pace))

        def report(steps: int) -> None:
            if bar.cache_info().currsize or 0 < steps < total:  # work that is over at once need not import tqdm
                bar().update(steps)

        yield report
