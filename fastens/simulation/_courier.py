"""Carries jobs to the workers of an executor."""

import hashlib
import importlib.util
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any

from fastens._runtime import check
from fastens._version import __version__
from fastens.simulation._job import Job
from fastens.simulation._records import Records
from fastens.simulation._runner import run_range

_KEPT_PARCELS = 2

# On a worker: the latest parcels of environments by their digests, pickled until first used.
_parcels: dict[str, Any] = {}
_unpacking = threading.Lock()


class Courier:
    """Submits pieces. A task only names its environments, which are sent when a worker says that it lacks them."""

    def __init__(self, executor: Any, jobs: Sequence[Job]) -> None:
        self._executor, self.jobs = executor, jobs
        self.slots: int = getattr(executor, "_max_workers", None) or check.thread_count(None)
        self.is_dismissed = False
        if isinstance(executor, futures.ThreadPoolExecutor):
            return
        self._parcel = self._pickled([job.environment for job in jobs], "the environment")
        self._digest = hashlib.sha256(self._parcel).hexdigest()
        client = getattr(executor, "_client", None)
        self._dask = client if isinstance(client, getattr(sys.modules.get("distributed"), "Client", ())) else None
        if self._dask is not None:
            self._supply_dask(self._dask)

    def submit(self, number: int, runs: range, misses: int) -> futures.Future[Any]:
        job = self.jobs[number]
        if isinstance(self._executor, futures.ThreadPoolExecutor):
            return self._executor.submit(timed, job, runs, 1, self._stop_if_dismissed)
        parcel = None
        if misses == 1 and self._dask is not None:
            self._supply_dask(self._dask)
        elif misses:
            parcel = self._parcel
        order = self._pickled((replace(job, environment=number), runs), "the policy or observe")  # type: ignore[arg-type]
        # Dask would answer a repeated call from memory, so each has a name of its own.
        return self._executor.submit(_serve, __version__, self._digest, parcel, order, uuid.uuid4().hex)

    def _stop_if_dismissed(self, steps: int) -> None:
        """A future cannot cancel a thread that has started, and Ctrl-C does not reach one."""
        if self.is_dismissed:
            raise futures.CancelledError

    def _supply_dask(self, client: Any) -> None:
        """Scattered data would die with its worker, and a plugin would outlive a killed client."""
        options = getattr(self._executor, "_kwargs", {})
        workers = client.scheduler_info(n_workers=-1)["workers"]
        serving = [address for address, worker in workers.items() if _may_serve(address, worker, options)]
        held = client.run(_holds, self._digest, workers=serving, on_error="ignore") if serving else {}
        if lacking := [worker for worker, holds in held.items() if not holds]:
            client.run(_keep, self._digest, self._parcel, workers=lacking, on_error="ignore")
        self.slots = max(1, sum(workers[address]["nthreads"] for address in (serving or workers)))

    def _pickled(self, value: Any, what: str) -> bytes:
        plain = isinstance(self._executor, futures.ProcessPoolExecutor) or not importlib.util.find_spec("cloudpickle")
        try:
            return importlib.import_module("pickle" if plain else "cloudpickle").dumps(value, protocol=5)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            advice = "; define functions at the top of a module, or use threads or Dask" if plain else ""
            raise TypeError(f"{what} cannot be pickled for {type(self._executor).__name__} ({error}){advice}") from None


def _may_serve(address: str, worker: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """By the options of Dask's `get_executor`. Any other worker that gets a task is sent the parcel with it."""
    named = options.get("workers")
    named = [named] if isinstance(named, str | int) else named
    aliases = address, address.partition("://")[2], worker["name"], worker["host"]
    needs = (options.get("resources") or {}).items()
    is_named = not named or any(name in aliases for name in named)
    return is_named and all(worker["resources"].get(resource, 0) >= amount for resource, amount in needs)


def timed(job: Job, runs: range, threads: int = 1, *listeners: Any) -> tuple[Records, float]:
    """`run_range`, and the seconds that all threads took together."""
    started = time.perf_counter()
    return run_range(job, runs, threads, *listeners), (time.perf_counter() - started) * threads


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
    return timed(replace(job, environment=box[0][job.environment]), runs)
