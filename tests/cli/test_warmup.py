import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Calls that Python has not made before are listed too, so the test does not depend on what the cache held.
SCRIPT = """
import gc, warnings, numba, fastens, fastens.cli
from tests.cli.everything import use

def entries():
    found = (thing for thing in gc.get_objects() if issubclass(type(thing), numba.core.dispatcher.Dispatcher))
    return {(kernel.__qualname__, str(types)) for kernel in found for types in kernel.overloads}

fastens.cli.main(["warmup", "--policy", "ensemble:link=logistic,ensemble_size=5"])
warmed = entries()
warnings.simplefilter("ignore")
with numba.core.event.install_recorder("numba:run_pass") as recorder:
    use(fastens.EnsembleSampling)
print(len(recorder.buffer), sorted(entries() - warmed), any("OptimistState" in types for _, types in warmed))
"""


@pytest.mark.slow
def test_after_warmup_nothing_compiles_for_that_policy():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, text=True)
    assert printed.splitlines() == ["ready: ensemble:link=logistic,ensemble_size=5", "0 [] False"]


@pytest.mark.slow
def test_it_warms_every_built_in_policy_by_default():
    printed = subprocess.check_output([sys.executable, "-m", "fastens", "warmup"], cwd=ROOT, text=True)
    ready = printed.removeprefix("ready: ").strip().split(", ")
    assert {"ensemble", "ensemble++", "greedy", "linucb", "thompson", "ensemble:algorithm=2"} <= set(ready)
