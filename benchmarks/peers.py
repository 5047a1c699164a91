"""fastens beside NumPy, JAX, FAISS, Vowpal Wabbit and bayesianbandits: python -m benchmarks.peers [TABLE ...]

It needs the extra `peers`, and a table takes about a minute.
Everyone has one thread, and times are CPU time, the best of alternating repeats.
"""

import argparse
import dataclasses
import json
import os
import time
from functools import partial
from pathlib import Path

import faiss  # noqa: F401 (loaded early, so that the limit on threads reaches its own BLAS)
import numpy as np
from threadpoolctl import threadpool_limits

import fastens as fe
from benchmarks._report import new_figure, number, print_row, save_figure, start_table
from benchmarks.rivals import BLOCK, serving, with_jax, with_libraries, with_numpy
from benchmarks.suite import common, shop
from benchmarks.suite.common import Job, Problem, best_time, best_times, one_by_one, unit_rows

REPEATS = 7
SIMULATIONS = {  # actions, d, members, horizon, runs, law
    "small": (100, 10, 32, 10_000, 100, "uniform"),
    "medium": (1000, 32, 128, 5000, 100, "uniform"),
    "large": (100_000, 64, 256, 250, 32, "uniform"),
    "wide": (100, 256, 256, 5000, 1, "uniform"),
}
THEOREMS = {
    "theorem-uniform": (100, 10, 40_000, 10_000, 1, "uniform"),
    "theorem-gaussian": (100, 10, 40_000, 200_000, 1, "gaussian"),
}
SEARCHES = [  # actions, d, type of the features, queries in a batch
    (20, 8, "float64", 1024),
    (1000, 32, "float64", 1024),
    (100_000, 64, "float64", 256),
    (1_000_000, 32, "float64", 64),
    (20_000, 512, "float32", 512),
    (5000, 2048, "float32", 256),
]
REQUESTS = {  # the job, what it works on, and the sizes of that
    "Best 10 of 200 candidates in 100,000 × 64": ("candidates", shop.Shop, 100_000, 64),
    "The same, with propensities from 128 members": ("chances", shop.Shop, 100_000, 64),
    "Each of 256 users with a context and items seen, 2,000 × 32": ("contexts", shop.Shop, 2000, 32),
    "The same, 50,000 × 64": ("contexts", shop.Shop, 50_000, 64),
    "A weighted update, d = 32": ("weighted_updates", shop.Shop, 1000, 32),
    "`predict` and `width`, for each of 10,000 × 64": ("predictions", shop.Shop, 10_000, 64),
    "Choosing among 2,000 arms, d = 16": ("choose_arms", shop.Arms, 2000, 16),
    "Unpickle, choose, learn and pickle, 200 × 32": ("stored_policy", shop.Shop, 200, 32),
    "Ten items come, ten go, and a query, 100,000 × 64": ("changes", shop.Shop, 100_000, 64),
}
EMBEDDINGS = [(20_000, 384), (20_000, 768), (10_000, 1536)]
FILES = ("diamonds.csv", "letter-recognition.data", "shuttle.trn", "agaricus-lepiota.data")
SEARCHERS = {
    "fastens": lambda features: fe.FiniteActions(features, copy=False).argmax,
    "NumPy float64": partial(with_numpy.scan, dtype=np.float64),
    "NumPy float32": partial(with_numpy.scan, dtype=np.float32),
    "FAISS": with_libraries.faiss_flat,
}


@dataclasses.dataclass
class Contest:
    """Times jobs, the first of which is always fastens, and keeps each lead over the fastest rival."""

    quick: bool
    leads: dict = dataclasses.field(default_factory=dict)

    def shrink(self, size, least):
        return min(size, max(size // 50, least)) if self.quick else size

    def shortened(self, play, horizon, runs=1):
        """A rival's cost for a step is constant, so it plays only as long as timing it needs."""
        block = best_time(Job(partial(play, BLOCK)), 2)
        blocks = max(1, min(horizon // BLOCK, int((0.02 if self.quick else 0.15) / max(block, 1e-6))))
        return Job(partial(play, blocks * BLOCK), blocks * BLOCK * runs)

    def race(self, name, jobs):
        ours, *theirs = 1e6 * best_times(jobs, 2 if self.quick else REPEATS)
        self.leads[name] = min(theirs) / ours
        return number(ours), *(f"{number(rival)} ({rival / ours:.{1 + (rival < ours)}f}×)" for rival in theirs)


def random_problems(contest, sizes):
    for name, (count, dim, members, *rest) in sizes.items():
        yield name, Problem(unit_rows(contest.shrink(count, 100), dim), contest.shrink(members, 32), *rest)


def random_catalogues(contest):
    for count, dim, dtype, batch in SEARCHES:
        features = unit_rows(contest.shrink(count, 100), dim).astype(dtype, copy=False)
        yield f"{shape(features)} {dtype}", features, batch


def real_catalogues(contest, folder):
    for name in FILES:
        features = fe.data.read_actions(folder / name).features
        yield Path(name).stem, features[: contest.shrink(len(features), 100)]


def simulations(contest, problems):
    note = "µs for a step of one run, and in brackets that time over the time of fastens. JAX's compilation is apart."
    rivals = ("Plain NumPy", "Tuned NumPy", "NumPy float32, lockstep", "JAX float32", "JAX compiles, s")
    start_table("Simulation", note, ("Job", "K × d, m, steps × runs", "fastens", *rivals))
    for name, problem in problems:
        horizon, runs = contest.shrink(problem.horizon, 2 * BLOCK), contest.shrink(problem.runs, 4)
        problem = dataclasses.replace(problem, horizon=horizon, runs=runs)
        started = time.process_time()
        compiled = with_jax.scan_and_vmap(problem)
        compiling = time.process_time() - started
        jobs = [problem.simulation()]
        jobs += [contest.shortened(rival(problem), horizon) for rival in (with_numpy.plain, with_numpy.tuned)]
        jobs += [contest.shortened(play, horizon, runs) for play in (with_numpy.lockstep(problem), compiled)]
        sizes = f"{shape(problem.features)}, {problem.members:,}, {horizon:,} × {runs}"
        print_row(name, sizes, *contest.race(f"simulate, {name}", jobs), f"{compiling:.1f}")


def searches(contest, catalogues):
    rows = {"One query at a time": [], "A batch of queries": [], "One query, with preparation": []}
    for name, features, batch in catalogues:
        queries = unit_rows(contest.shrink(batch, 16), features.shape[1], seed=2).astype(features.dtype)
        answers = [prepare(features) for prepare in SEARCHERS.values()]
        few = queries[: max(16, 10**8 // features.size)]
        fresh = few[: max(1, len(few) // 16)]
        singles = [one_by_one(answer, few) for answer in answers]
        batches = [Job(partial(answer, queries), len(queries)) for answer in answers]
        firsts = [one_by_one(partial(prepare_and_answer, prepare, features), fresh) for prepare in SEARCHERS.values()]
        modes = {"one query": singles, f"batch of {len(queries):,}": batches, "with preparation": firsts}
        for table, (mode, jobs) in zip(rows.values(), modes.items(), strict=True):
            label = f"{name}, {mode}"
            table.append((label if jobs is batches else name, *contest.race(f"argmax, {label}", jobs)))
    note = "µs for a query from Python. Only fastens and NumPy float64 give the float64 maximum."
    for title, table in rows.items():
        start_table(title, note, ("Catalogue, K × d", *SEARCHERS))
        for row in table:
            print_row(*row)


def prepare_and_answer(prepare, features, query):
    return prepare(features)(query)


def stepping(contest):
    note = (
        "µs to choose and learn. Vowpal Wabbit runs SquareCB on shared features and ε-greedy on arms, "
        "bayesianbandits runs Thompson sampling, and NumPy runs LinUCB on arms."
    )
    start_table("Stepped from Python", note, ("Job", "fastens", "Tuned NumPy", "Vowpal Wabbit", "bayesianbandits"))
    horizon = contest.shrink(10_000, 2 * BLOCK)
    shared = (common.step_by_step, with_numpy.tuned, with_libraries.vw_shared, with_libraries.bayesian_shared)
    arms = (common.per_arm, with_numpy.per_arm, with_libraries.vw_per_arm, with_libraries.bayesian_per_arm)
    for name, players, arguments in (
        ("100 actions, d = 10", shared, [Problem(unit_rows(100, 10))]),
        ("1,000 actions, d = 32", shared, [Problem(unit_rows(1000, 32), members=128)]),
        ("10 arms, d = 64", arms, [*common.labelled_contexts(horizon, 64, 10), 10]),
    ):
        ours, *theirs = (player(*arguments) for player in players)
        jobs = [Job(partial(ours, horizon), horizon), *(contest.shortened(play, horizon) for play in theirs)]
        print_row(name, *contest.race(f"from Python, {name}", jobs))


def requests(contest):
    note = "µs for a request from Python. NumPy is given the members ready made, and ranks items in float32."
    start_table("Serving", note, ("Job", "fastens", "NumPy"))
    for name, (job, kind, count, dim) in REQUESTS.items():
        subject = kind(contest.shrink(count, 1000), dim)
        print_row(name, *contest.race(f"serving, {name}", [getattr(side, job)(subject) for side in (shop, serving)]))


def embeddings(contest, path):
    note = (
        "µs for the best 10 float32 rows by inner product; FAISS uses its flat index. Only fastens ranks in float64, "
        "and the last column is the share of queries for which FAISS gives the same ten in the same order."
    )
    start_table("Embeddings", note, ("Rows, K × d", "Queries", "fastens", "NumPy float32", "FAISS", "Same"))
    sets = [("random", unit_rows(contest.shrink(count, 1000) + shop.USERS, dim)) for count, dim in EMBEDDINGS]
    for source, rows in sets + ([(path.stem, np.load(path))] if path else []):
        queries, features = np.split(rows.astype(np.float32), [shop.USERS])
        name, ours = f"{source}, {shape(features)}", partial(fe.FiniteActions(features).rank, k=shop.SLATE)
        answers = ours, serving.nearest(features), with_libraries.faiss_flat(features, shop.SLATE)
        same = (answers[0](queries) == answers[2](queries)).all(axis=1).mean()
        singles = [one_by_one(answer, queries[:32]) for answer in answers]
        batches = [Job(partial(answer, queries), len(queries)) for answer in answers]
        for mode, jobs in {"one": singles, f"batch of {len(queries)}": batches}.items():
            print_row(name, mode, *contest.race(f"best 10, {name}, {mode}", jobs), f"{same:.1%}")


TABLES = {
    "simulation": lambda contest, _: simulations(contest, random_problems(contest, SIMULATIONS)),
    "theorem": lambda contest, _: simulations(contest, random_problems(contest, THEOREMS)),
    "real-simulation": lambda contest, args: simulations(
        contest, ((name, Problem(rows, 128, 2000, 32)) for name, rows in real_catalogues(contest, args.data))
    ),
    "argmax": lambda contest, _: searches(contest, random_catalogues(contest)),
    "real-argmax": lambda contest, args: searches(
        contest, ((f"{name}, {shape(rows)}", rows, 256) for name, rows in real_catalogues(contest, args.data))
    ),
    "stepping": lambda contest, _: stepping(contest),
    "serving": lambda contest, _: requests(contest),
    "embeddings": lambda contest, args: embeddings(contest, args.embeddings),
}


def shape(features):
    return f"{len(features):,} × {features.shape[1]:,}"


def plot(leads, path):
    figure = new_figure(9, 0.8 + 0.18 * len(leads))
    axes, ratios = figure.subplots(), np.array(list(leads.values()))
    bars = axes.barh(list(leads), ratios - 1, left=1, color=np.where(ratios < 1, "tab:red", "tab:blue"))
    axes.bar_label(bars, [f"{ratio:.2g}×" if ratio < 10 else f"{ratio:.0f}×" for ratio in ratios], size=8, padding=2)
    axes.set(xscale="log", xlim=(min(ratios.min(), 1) / 5, max(ratios.max(), 1) * 3), ylim=(len(leads), -1))
    axes.set_xlabel("time of the fastest rival / time of fastens")
    axes.tick_params(axis="y", labelsize=8)
    save_figure(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that everything runs")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=f"a folder with {', '.join(FILES)}")
    parser.add_argument("--figures", type=Path, metavar="FOLDER", help="where to write peers.png")
    parser.add_argument("--embeddings", type=Path, metavar="FILE.npy", help="rows; the first 256 are the queries")
    parser.add_argument("--leads", type=Path, metavar="FILE.json", help="gathers several runs' leads for the figure")
    args = parser.parse_args()
    possible = [name for name in TABLES if args.data or not name.startswith("real-")]
    if refused := [name for name in args.tables if name not in possible]:
        parser.error(f"{refused[0]} " + ("needs --data" if refused[0] in TABLES else f"is not in {', '.join(TABLES)}"))
    if args.embeddings and not args.embeddings.is_file():
        parser.error(f"there is no file {args.embeddings}")
    paths = [args.data / name for name in FILES] if args.data else []
    if missing := [path.name for path in paths if not path.is_file()]:
        parser.error(f"{args.data} has no {', '.join(missing)}")
    contest = Contest(args.quick, json.loads(args.leads.read_bytes()) if args.leads and args.leads.exists() else {})
    if args.quick:
        print("With --quick the jobs are so short that set-up outweighs them: the times mean little.")
    # XLA reads both when it first runs, and sizes its pool of threads by the cores that it may use.
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false " + os.environ.get("XLA_FLAGS", "")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with threadpool_limits(1):
        for name in args.tables or possible:
            TABLES[name](contest, args)
    if args.leads:
        args.leads.write_text(json.dumps(contest.leads), encoding="utf-8")
    if args.figures:
        plot(contest.leads, args.figures / "peers.png")


if __name__ == "__main__":
    main()
