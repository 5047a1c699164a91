"""Cuts runs into pieces and plays them, here or on any executor. The executor does all the scheduling."""

import hashlib
import importlib.util
import math
import pickle
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any, NamedTuple

from fastens._runtime import check
from fastens._version import __version__
from fastens.simulation._course import Report
from fastens.simulation._job import Job
from fastens.simulation._records import Records
from fastens.simulation._runner import run_range

_PIECE_SECONDS = 0.5  # Dask spends about 10 ms on a task
_PIECE_VALUES = 2**21  # in each table of a piece
_KEPT_PARCELS = 2

# On a worker: the latest parcels of environments by their digests, pickled until first used.
_parcels: dict[str, Any] = {}
_unpacking = threading.Lock()


class Piece(NamedTuple):
    job: int
    runs: range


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
    take: Callable[[Piece, Records], None],
    *,
    executor: futures.Executor | None,
    threads: int = 1,
    report: Report = None,
) -> None:
    """Hand the wanted runs to `take` in pieces, as they finish. `threads` play when there is no executor."""
    cutter = _Cutter(jobs, wanted)
    if executor is None:
        while cutter:
            piece = cutter.cut(threads=threads)
            records, seconds = _timed(jobs[piece.job], piece.runs, threads, report)
            cutter.learn(piece, seconds)
            take(piece, records)
        return
    courier = _Courier(executor, jobs)
    pending: dict[futures.Future[Any], tuple[Piece, int]] = {}
    depth = 1  # until some worker has the environments, a longer queue would only ask for more copies of them
    try:
        while cutter or pending:
            while cutter and len(pending) < depth * courier.slots:
                piece = cutter.cut(slots=courier.slots)
                pending[courier.submit(piece, 0)] = piece, 0
            # Without a timeout, Windows would not answer Ctrl-C.
            for future in futures.wait(pending, 0.2, futures.FIRST_COMPLETED).done:
                piece, misses = pending.pop(future)
                if future.cancelled():
                    raise ConnectionError("the executor cancelled a task: it was shut down, or its scheduler is gone")
                if (outcome := future.result()) is None:
                    pending[courier.submit(piece, misses + 1)] = piece, misses + 1
                    continue
                depth = 2
                cutter.learn(piece, outcome[1])
                take(piece, outcome[0])
                if report is not None:
                    report(len(piece.runs) * int(jobs[piece.job].steps[-1]))
    finally:
        for future in pending:
            future.cancel()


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
        seconds = 5e-4 + 3e-9 * (100 + job.policy.dim**2) * int(job.steps[-1])
        # Runs on a large catalogue are cheaper in groups that share passes over it.
        return max(_PIECE_SECONDS / seconds, getattr(getattr(job.environment, "actions", None), "_lockstep", 1))

    def cut(self, *, slots: int = 1, threads: int = 1) -> Piece:
        job, runs = self._left.popleft()
        most = min(self._sizes[job], self._total / slots, _PIECE_VALUES / len(self._jobs[job].steps))
        parts = math.ceil(len(runs) / (math.ceil(most) * threads))
        size = math.ceil(len(runs) / (parts * threads)) * threads
        if runs[size:]:
            self._left.appendleft(Piece(job, runs[size:]))
        return Piece(job, runs[:size])

    def learn(self, piece: Piece, seconds: float) -> None:
        self._sizes[piece.job] = max(self._sizes[piece.job], len(piece.runs) * _PIECE_SECONDS / max(seconds, 1e-3))


class _Courier:
    """Submits pieces. A task only names its environments, which are sent when a worker says that it lacks them."""

    def __init__(self, executor: Any, jobs: Sequence[Job]) -> None:
        self._executor, self._jobs = executor, jobs
        self.slots: int = getattr(executor, "_max_workers", None) or check.thread_count(None)
        if isinstance(executor, futures.ThreadPoolExecutor):
            return
        self._parcel = self._pickled([job.environment for job in jobs], "the environment")
        self._digest = hashlib.sha256(self._parcel).hexdigest()
        client = getattr(executor, "_client", None)
        self._dask = client if isinstance(client, getattr(sys.modules.get("distributed"), "Client", ())) else None
        if self._dask is not None:
            self._supply_dask(self._dask)

    def submit(self, piece: Piece, misses: int) -> futures.Future[Any]:
        job = self._jobs[piece.job]
        if isinstance(self._executor, futures.ThreadPoolExecutor):
            return self._executor.submit(_timed, job, piece.runs)
        parcel = None
        if misses == 1 and self._dask is not None:
            self._supply_dask(self._dask)
        elif misses:
            parcel = self._parcel
        order = self._pickled((replace(job, environment=piece.job), piece.runs), "the policy or observe")  # type: ignore[arg-type]
        # Dask would answer a repeated call from memory, so each has a name of its own.
        return self._executor.submit(_serve, __version__, self._digest, parcel, order, uuid.uuid4().hex)

    def _supply_dask(self, client: Any) -> None:
        """Scattered data would die with its worker, and a plugin would outlive a killed client."""
        held = client.run(_holds, self._digest, on_error="ignore")
        if lacking := [worker for worker, holds in held.items() if not holds]:
            client.run(_keep, self._digest, self._parcel, workers=lacking, on_error="ignore")
        self.slots = max(1, sum(client.nthreads().values()))

    def _pickled(self, value: Any, what: str) -> bytes:
        plain = isinstance(self._executor, futures.ProcessPoolExecutor) or not importlib.util.find_spec("cloudpickle")
        try:
            return importlib.import_module("pickle" if plain else "cloudpickle").dumps(value, protocol=5)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            advice = "; define functions at the top of a module, or use threads or Dask" if plain else ""
            raise TypeError(f"{what} cannot be pickled for {type(self._executor).__name__} ({error}){advice}") from None


def _timed(job: Job, runs: range, threads: int = 1, report: Report = None) -> tuple[Records, float]:
    """Also returns the seconds that all threads took together."""
    started = time.perf_counter()
    return run_range(job, runs, threads, report), (time.perf_counter() - started) * threads


def _holds(digest: str) -> bool:
    return digest in _parcels


def _keep(digest: str, parcel: bytes) -> None:
    _parcels.setdefault(digest, [parcel])
    for old in list(_parcels)[:-_KEPT_PARCELS]:
        _parcels.pop(old, None)


def _serve(version: str, digest: str, parcel: bytes | None, order: bytes, name: str) -> tuple[Records, float] | None:
    """A task, on a worker. None asks for the parcel."""
    if version != __version__:
        raise ValueError(f"a worker has fastens {__version__}, but the caller has {version}; install the same one")
    if parcel is not None:
        _keep(digest, parcel)
    if (box := _parcels.get(digest)) is None:
        return None
    with _unpacking:
        if isinstance(box[0], bytes):
            box[0] = pickle.loads(box[0])
    job, runs = pickle.loads(order)
    return _timed(replace(job, environment=box[0][job.environment]), runs)
