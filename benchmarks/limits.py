"""How near the kernels come to the limits of one core, and what the worst data costs: python -m benchmarks.limits

It needs the extra `peers`. Times are CPU time on one thread, the best of a few repeats.
"""

import argparse
import functools
import tracemalloc
from functools import partial
from pathlib import Path

import numba
import numpy as np
from threadpoolctl import threadpool_limits

import fastens as fe
from benchmarks._report import new_figure, number, print_row, save_figure, start_table
from benchmarks.rivals import with_numpy
from benchmarks.suite import shop, steps
from benchmarks.suite.common import (
    Job,
    Problem,
    accumulations,
    best_time,
    best_times,
    one_by_one,
    rank_one_updates,
    unit_rows,
)

CODES_FOR_A_FLOAT = 8
"""A vector holds this many codes in the place of one float64, so the screen's peak is taken as that much more."""


@numba.njit
def _read(words, passes):
    total, quarter = 0, len(words) // 4
    a, b, c, d = words[:quarter], words[quarter:], words[2 * quarter :], words[3 * quarter :]
    for _ in range(passes):
        for i in range(quarter):  # one stream alone does not keep the memory busy
            total += a[i] ^ b[i] ^ c[i] ^ d[i]
    return total


@functools.cache
def bandwidth(size):
    """Bytes read in a second from an array of `size` bytes."""
    spare, passes = np.ones(size // 8 + 8, np.int64), max(1, 10**9 // size)
    words = spare[-spare.ctypes.data % 64 // 8 :][: size // 8]  # aligned, so that no load spans two cache lines
    return 1 / best_time(Job(partial(_read, words, passes), size * passes), 4)


@functools.cache
def peak():
    """Float64 multiply-adds in a second."""
    a, b, out = np.ones((3, 1536, 1536))
    return 1 / best_time(Job(partial(np.matmul, a, b, out=out), len(a) ** 3), 4)


def machine():
    start_table("This core", "The peak is that of a large matrix product in BLAS.", ("Limit", "Measured"))
    print_row("Float64 multiply-adds", f"{2 * peak() / 1e9:.1f} GFLOP/s")
    for name, size in {"16 KiB": 2**14, "256 KiB": 2**18, "4 MiB": 2**22, "512 MiB": 2**29}.items():
        print_row(f"Reading {name}", f"{bandwidth(size) / 1e9:.1f} GB/s")


def hot_kernels():
    """Each with its job, its float64 multiply-adds, the bytes that it works on, and its passes over them."""
    yield "`accumulate`, 64 rows, m = 1,024, d = 48", accumulations(1024, 48), 64 * 1024 * 48, 8 * 1024 * 112, 1
    theorem = Problem(unit_rows(100, 10), members=40_000, horizon=10_000).simulation_on_ball()
    yield "Uniform step, m = 40,000, d = 10", theorem, 40_000 * 10, 8 * 40_000 * 10, 1 / 256
    wide = Problem(unit_rows(4, 256), members=8, horizon=10_000)
    yield "Ridge of a step, d = 256", wide.simulation_on_ball(), 2.5 * 256**2, 4 * 256**2, 2
    yield "The same by Cholesky", wide.simulation_on_ball(wide.policy(solver="cholesky")), 3 * 256**2, 4 * 256**2, 2
    policy, rows = wide.policy(), unit_rows(2048, 256)
    learning = Job(partial(policy.update, rows, rows[:, 0]), len(rows))
    yield "A row of a batch, d = 256", learning, 2 * 256**2, 8 * 256**2, 2 / 16
    yield "A row's width, d = 256", Job(partial(policy.width, rows), len(rows)), 256**2 / 2, 4 * 256**2, 1 / 16
    for dim in (32, 256):
        job = rank_one_updates(fe.kernels.sherman_morrison, dim)
        yield f"`sherman_morrison`, d = {dim}", job, 2 * dim**2, 8 * dim**2, 2
        job = rank_one_updates(fe.kernels.cholesky_update, dim)
        yield f"`cholesky_update`, d = {dim}", job, 1.5 * dim**2, 4 * dim**2, 1
    queries = unit_rows(256, 64)
    for count, calls in ((10_000, 256), (500_000, 8)):
        job = one_by_one(partial(fe.kernels.argmax, unit_rows(count, 64)), queries[:calls])
        yield f"Float64 scan, {count:,} × 64", job, 64 * count, 8 * 64 * count, 1
    features = np.random.default_rng(0).random((count := 3_000_000, 64), np.float32)
    argmax, size = fe.FiniteActions(features, copy=False).argmax, features.size
    job = one_by_one(argmax, queries[:8])
    yield f"4-bit screen from memory, {count:,} × 64", job, size / CODES_FOR_A_FLOAT, size // 2, 1
    yield (
        f"Batch of 64 queries, {count:,} × 64",
        Job(partial(argmax, queries[:64]), 64),
        size / CODES_FOR_A_FLOAT,
        size,
        1 / 64,
    )


def shares():
    note = (
        "µs for a call, step or query. The limit is the longer of the multiply-adds at the peak and the reads at the "
        "bandwidth measured for an array of that size; writes and random numbers count as free. "
        f"The peak for codes is taken as {CODES_FOR_A_FLOAT} times that for float64."
    )
    start_table("Share of the limit", note, ("Kernel", "Time", "Limit", "Bound by", "Share"))
    for name, job, multiply_adds, size, passes in hot_kernels():
        limit, bound = max((multiply_adds / peak(), "arithmetic"), (passes * size / bandwidth(size), "reading"))
        seconds = best_time(job)
        print_row(name, number(1e6 * seconds), number(1e6 * limit), bound, f"{limit / seconds:.0%}")


def propensities():
    note = f"µs for a slate of {shop.SLATE} from 10,000 random unit rows, after learning from 1,000 rows."
    start_table("Probabilities", note, ("d", "Slate", "With probabilities", "Under Thompson sampling"))
    for dim in (8, 16, 32, 64):
        ensemble, thompson = (shop.Shop(10_000, dim, learnt=1000) for _ in range(2))
        ensemble.policy, thompson.policy = fe.EnsembleSampling(dim, seed=0), fe.ThompsonSampling(dim, seed=0)
        for store in (ensemble, thompson):
            store.policy.update(store.rows, store.rewards)
        jobs = shop.slates(ensemble), shop.slate_chances(ensemble), shop.slate_chances(thompson)
        plain, *others = 1e6 * best_times(jobs, 5)
        print_row(str(dim), number(plain), *(f"{number(time)} ({time / plain:.0f}×)" for time in others))


def hard_catalogues(count, direction):
    rows = unit_rows(count, len(direction))
    yield "Random rows, for comparison", rows
    near_ties = direction + 1e-9 * rows
    near_ties[::64] = rows[::64] - direction  # these never win, but make each block's codes coarse
    yield "Near-ties, an outlier in every 64 rows", near_ties
    yield "Ascending scores", np.linspace(-1, 1, count)[:, None] * direction + 1e-9 * rows
    yield "Four distinct rows", rows[np.arange(count) % 4]


def hard_data(count=200_000, dim=32):
    note = (
        f"`FiniteActions` on {count:,} × {dim}, in µs and in plain float64 NumPy scans. Each query follows its "
        "opposite, so the last winner is no help. Extra memory is beyond the features, as a share of them."
    )
    columns = ("Data", "NumPy scan", "Query", "Query, scans", "Preparing, scans", "With `copy=False`", "Extra memory")
    start_table("Data that defeats the screen", note, columns)
    direction = unit_rows(1, dim)[0]
    queries = direction + 0.3 * unit_rows(20, dim)
    for name, features in hard_catalogues(count, direction):
        scan = best_time(one_by_one(with_numpy.scan(features, np.float64), queries))
        preparing = [best_time(Job(partial(fe.FiniteActions, features, copy=copy))) for copy in (True, False)]
        fe.FiniteActions(features, copy=False).argmax(direction)  # loading code is no part of the memory
        tracemalloc.start()
        catalogue = fe.FiniteActions(features, copy=False)
        catalogue.argmax(direction)
        extra = tracemalloc.get_traced_memory()[0] / features.nbytes
        tracemalloc.stop()
        query = min(np.mean([after_opposite(catalogue, query) for query in queries]) for _ in range(3))
        ratios = (f"{query / scan:.2f}", *(f"{seconds / scan:.1f}" for seconds in preparing))
        print_row(name, number(1e6 * scan), number(1e6 * query), *ratios, f"{extra:.0%}")


def after_opposite(catalogue, query):
    catalogue.argmax(-query)
    return Job(partial(catalogue.argmax, query)).seconds()


def plot(path):
    """The same measurements as asv's."""
    figure = new_figure(9, 2.8)
    by_dim, by_members, by_count = figure.subplots(1, 3, sharey=True)

    def draw(axes, measure, sizes, **options):
        axes.loglog(sizes, [1e6 * measure(size) for size in sizes], "o-", markersize=4, **options)
        axes.grid(visible=True, alpha=0.3)

    draw(by_dim, steps.Dimension().track_step, steps.Dimension.params)
    sizes, laws = steps.EnsembleSize.params
    for law in laws:
        draw(by_members, partial(steps.EnsembleSize().track_step, law=law), sizes, label=law)
    draw(by_count, steps.CatalogueSize().track_step, steps.CatalogueSize.params)
    by_dim.set(xlabel="dimension d", ylabel="µs for a step", title="m = 32, |X| = 100")
    by_members.set(xlabel="ensemble size m", title="d = 10, |X| = 100")
    by_count.set(xlabel="actions |X|", title="d = 16, m = 32, 5,000 steps")
    by_members.legend()
    save_figure(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, metavar="FOLDER", help="where to write step-cost.png")
    args = parser.parse_args()
    with threadpool_limits(1):
        machine()
        shares()
        propensities()
        hard_data()
        if args.figures:
            plot(args.figures / "step-cost.png")


if __name__ == "__main__":
    main()
