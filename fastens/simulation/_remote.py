"""Cuts runs into pieces and plays them, here or on any executor. The executor does all the scheduling."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array
from fastens.actions import lockstep_of
from fastens.simulation._courier import Courier, timed
from fastens.simulation._course import Report
from fastens.simulation._job import Job, PythonPolicy
from fastens.simulation._records import Records

_PIECE_SECONDS = 0.5  # Dask spends about 10 ms on a task
_PIECE_VALUES = 2**22  # in all the tables of a piece
_PYTHON_STEP_SECONDS = 1e-4
_GRACE_SECONDS = 2.0


class Piece(NamedTuple):
    job: int
    runs: range


Take = Callable[[Piece, Records], None]


def require_executor(executor: Any) -> None:
    if executor is not None and (hasattr(executor, "get_executor") or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, such as client.get_executor(), not {executor!r:.60}"
        )


def gather(job: Job, runs: int, executor: futures.Executor, report: Report) -> Records:
    """What `run_range(job, range(runs))` gives, played on an executor."""
    whole = Records.empty(runs, len(job.steps))

    def place(piece: Piece, part: Records) -> None:
        whole.place(piece.runs.start, part)

    play_pieces([job], [Piece(0, range(runs))], place, executor=executor, report=report)
    return whole


def play_pieces(
    jobs: Sequence[Job],
    wanted: Iterable[Piece],
    take: Take,
    *,
    executor: futures.Executor | None,
    threads: int = 1,
    report: Report = None,
    blame: Callable[[Piece, Exception], None] = lambda piece, error: None,
) -> None:
    """Hand the wanted runs to `take` in pieces, as they finish. `threads` play when there is no executor.

    If a piece fails, `blame` hears of it, and `take` still gets the runs that finished.
    """
    cutter = _Cutter(jobs, wanted)
    if executor is not None:
        _play_elsewhere(Courier(executor, jobs), cutter, take, report, blame)
    while cutter:
        piece = cutter.cut(threads=threads)
        salvage = functools.partial(_salvage, piece, take)
        try:
            records, seconds = timed(jobs[piece.job], piece.runs, threads, report, salvage)
        except Exception as error:
            blame(piece, error)
            raise
        cutter.learn(piece, seconds)
        take(piece, records)


def _salvage(piece: Piece, take: Take, records: Records, finished: Array) -> None:
    edges = np.flatnonzero(np.diff(finished, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        take(Piece(piece.job, piece.runs[start:stop]), records.part(slice(start, stop)))


def _play_elsewhere(
    courier: Courier, cutter: "_Cutter", take: Take, report: Report, blame: Callable[[Piece, Exception], None]
) -> None:
    pending: dict[futures.Future[Any], tuple[Piece, int]] = {}
    depth = 1  # until some worker has the environments, a longer queue would only ask for more copies of them
    try:
        while cutter or pending:
            while cutter and len(pending) < depth * courier.slots:
                piece = cutter.cut(slots=courier.slots)
                pending[courier.submit(*piece, 0)] = piece, 0
            # Without a timeout, Windows would not answer Ctrl-C.
            for future in futures.wait(pending, 0.2, futures.FIRST_COMPLETED).done:
                piece, misses = pending.pop(future)
                if future.cancelled():
                    raise ConnectionError("the executor cancelled a task: it was shut down, or its scheduler is gone")
                if isinstance(error := future.exception(), Exception):
                    blame(piece, error)
                    _take_finished(pending, take)
                if (outcome := future.result()) is None:
                    pending[courier.submit(*piece, misses + 1)] = piece, misses + 1
                    continue
                depth = 2
                cutter.learn(piece, outcome[1])
                take(piece, outcome[0])
                if report is not None:
                    report(len(piece.runs) * courier.jobs[piece.job].horizon)
    finally:
        courier.is_dismissed = True
        for future in pending:
            future.cancel()


def _take_finished(pending: Mapping[futures.Future[Any], tuple[Piece, int]], take: Take) -> None:
    """Pieces of the usual length get the time to finish; longer ones must not hold back the error."""
    for future in futures.wait(pending, _GRACE_SECONDS).done:
        if not future.cancelled() and future.exception() is None and (outcome := future.result()) is not None:
            take(pending[future][0], outcome[0])


class _Cutter:
    """Sizes start from a guess and only grow, as a slow piece may have been compiling."""

    def __init__(self, jobs: Sequence[Job], wanted: Iterable[Piece]) -> None:
        self._jobs, self._left = jobs, deque(wanted)
        self._total = sum(len(piece.runs) for piece in self._left)
        self._sizes = [self._guess(job) for job in jobs]

    def __bool__(self) -> bool:
        return bool(self._left)

    @staticmethod
    def _guess(job: Job) -> float:
        step = _PYTHON_STEP_SECONDS if isinstance(job.policy, PythonPolicy) else 3e-9 * (100 + job.policy.dim**2)
        seconds = 5e-4 + step * job.horizon
        # Runs on a large catalogue are cheaper in groups that share passes over it.
        return max(_PIECE_SECONDS / seconds, lockstep_of(getattr(job.environment, "actions", None)))

    def cut(self, *, slots: int = 1, threads: int = 1) -> Piece:
        job, runs = self._left.popleft()
        most = min(self._sizes[job], self._total / slots, _PIECE_VALUES / self._jobs[job].values_per_run())
        parts = math.ceil(len(runs) / (math.ceil(most) * threads))
        size = math.ceil(len(runs) / (parts * threads)) * threads
        if runs[size:]:
            self._left.appendleft(Piece(job, runs[size:]))
        return Piece(job, runs[:size])

    def learn(self, piece: Piece, seconds: float) -> None:
        self._sizes[piece.job] = max(self._sizes[piece.job], len(piece.runs) * _PIECE_SECONDS / max(seconds, 1e-3))
