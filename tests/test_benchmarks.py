"""The benchmarks and their rivals do the work that they are timed on."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from benchmarks import suite
from benchmarks.rivals import serving as numpy_serving
from benchmarks.rivals import with_libraries, with_numpy
from benchmarks.suite import common, learning, process, serving, shop, users
from benchmarks.suite.common import Problem, unit_rows
from fastens import kernels

ROOT = Path(__file__).parent.parent


def asv_benchmarks():
    for found in pkgutil.iter_modules(suite.__path__):
        module = importlib.import_module(f"{suite.__name__}.{found.name}")
        for _, group in inspect.getmembers(module, inspect.isclass):
            for name in vars(group):
                if name.startswith(("time_", "track_", "peakmem_")):
                    yield pytest.param(group, name, id=f"{group.__name__}.{name}")


def first_sizes(group):
    names, params = getattr(group, "param_names", ()), getattr(group, "params", ())
    axes = params if len(names) > 1 or (params and isinstance(params[0], tuple)) else [params] * len(names)
    return {name: axis[0] for name, axis in zip(names, axes, strict=True)}


def set_up(group, name, sizes):
    benchmark = group()
    for owner in (benchmark, method := getattr(benchmark, name)):
        if hasattr(owner, "setup"):
            owner.setup(*sizes.values())
    return benchmark, method


def run_once(group, name, monkeypatch):
    """The job that a benchmark times at its first sizes, and what that job gives."""
    jobs, sizes = [], first_sizes(group)
    monkeypatch.setattr(common, "best_times", lambda given, repeats: jobs.extend(given) or [0.125])
    benchmark, method = set_up(group, name, sizes)
    assert method(*sizes.values()) == 0.125
    job = jobs[0]
    return SimpleNamespace(benchmark=benchmark, sizes=sizes, work=job.work, count=job.count, result=job.work())


def check_simulation(run):
    (policy, bandit), result = run.work.args, run.result
    assert result.steps[-1] * len(result.regret) == run.count
    actual = {
        "d": lambda: policy.dim,
        "m": lambda: policy.ensemble_size,
        "law": lambda: policy.options["perturbation"],
        "link": lambda: policy.options["link"],
        "actions": lambda: len(bandit.actions),
        "policy": lambda: type(policy).__name__,
    }
    assert {name: actual[name]() for name in run.sizes} == run.sizes
    regret = result.regret.mean(axis=0)
    assert 0 < regret[-1] < 1.9 * np.interp(result.steps[-1] / 2, result.steps, regret)  # 2 without learning


def check_recording(run):
    added = run.sizes.pop("added")
    check_simulation(run)
    assert len(run.result.diagnostics) == {"metrics": 2, "observe": 1}.get(added, 0)
    assert ("until" in run.work.keywords, "noise=t" in repr(run.work.args[1])) == (added == "until", "scipy" in added)


def check_automatic(run):
    check_simulation(run)
    assert run.work.args[0].options["regularization"] == "auto"


def check_search(run, features, queries, k=1):
    assert len(queries) == run.count
    assert_array_equal(np.reshape(run.result, (-1, k)), np.argsort(-queries @ features.T)[:, :k])


def check_rank_one(run):
    matrix, *pivots, x, _ = run.work.args[1]
    gram = matrix.T * pivots[0] @ matrix if pivots else np.linalg.inv(matrix)
    assert_allclose(gram, np.eye(run.sizes["d"]) + run.count * np.outer(x, x), rtol=1e-6)


def check_accumulate(run):
    answer, blocks = run.work.args
    sums, targets = answer.args
    assert_allclose(sums, run.count * targets.T @ blocks[0], atol=1e-6)


def check_solutions(run):
    rows = run.benchmark.rows
    assert_allclose(run.result @ (np.eye(rows.shape[1]) + rows.T @ rows), rows, atol=1e-12)


def check_draws(run):
    rows, draws = run.benchmark.rows, np.array(run.result)
    assert_allclose(draws.T @ draws / run.count, np.linalg.inv(np.eye(rows.shape[1]) + rows.T @ rows), atol=0.02)


def check_woodbury(run):
    answer, blocks = run.work.args
    rows = np.vstack(blocks)
    assert_allclose(np.linalg.inv(answer.args[0]), np.eye(run.sizes["d"]) + rows.T @ rows, atol=1e-10)


def check_stack(run):
    assert_allclose(run.result, np.ones(run.count))  # unit rows, and V = I
    assert_allclose(run.work(), 0.5)


def check_distribution(run):
    assert run.count <= run.benchmark.stream[3] - 13 < 3 * run.count  # seeding leaves the count of words at 13


def check_stream(run):
    stream = np.zeros(4, np.uint64)
    kernels.seed_stream(stream, 0, 0)
    assert run.count <= run.benchmark.stream[3] - stream[3] < 1.1 * run.count  # SFC64 counts its words


def check_seeding(run):
    stream = np.zeros(4, np.uint64)
    kernels.seed_stream(stream, 0, run.count - 1)
    assert_array_equal(run.benchmark.stream, stream)


def check_learning(run):
    assert run.work.args == (run.count,)
    assert 0 < run.result < run.count / 3  # regret or mistakes, of which random play has over 0.6 a step


def check_accuracy(run):
    assert len(run.work.args[-1]) == run.count
    assert run.result > 0.7  # of ten arms


def check_batch(run):
    assert run.work.func.__self__.steps == run.count


def check_preparation(run):
    assert_array_equal(run.result.features, run.benchmark.features)


def slates_of_members(store, rows, context=1.0):
    return rows[np.argsort(-(store.policy.members() * context) @ store.features[rows].T)[:, : shop.SLATE]]


def check_candidates(store, slates):
    for rows, slate in list(zip(store.lists, slates, strict=True))[::8]:
        assert (slates_of_members(store, rows) == slate).all(axis=1).any()


def check_chances(store, answers):
    check_candidates(store, [slate for slate, _ in answers])
    for rows, (slate, chances) in list(zip(store.lists, answers, strict=True))[::8]:
        assert_allclose(chances, (slates_of_members(store, rows) == slate).mean(axis=0))


def check_slates(store, slates):
    for seen, slate in zip(store.seen, slates, strict=False):
        assert (slates_of_members(store, np.setdiff1d(np.arange(10_000), seen)) == slate).all(axis=1).any()


def check_slate_chances(store, answers):
    for seen, (slate, chances) in list(zip(store.seen, answers, strict=False))[::8]:
        rows = np.setdiff1d(np.arange(10_000), seen)
        assert_allclose(chances, (slates_of_members(store, rows) == slate).mean(axis=0))


def check_contexts(store, slates):
    for context, seen, slate in list(zip(store.contexts, store.seen, slates, strict=True))[::8]:
        unseen = np.setdiff1d(np.arange(len(store.features)), seen)
        assert (slates_of_members(store, unseen, context) == slate).all(axis=1).any()


def check_predictions(store, answer):
    fitted = np.linalg.solve(np.eye(store.problem.dim) + store.rows.T @ store.rows, store.features.T).T
    assert_allclose(answer, [fitted @ store.rows.T @ store.rewards, (fitted * store.features).sum(axis=1) ** 0.5])


def check_weighted_updates(store, theta):
    weighted = shop.WEIGHT * store.rows.T
    assert_allclose((np.eye(len(theta)) + weighted @ store.rows) @ theta, weighted @ store.rewards)


def check_stored_policy(store, chosen):
    assert store.problem.means[chosen[-100:]].mean() > 0.7 * store.problem.means.max()


def check_changes(store, winners):
    features = store.features.copy()
    for change, winner in enumerate(winners):
        features[change * shop.TURNOVER :][: shop.TURNOVER] *= -1
        assert winner == (features @ store.contexts[change]).argmax()


def check_choose_arms(arms, chosen):
    means = arms.contexts @ arms.thetas.T
    assert means[np.arange(len(means)), chosen].mean() > 0.1  # random play gets 0 ± 0.016


SERVING = {
    "candidates": check_candidates,
    "chances": check_chances,
    "contexts": check_contexts,
    "predictions": check_predictions,
    "weighted_updates": check_weighted_updates,
    "stored_policy": check_stored_policy,
    "changes": check_changes,
    "choose_arms": check_choose_arms,
}
CHECKS = {  # by class and method, or else by class
    "Catalogue.track_prepare": check_preparation,
    "Catalogue": lambda run: check_search(run, run.benchmark.features, run.benchmark.queries),
    "Embeddings": lambda run: check_search(run, run.benchmark.features, run.benchmark.queries, 10),
    "Algebra.track_argmax": lambda run: check_search(run, *run.work.args[0].args, run.work.args[1]),
    "Algebra.track_accumulate": check_accumulate,
    "Algebra": check_rank_one,
    "Factors.track_cholesky_solve": check_solutions,
    "Factors.track_cholesky_draw": check_draws,
    "Woodbury": check_woodbury,
    "Stacks": check_stack,
    "Members": check_accumulate,
    "Ranking.track_top_k": lambda run: check_search(run, run.benchmark.features, run.benchmark.queries, 10),
    "Ranking": lambda run: check_search(run, run.benchmark.features, run.benchmark.queries),
    "Distributions": check_distribution,
    "Streams.track_seed_stream": check_seeding,
    "Streams": check_stream,
    "FromPython.track_batch_update": check_batch,
    "FromPython": check_learning,
    "SparseRows": check_accuracy,
    "AutomaticRidge": check_automatic,
    "Recording": check_recording,
    "Slates.track_slates": lambda run: check_slates(run.benchmark.subject, run.result),
    "Slates": lambda run: check_slate_chances(run.benchmark.subject, run.result),
    "NoRepeats": check_simulation,
    **dict.fromkeys(["Dimension", "EnsembleSize", "CatalogueSize", "Policies", "Instances", "Links"], check_simulation),
}


def benchmarks_of(*modules, wanted=True):
    return [case for case in asv_benchmarks() if (inspect.getmodule(case.values[0]) in modules) == wanted]


@pytest.mark.parametrize(("group", "name"), benchmarks_of(learning, process, serving, users, wanted=False))
def test_asv_benchmark_does_the_work_that_it_names(group, name, monkeypatch):
    check = CHECKS.get(f"{group.__name__}.{name}") or CHECKS[group.__name__]
    check(run_once(group, name, monkeypatch))


def test_the_benchmarks_of_users_teach_every_user(monkeypatch):
    monkeypatch.setattr(users.Users, "params", (3000,))
    policy, errors = run_once(users.Users, "track_step", monkeypatch).result
    assert (policy.steps, len(policy.users)) == (5000, 3000)
    assert errors.std() < 0.15  # the means have an sd of 0.25
    assert len(run_once(users.Users, "track_batch_update", monkeypatch).result.users) == 3000
    assert 8 * 16 * 17 / 2 < users.Users().track_memory(3000) < 3000


@pytest.mark.parametrize(("group", "name"), benchmarks_of(serving))
def test_serving_benchmark_and_its_rival_answer_rightly(group, name, monkeypatch):
    run, job = run_once(group, name, monkeypatch), name.removeprefix("track_")
    SERVING[job](run.benchmark.subject, run.result)
    rival = getattr(numpy_serving, job)(run.benchmark.subject)
    assert rival.count == run.count
    SERVING[job](run.benchmark.subject, rival.work())


def test_a_time_is_the_best_for_each_unit_of_work(monkeypatch):
    clock = iter([0, 9, 10, 16, 20, 24, 30, 45])
    monkeypatch.setattr(common, "time", SimpleNamespace(process_time=lambda: next(clock)))
    assert_array_equal(common.best_times([common.Job(list, 2), common.Job(list, 3)], 2), [2, 2])


def test_the_default_policy_is_tracked_as_learning():
    benchmark, track_mean_regret = set_up(learning.DefaultPolicy, "track_mean_regret", {"d": 2})
    assert 0 < track_mean_regret(2) < learning.HORIZON / 20
    benchmark.regret = np.array([[5, 5 + 0.08 * learning.LATE], [90, 91], [3, 3], [7, 8]])
    assert benchmark.track_lock_in_share(2) == 0.25


@pytest.mark.slow
def test_processes_reach_their_first_result(monkeypatch):
    monkeypatch.chdir(ROOT)
    start = process.Start()
    assert (start.time_import(), start.time_warm(), start.time_warm_request()) == (fe.__version__, "100", "[1 2]")
    assert process.Memory().peakmem_simulate("small").steps[-1] == 10_000
    # The same child as time_warm, whose compiling is left to asv.
    monkeypatch.setattr(process, "FIRST_RESULT", "import os; print(os.listdir(os.environ['NUMBA_CACHE_DIR']))")
    assert start.time_cold() == "[]"


def test_what_a_commit_lacks_is_skipped():
    common.needs(fe.FiniteActions, "append")
    common.needs(fe.LinearBandit, "link")
    for owner in (fe.LinearBandit, kernels):
        with pytest.raises(NotImplementedError):
            common.needs(owner, "append")


def test_asv_covers_every_public_kernel():
    names = {case.values[1] for case in asv_benchmarks()}
    assert {f"track_{kernel}" for kernel in kernels.__all__} <= names
    assert json.loads((ROOT / "asv.conf.json").read_text())["benchmark_dir"] == suite.__name__.replace(".", "/")


def test_machine_file_is_written_once(tmp_path, monkeypatch):
    machines = pytest.importorskip("asv.machine")
    from setup_helpers import asv_machine

    monkeypatch.setattr(machines.MachineCollection, "get_machine_file_path", lambda: str(tmp_path / "machines.json"))
    asv_machine.main()
    machines.Machine.load(cpu="edited")
    asv_machine.main()
    assert machines.Machine.load(interactive=True).cpu == "edited"


def jax_rival(problem):
    from benchmarks.rivals import with_jax

    return with_jax.scan_and_vmap(problem)


@pytest.mark.parametrize(
    ("rival", "needs", "law"),
    [
        *(
            (rival, "numpy", law)
            for rival in (with_numpy.plain, with_numpy.tuned, with_numpy.lockstep)
            for law in ("uniform", "gaussian")
        ),
        (common.step_by_step, "numpy", "uniform"),
        (with_libraries.vw_shared, "vowpalwabbit", "uniform"),
        (with_libraries.bayesian_shared, "bayesianbandits", "uniform"),
    ],
)
def test_rival_learns(rival, needs, law):
    pytest.importorskip(needs)
    problem = Problem(unit_rows(30, 5), runs=3, law=law)
    random_play = 1024 * (problem.means.max() - problem.means.mean())
    assert 0 < rival(problem)(1024) < random_play / 4


@pytest.mark.parametrize("law", ["uniform", "gaussian"])
@pytest.mark.parametrize(("rival", "needs"), [(with_numpy.lockstep, "numpy"), (jax_rival, "jax")])
@pytest.mark.slow
def test_batched_rival_has_the_regret_of_fastens(rival, needs, law):
    pytest.importorskip(needs)
    problem = Problem(unit_rows(30, 5), horizon=512, runs=200, law=law)
    assert rival(problem)(512) == pytest.approx(problem.simulation().work().summary()["regret"], rel=0.15)


@pytest.mark.parametrize(
    ("rival", "needs"),
    [
        (common.per_arm, "numpy"),
        (with_numpy.per_arm, "numpy"),
        (with_libraries.vw_per_arm, "vowpalwabbit"),
        (with_libraries.bayesian_per_arm, "bayesianbandits"),
    ],
)
def test_per_arm_rival_learns(rival, needs):
    pytest.importorskip(needs)
    random_play = 1000 * 2 / 3
    assert 0 < rival(*common.labelled_contexts(1000, 4, 3), 3)(1000) < random_play / 2


@pytest.mark.parametrize("kind", ["float64", "float32", "faiss"])
def test_search_rival_finds_the_maximum(kind):
    features, queries = unit_rows(5000, 6), unit_rows(200, 6)
    if kind == "faiss":
        pytest.importorskip("faiss")
    answer = with_libraries.faiss_flat(features) if kind == "faiss" else with_numpy.scan(features, kind)
    best = (queries @ features.T).argmax(axis=1)
    assert_array_equal(answer(queries), best)
    assert answer(queries[0]) == best[0]


@pytest.mark.parametrize("kind", ["numpy", "faiss"])
def test_embedding_rival_finds_the_best_ten(kind):
    pytest.importorskip(kind)
    features, queries = unit_rows(500, 24).astype(np.float32), unit_rows(30, 24).astype(np.float32)
    answer = with_libraries.faiss_flat(features, 10) if kind == "faiss" else numpy_serving.nearest(features)
    best = np.argsort(-queries.astype(np.float64) @ features.T)[:, :10]
    assert_array_equal(answer(queries), best)
    assert_array_equal(answer(queries[0]), best[0])
