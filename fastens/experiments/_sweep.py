"""`sweep`: a grid of policies and environments that is saved as it runs."""

from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from fastens._runtime import PathLike, check
from fastens.experiments._sweep_result import Sweep
from fastens.experiments._sweep_spec import Plan, make_plan
from fastens.experiments._sweep_store import Store
from fastens.policies import warn_of
from fastens.simulation import Piece, Records, play_pieces, progress_bar, require_executor


def sweep(
    spec: PathLike | Mapping[str, Any],
    *,
    out: PathLike | None = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Sweep:
    """Play every policy setting of a spec in every environment setting. docs/sweeps.md describes specs.

    `spec` is a TOML file or a dict of the same shape. Finished pieces go to the folder `out` as they come,
    by default NAME.sweep beside NAME.toml, and the same call plays only what is missing there.
    The numbers are those of `simulate` with the spec's seed, whatever `n_jobs`, `executor` or interruptions.
    """
    plan = make_plan(spec)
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
    store, alerts = Store.for_plan(out, plan), 0

    def save(piece: Piece, records: Records) -> None:
        nonlocal alerts
        store.write(piece, records)
        alerts |= records.alerts

    if missing := list(store.missing()):
        store.require_same_code(plan)
        with progress_bar(sum(len(piece.runs) for piece in missing) * plan.spec["horizon"], progress) as report:
            play_pieces(plan.jobs, missing, save, executor=executor, threads=threads, report=report)
    warn_of(alerts)
    return Sweep(Store.for_plan(store.folder, plan).folder)  # another sweep may have taken the folder meanwhile
