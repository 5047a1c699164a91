import os
import shutil
import sys
from pathlib import Path

import pytest

import fastens as fe
from tests.runtime.routes import IS_ACCELERATED, accelerated

ARGMAX = """
import numpy as np, fastens as fe
print(fe.kernels.argmax(np.array([[1, 2], [5, 1], [0, 3]], "{}"), np.array([1.0, 1.0])))
"""
pytestmark = pytest.mark.slow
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
    python.run(COUNT_COMPILATIONS + code.format(2))  # forgetting has code of its own
    assert python.run(COUNT_COMPILATIONS + code.format(100)) == ("0", "")


@accelerated
def test_a_damaged_cache_is_rebuilt(python, tmp_path):
    assert "compiling" in python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path)[1]
    files = sorted(tmp_path.glob("fastens/*/*"))
    wholes = [file.read_bytes() for file in files]
    for turn in range(2):
        for number, (file, whole) in enumerate(zip(files, wholes, strict=True)):
            anothers = wholes[number - 1]
            damages = whole[: len(whole) // 2], b"", whole[:500] + bytes(100) + whole[600:], anothers
            file.write_bytes(damages[(number + 2 * turn) % 4])
        out, err = python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path)
        assert (out, "compiling" in err) == ("1", True)
    assert python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path) == ("1", "")


@accelerated
def test_a_full_cache_drops_what_has_gone_unused_for_longest(python, tmp_path):
    for digit in "0123456789abcdef":
        (tmp_path / "fastens" / digit).mkdir(parents=True)
        for age in range(3):
            with open(tmp_path / "fastens" / digit / f"old{age}", "wb") as file:
                file.truncate(15 * 2**20)
            os.utime(file.name, (1e9 - age, 1e9 - age))
    python.run(DOUBLE, NUMBA_CACHE_DIR=tmp_path)
    (entry,) = tmp_path.glob("fastens/*/*.entry")
    assert sorted(file.name for file in entry.parent.glob("old*")) == ["old0", "old1"]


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


def test_an_edit_to_a_callee_in_another_file_is_noticed_even_in_a_zip(python, install, tmp_path):
    (tmp_path / "empty").mkdir()
    products = tmp_path / "fastens" / "kernels" / "products.py"
    for expected in ("1", "0"):
        archive = shutil.make_archive(tmp_path / "package", "zip", tmp_path, "fastens")
        code = DOUBLE + "assert '.zip' in fe.__file__"
        assert python.run(code, **install | {"cwd": tmp_path / "empty"}, PYTHONPATH=archive)[0] == expected
        products.write_text(products.read_text("utf-8").replace("totals(a, b, c, d)", "totals(b, a, c, d)"), "utf-8")


KERNEL_CALLERS = """
import numba, numpy as np, fastens as fe

@numba.njit(cache=True)
def inner(features):
    return fe.kernels.argmax(features, np.ones(2))

@numba.njit(cache=True)
def outer(features):
    return inner(features)

print(outer(np.array([[1.0, 2], [5, 1], [0, 3]])), len(outer.stats.cache_hits))
"""


def test_a_users_cached_function_gets_the_new_kernels_after_an_upgrade(python, install, tmp_path):
    (tmp_path / "script.py").write_text(KERNEL_CALLERS)
    assert [python.run("import script", **install)[0] for _ in range(2)] == ["1 0", "1 1"]
    public = tmp_path / "fastens" / "kernels" / "__init__.py"
    upgrade = "\nfrom fastens._runtime import compiled\n@compiled\ndef argmax(features, theta): return 7\n"
    public.write_text(public.read_text("utf-8") + upgrade, "utf-8")
    assert [python.run("import script", **install)[0] for _ in range(2)] == ["7 0", "7 1"]


ROUTE = "from fastens._runtime._jit.kernel import route; print(route.__name__.split('.')[-1])"


def test_stock_numba_takes_over_when_asked_on_a_new_version_and_without_the_accelerator(python, install, tmp_path):
    install["FASTENS_STOCK_NUMBA"] = ""
    newer = "import numba; numba.version_info = numba.version_info._replace(short=(0, 999))\n"
    assert python.run(ROUTE, **install | {"FASTENS_STOCK_NUMBA": 1})[0] == "stock"
    assert python.run(newer + ROUTE, **install)[0] == "stock"
    shutil.rmtree(tmp_path / "fastens" / "_runtime" / "_accelerator")
    out, err = python.run(DOUBLE + ROUTE, **install)
    assert (out, "compiling" in err) == ("1\nstock", True)
    assert python.run(DOUBLE, **install) == ("1", "")
    for number, file in enumerate(sorted(tmp_path.rglob("*.nb?"))):
        file.write_bytes(file.read_bytes()[: 40 * (number % 3)])
    assert python.run(DOUBLE, **install)[0] == "1"


OWN_STATE = """
import numba, numba.core.event, numpy as np
from fastens._runtime import State, compiled, outlined
recorder = numba.core.event.RecordingListener()
numba.core.event.register("numba:run_pass", recorder)
STEP = {}

class Counter(State):
    @outlined
    def advance(self):
        self.count += STEP
        return self.count

    @compiled
    def show(self, out):
        out[:] = self.history
        print(self.advance())

state = Counter(count=1.0, history=np.ones(3))
"""
CALLERS = """
@numba.njit(cache=True)
def inner(state):
    return state.advance()

@numba.njit(cache=True)
def outer(state):
    return inner(state)

print(outer(state))
state.show(np.zeros(3))
print(len(recorder.buffer) > 0)
"""


def test_users_classes_and_cached_functions_follow_the_code_of_a_state(python, tmp_path):
    """The script stays as it is, as it would over an upgrade, so Numba alone would see no change."""
    (tmp_path / "script.py").write_text(OWN_STATE.format("float(__import__('os').environ['STEP'])") + CALLERS)
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import script"
    outputs = [python.run(code, NUMBA_CACHE_DIR=tmp_path, STEP=step)[0].split() for step in (2, 3, 2)]
    compiles_again = str(not IS_ACCELERATED)
    assert outputs == [["3.0", "5.0", "True"], ["4.0", "7.0", "True"], ["3.0", "5.0", compiles_again]]


@accelerated
def test_a_scripts_class_that_is_sent_to_a_worker_finds_its_code_there(python, tmp_path):
    pytest.importorskip("cloudpickle")
    send = "import cloudpickle; state.show(np.zeros(3)); print(cloudpickle.dumps(Counter).hex())"
    sent = python.run(OWN_STATE.format(2) + send, NUMBA_CACHE_DIR=tmp_path)[0].split()[-1]
    receive = f"""
import pickle
pickle.loads(bytes.fromhex({sent!r}))(count=5.0, history=np.ones(3)).show(np.zeros(3))
print(len(recorder.buffer))
"""
    assert python.run(COUNT_COMPILATIONS + receive, NUMBA_CACHE_DIR=tmp_path)[0].split() == ["7.0", "0"]


def test_it_works_when_numba_is_switched_off(python, tmp_path):
    code = OWN_STATE.format(2) + DOUBLE + "print(numba.njit(lambda state: state.advance())(state))"
    assert python.run(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1)[0].split() == ["1", "3.0"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_during_compiling_and_loading_leaves_everything_usable(python, tmp_path):
    code = """
    import gc, signal, threading, numpy as np, fastens as fe
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rng, interrupts = np.random.default_rng(0), 0
    def best(dtype):
        return fe.kernels.argmax(np.array([[1, 2], [5, 1], [0, 3]], dtype), np.array([1.0, 1.0]))
    for dtype in ("f8", "f4"):
        for _ in range(30):
            gc.collect()  # now, as Python drops a Ctrl-C that comes while it finalises old garbage
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                best(dtype)
                while True:
                    pass
            except KeyboardInterrupt:
                interrupts += 1
    thread = threading.Thread(target=lambda: print(best("f8"), best("f4"), best("i4"), interrupts))
    thread.start(), thread.join()
    assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler
    """
    for _ in ("compiling", "loading"):
        assert python.run(code, NUMBA_CACHE_DIR=tmp_path)[0] == "1 1 1 60"
