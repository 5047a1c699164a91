"""`sweep`: a grid of policies and environments that is saved as it runs."""

from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from fastens._runtime import PathLike, check
from fastens.experiments.sweep._plan import Plan, make_plan
from fastens.experiments.sweep._result import Sweep, cell_name, varying, view
from fastens.experiments.sweep._resume import resume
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
    """Play every policy setting of a spec in every environment setting, saving each piece as it finishes.

    Only what the folder lacks is played, so the call resumes a sweep, or adds runs and values to it.
    The numbers are those of `simulate` with the spec's seed, whatever `n_jobs`, `executor` or interruptions.

    Parameters
    ----------
    spec : path or dict
        A TOML file, or a dict of the same shape. docs/sweeps.md describes it.
    out : path, optional
        The folder for the results; by default NAME.sweep beside NAME.toml.
    n_jobs, executor, progress
        As for `simulate`.

    Examples
    --------
    >>> import tempfile, fastens as fe
    >>> spec = {"horizon": 50, "runs": 3, "delay": [0, 10], "policy": {"kind": "ensemble"}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [row["delay"] for row in fe.sweep(spec, out=folder).summary()]
    [0, 10]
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
    (store, missing), alerts = resume(out, plan.manifest), 0

    def save(piece: Piece, records: Records) -> None:
        nonlocal alerts
        store.write(piece, records)
        alerts |= records.alerts

    def blame(piece: Piece, error: Exception) -> None:
        rows = [cell.row for cell in plan.manifest.cells]
        name = cell_name(rows[piece.job], ["policy", *varying(rows)])
        error.add_note(f"in cell {piece.job} ({name}); what has finished is kept in {store.folder}")

    if missing:
        with progress_bar(sum(len(piece.runs) for piece in missing) * int(store.steps[-1]), progress) as report:
            play_pieces(plan.jobs, missing, save, executor=executor, threads=threads, report=report, blame=blame)
    warn_of(alerts)
    return view(store)
