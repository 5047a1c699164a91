"""Long and large runs: memory must stay flat, the state finite, and costs must grow as documented.

Usage: python -m benchmarks.soak [PART ...] (about two minutes and 3 GB of disk)
"""

import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import fastens as fe
from benchmarks.suite.common import unit_rows

RNG = np.random.default_rng(0)


def megabytes():
    return psutil.Process().memory_info().rss / 1e6


def with_size(build):
    """The policy that `build` returns, and the bytes that it holds once its state is made, which waits for a use."""
    _ = build().state  # so that compiled code is not counted
    tracemalloc.start()
    policy = build()
    _, size = policy.state, tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return policy, size


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def long_runs():
    features = unit_rows(100, 10)
    policy, bandit = fe.EnsembleSampling(10, ensemble_size=32, seed=0), fe.LinearBandit(features, features[0])

    def observe(policy, _):
        return {"memory": megabytes(), "finite": np.isfinite(policy.members()).all()}

    seen = fe.simulate(policy, bandit, horizon=10**8, seed=0, record=10, observe=observe, progress=False).diagnostics
    print(f"10⁸ steps: {seen['memory'][0, 1]:.1f} to {seen['memory'][0, -1]:.1f} MB, finite: {seen['finite'].all()}")
    memory = []
    for _ in range(10):
        for noise in RNG.standard_normal(500_000):
            row = features[policy.select(bandit.actions)]
            policy.update(row, row[0] + noise)
        memory.append(megabytes())
    print(f"10⁷ calls: {memory[1]:.1f} to {memory[-1]:.1f} MB, finite: {np.isfinite(policy.members()).all()}")


def step(dim=32, size=128, count=100, law="uniform", horizon=2000):
    options = {"ensemble_size": size, "perturbation": law, "regularization": 1.0, "scale": 1.0}
    policy, held = with_size(partial(fe.EnsembleSampling, dim, **options))
    bandit = fe.LinearBandit(unit_rows(count, dim), unit_rows(1, dim)[0])
    fe.simulate(policy, bandit, horizon=1, progress=False)
    cost = seconds(lambda: fe.simulate(policy, bandit, horizon=horizon, seed=0, progress=False)) / horizon
    return cost, held


def per_arm(count):
    policy, held = with_size(partial(fe.PerArm, fe.EnsembleSampling(16, ensemble_size=16), count))
    context = unit_rows(1, 16)[0]
    policy.update(context, policy.select(context), 1.0)
    return seconds(lambda: [policy.select(context) for _ in range(20)]) / 20, held


def tenfold():
    cases = {
        "d from 256": lambda n: step(dim=256 * n, horizon=200),
        "uniform m from 40,000": lambda n: step(dim=10, size=40_000 * n),
        "Gaussian m from 40,000": lambda n: step(dim=10, size=40_000 * n, law="gaussian", horizon=100_000 * n),
        "arms from 10,000": lambda n: per_arm(10_000 * n),
    }
    for name, measure in cases.items():
        (cost, size), (larger_cost, larger_size) = measure(1), measure(10)
        growth = f"time × {larger_cost / cost:.1f}, memory × {larger_size / size:.1f}"
        print(f"{name} ({cost * 1e6:.0f} µs a step), times ten: {growth}")


def mapped_catalogue():
    with tempfile.TemporaryDirectory() as folder:
        features = np.lib.format.open_memmap(Path(folder) / "features.npy", "w+", np.float32, (10**7, 32))
        for part in np.split(features, 100):
            part[:] = RNG.standard_normal(part.shape, np.float32)
        before, start = megabytes(), time.perf_counter()
        catalogue = fe.FiniteActions(features, copy=False)
        print(
            f"10⁷ × 32 mapped float32: {time.perf_counter() - start:.1f} s and {megabytes() - before:.0f} MB to prepare"
        )
        query = RNG.standard_normal(32)
        right = catalogue.argmax(query) == fe.kernels.argmax(features, query)
        for threads in (1, 2):
            cost = min(seconds(partial(catalogue.argmax, query, n_jobs=threads)) for query in unit_rows(5, 32, threads))
            print(f"  a query on {threads} threads: {cost * 1e3:.1f} ms, equal to the plain scan: {right}")
        del catalogue, features, part  # Windows cannot delete a file that is mapped


def long_service():
    features, policy = unit_rows(10_000, 16), fe.EnsembleSampling(16, seed=0)
    catalogue, users, memory = fe.FiniteActions(features), unit_rows(100, 16), []
    for _ in range(10):
        for first in range(0, len(features), 10):
            catalogue.append(features[first : first + 10])
            catalogue.discard(range(first, first + 10))
            slates = policy.rank(catalogue, 10, context=users, exclude=[first + 10])
            policy.update(rows := features[slates[:, 0] % len(features)], rows[:, 0], context=users)
        catalogue.compact()
        memory.append(megabytes())
    print(f"10⁶ requests while 10⁵ items come and go: {memory[1]:.1f} to {memory[-1]:.1f} MB")


def long_log():
    for dim in (16, 64):
        rows, policy = unit_rows(10**6, dim), fe.EnsembleSampling(dim)
        policy.update(rows[:20], rows[:20, 0])
        print(f"10⁶ rows at d = {dim}: {seconds(lambda p=policy, x=rows: p.update(x, x[:, 0])):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (long_runs, long_service, tenfold, mapped_catalogue, long_log)}
    if not parts.keys() >= {*sys.argv[1:]}:
        sys.exit(f"The parts are {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        parts[name]()
