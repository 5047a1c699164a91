"""Fixtures and settings for the whole suite."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")

# The first example of a test may compile for seconds, so there are no deadlines.
settings.register_profile(
    "fastens", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fastens")


@pytest.fixture
def rng():
    return np.random.default_rng(20240611)


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    """Starts a Dask cluster of processes on this machine, for use in a `with`."""

    def start(*, workers, threads):
        return pytest.importorskip("distributed").LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        )

    return start


@pytest.fixture
def interrupt():
    """Press Ctrl-C during `work`. Gives the CPU seconds until it stops, which a busy machine does not stretch."""

    def run(work, after=0.3):
        pressed = []

        def press():
            pressed.append(time.process_time())
            signal.raise_signal(signal.SIGINT)

        timer = threading.Timer(after, press)
        timer.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                work()
        finally:
            timer.cancel()
        return time.process_time() - pressed[0]

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    yield run
    signal.signal(signal.SIGINT, previous)
