import shutil
from pathlib import Path

import pytest

import fastens as fe

ARGMAX = """
import numpy as np, fastens as fe
print(fe.kernels.argmax(np.array([[1, 2], [5, 1], [0, 3]], "{}"), np.array([1.0, 1.0])))
"""
DOUBLE = ARGMAX.format("f8")
COUNT_COMPILATIONS = """
import numba.core.event
recorder = numba.core.event.RecordingListener()
numba.core.event.register("numba:run_pass", recorder)
import numpy as np, fastens as fe
"""


@pytest.fixture
def install(tmp_path):
    shutil.copytree(Path(fe.__file__).parent, tmp_path / "fastens", ignore=shutil.ignore_patterns("__pycache__"))
    return {"cwd": tmp_path, "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": tmp_path / "home"}


def test_importing_and_constructing_compile_nothing_and_load_no_extras(python, tmp_path):
    code = """
import sys
fe.PerArm(fe.EnsembleSampling(3), 2), fe.LinUCB(4), fe.Ball(3)
print(len(recorder.buffer), [m for m in ("pandas", "matplotlib", "sklearn", "distributed") if m in sys.modules])
"""
    assert python.run(COUNT_COMPILATIONS + code, NUMBA_CACHE_DIR=tmp_path) == ("0 []", "")


def test_a_second_process_compiles_nothing_whatever_the_options(python):
    code = """
for i in range({}):
    policy = fe.EnsembleSampling(
        2 + i, ensemble_size=1 + i, regularization=1 + i, symmetric=i % 2 == 0, forgetting=1 - i % 3 / 10,
        perturbation=["uniform", "ternary", "rademacher"][i % 3], solver=["auto", "cholesky"][i // 2 % 2],
        scale=["auto", 1, [1, 2], fe.ConfidenceScale()][i % 4],
    )
    actions = fe.FiniteActions(np.eye(100, 2 + i, dtype=["f8", "f4"][i % 2]))
    fe.simulate(policy, fe.LinearBandit(actions, np.ones(2 + i)), horizon=3)
    policy.update(np.ones(2 + i), policy.select(actions))
print(len(recorder.buffer))
"""
    python.run(COUNT_COMPILATIONS + code.format(1))
    assert python.run(COUNT_COMPILATIONS + code.format(100)) == ("0", "")


def test_a_damaged_cache_is_rebuilt(python, tmp_path):
    assert "compiling" in python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path)[1]
    (entry,) = tmp_path.glob("fastens/*/*")
    whole = entry.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"", whole[:500] + bytes(100) + whole[600:]):
        entry.write_bytes(damaged)
        out, err = python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path)
        assert (out, "compiling" in err) == ("1", True)
    assert python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path) == ("1", "")


def test_processes_that_race_on_a_cold_cache_do_not_cross_entries(python, tmp_path):
    programs = [ARGMAX.format(dtype) for dtype in ("f8", "f4", "f8", "i4")]
    racing = [python.start(program, NUMBA_CACHE_DIR=tmp_path) for program in programs]
    assert [python.finish(process)[0] for process in racing] == ["1"] * 4
    assert python.run("".join(programs), NUMBA_CACHE_DIR=tmp_path) == ("1\n1\n1\n1", "")


def test_a_read_only_install_caches_at_home_or_nowhere(python, install, tmp_path):
    (tmp_path / "fastens" / "__pycache__").touch()  # a file in the way stops root too, unlike permissions
    (tmp_path / "home").touch()
    assert python.run(DOUBLE, **install)[0] == "1"
    (tmp_path / "home").unlink()
    python.run(DOUBLE, **install)
    assert python.run(DOUBLE, **install) == ("1", "")


def test_an_edit_to_a_callee_in_another_file_is_noticed(python, install, tmp_path):
    assert python.run(DOUBLE, **install)[0] == "1"
    products = tmp_path / "fastens" / "kernels" / "products.py"
    products.write_text(products.read_text("utf-8").replace("totals(a, b, c, d)", "totals(b, a, c, d)"), "utf-8")
    assert python.run(DOUBLE, **install)[0] == "0"


def test_it_works_without_numbas_private_api(python):
    code = """
    import sys
    sys.modules["fastens._runtime._jit.pipeline"] = None
    import numpy as np, fastens as fe
    policy = fe.Greedy(1, regularization=1)
    policy.update(np.ones(1), 4.0)
    print(fe._runtime._jit._HAS_PRIVATE_API, round(policy.theta[0], 9), fe.kernels.argmax(np.eye(3), np.arange(3.0)))
    """
    assert python.run(code)[0] == "False 2.0 2"
