"""Long and large runs: memory must stay flat, the state finite, and costs must grow as documented.

Usage: python -m benchmarks.soak (Linux; about two minutes and 3 GB of disk)
"""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import fastens as fe
from fastens.environments._instances import on_sphere

RNG = np.random.default_rng(0)


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def long_runs():
    features = on_sphere(RNG, 100, 10)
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
    policy = fe.EnsembleSampling(dim, ensemble_size=size, perturbation=law, regularization=1.0, scale=1.0)
    bandit = fe.LinearBandit(on_sphere(RNG, count, dim), on_sphere(RNG, dim))
    fe.simulate(policy, bandit, horizon=1, progress=False)
    cost = seconds(lambda: fe.simulate(policy, bandit, horizon=horizon, seed=0, progress=False)) / horizon
    return cost, policy.state.player._words.nbytes


def per_arm(count):
    policy, context = fe.PerArm(fe.EnsembleSampling(16, ensemble_size=16), count), on_sphere(RNG, 16)
    policy.update(context, policy.select(context), 1.0)
    return seconds(
        lambda: [policy.select(context) for _ in range(20)]
    ) / 20, policy.state.player.stack.learners._words.nbytes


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
        query = on_sphere(RNG, 32)
        right = catalogue.argmax(query) == fe.kernels.argmax(features, query)
        for threads in (1, 2):
            cost = min(seconds(lambda n=threads: catalogue.argmax(on_sphere(RNG, 32), n_jobs=n)) for _ in range(5))
            print(f"  a query on {threads} threads: {cost * 1e3:.1f} ms, equal to the plain scan: {right}")


def long_log():
    for dim in (16, 64):
        rows, policy = on_sphere(RNG, 10**6, dim), fe.EnsembleSampling(dim)
        policy.update(rows[:20], rows[:20, 0])
        print(f"10⁶ rows at d = {dim}: {seconds(lambda p=policy, x=rows: p.update(x, x[:, 0])):.2f} s")


if __name__ == "__main__":
    for part in (long_runs, tenfold, mapped_catalogue, long_log):
        part()
