"""`sweep`: a grid of policies and environments that is saved as it runs."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from fastens._runtime import PathLike, check
from fastens.experiments.sweep._plan import Plan, make_plan
from fastens.experiments.sweep._result import Sweep, cell_name, varying, view
from fastens.experiments.sweep._store import resume
from fastens.policies import warn_of
from fastens.simulation import Tables, Task, play_tasks, progress_bar, require_executor


def sweep(
    spec: PathLike | Mapping[str, Any],
    *,
    out: PathLike | None = None,
    metrics: Sequence[str] | None = None,
    observe: Callable[[Any, Any], Mapping[str, Any]] | None = None,
    until: Callable[[Any], object] | None = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Sweep:
    """Play every policy setting of a spec in every environment setting, saving runs as they finish.

    Only what the folder lacks is played, so the call resumes a sweep, or adds runs and values to it.
    The numbers are those of `simulate` with the spec's seed, whatever `n_jobs`, `executor` or interruptions.

    Parameters
    ----------
    spec : path or dict
        A TOML file, or a dict of the same shape: see docs/sweeps.md.
    out : path, optional
        The folder for the results; by default NAME.sweep beside NAME.toml.
    metrics, observe, until
        As for `simulate`. They take the place of the spec's keys of these names.
    n_jobs, executor, progress
        As for `simulate`.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> import tempfile, fastens as fe
    >>> spec = {"horizon": 50, "runs": 3, "delay": [0, 10], "policy": {"kind": "ensemble"}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [row["delay"] for row in fe.sweep(spec, out=folder).summary()]
    [0, 10]
    """
    plan = make_plan(spec, metrics=metrics, observe=observe, until=until)
    if out is None:
        if isinstance(spec, Mapping):
            raise TypeError("a spec that is a dict needs out, the folder for its results")
        out = default_folder(spec)
    return run_plan(plan, out, n_jobs=n_jobs, executor=executor, progress=progress)


def default_folder(spec: PathLike) -> Path:
    return Path(spec).with_suffix(".sweep")


def run_plan(plan: Plan, out: PathLike, *, n_jobs: int | None, executor: Executor | None, progress: bool) -> Sweep:
    threads, progress = check.thread_count(n_jobs), check.flag(progress, "progress")
    require_executor(executor)
    (store, missing), alerts = resume(out, plan.manifest), 0

    def save(task: Task, tables: Tables) -> None:
        nonlocal alerts
        store.write(task, tables)
        alerts |= int(np.bitwise_or.reduce(tables["alerts"]))

    def name_cell(task: Task, error: Exception) -> None:
        rows = [cell.row for cell in plan.manifest.cells]
        name = cell_name(rows[task.job], ["policy", *varying(rows)])
        error.add_note(f"in cell {task.job} ({name}); what has finished is kept in {store.folder}")

    if missing:
        with progress_bar(sum(len(task.runs) for task in missing) * int(store.steps[-1]), progress) as report:
            play_tasks(plan.jobs, missing, save, executor=executor, threads=threads, report=report, on_error=name_cell)
    warn_of(alerts)
    return view(store)
