"""The benchmarks run, and the rivals do the work that they are timed on."""

import importlib
import inspect
import json
import math
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import suite
from benchmarks.rivals import with_libraries, with_numpy
from benchmarks.suite import common, process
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


@pytest.mark.parametrize(("group", "name"), list(asv_benchmarks()))
def test_asv_benchmark_runs_at_its_smallest_size(group, name, monkeypatch):
    monkeypatch.chdir(ROOT)
    if name == "time_cold":  # the same child as time_warm, whose half a minute of compiling is left to asv
        monkeypatch.setattr(process, "FIRST_RESULT", "import os; assert not os.listdir(os.environ['NUMBA_CACHE_DIR'])")
    params = getattr(group, "params", ())
    smallest = [axis[0] for axis in params] if len(getattr(group, "param_names", ())) > 1 else params[:1]
    benchmark = group()
    if hasattr(benchmark, "setup"):
        benchmark.setup(*smallest)
    value = getattr(benchmark, name)(*smallest)
    if name.startswith("track_"):
        assert 0 <= value < math.inf
    else:
        assert value is None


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
    np.testing.assert_array_equal(answer(queries), best)
    assert answer(queries[0]) == best[0]
