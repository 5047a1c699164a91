"""What a whole process costs: time to its first result, and peak memory."""

import os
import subprocess
import sys
import tempfile

from .common import Problem, unit_rows

FIRST_RESULT = """
import fastens as fe
result = fe.simulate(fe.EnsembleSampling(2), fe.LinearBandit([[1, 0], [0, 1]], [1, 0]), horizon=100, seed=0)
print(result.steps[-1])
"""
FIRST_REQUEST = """
import fastens as fe
policy = fe.EnsembleSampling(2, scale=0.01, seed=0)
policy.update([0, 1], 1.0)
print(policy.rank([[1, 0], [0, 1], [0, 0.5]], 2))
"""


def _run_python(code, **variables):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True).strip()


class Start:
    number, rounds, repeat, warmup_time = 1, 1, 3, 0

    def time_import(self):
        return _run_python("import fastens; print(fastens.__version__)")

    def time_warm(self):
        return _run_python(FIRST_RESULT)

    def time_warm_request(self):
        return _run_python(FIRST_REQUEST)

    def time_cold(self):
        with tempfile.TemporaryDirectory() as empty:
            return _run_python(FIRST_RESULT, NUMBA_CACHE_DIR=empty)

    time_warm.setup = lambda: _run_python(FIRST_RESULT)
    time_warm_request.setup = lambda: _run_python(FIRST_REQUEST)
    time_cold.repeat = 1


class Memory:
    params, param_names = ("small", "long", "theorem", "million"), ("job",)

    def setup_cache(self):
        """Compile in a process of its own, or the compiler's memory would be the peak."""
        for law in ("uniform", "gaussian"):
            Problem(unit_rows(5000, 10), horizon=1, law=law).simulation().work()

    def peakmem_simulate(self, job):
        count, dim, options = {
            "small": (100, 10, {}),
            "long": (100, 10, {"horizon": 2 * 10**6}),
            "theorem": (100, 10, {"members": 40_000, "horizon": 200_000, "law": "gaussian"}),
            "million": (10**6, 32, {"horizon": 200}),
        }[job]
        return Problem(unit_rows(count, dim), **options).simulation().work()
