"""What a user's hook may do, on a toy of the library's. It all holds on both routes, and as plain Python."""

import itertools
import linecache
import traceback

import numpy as np
import pytest

from fastens._runtime import fingerprint
from fastens._runtime._jit import debug

LIBRARY = """
from fastens._runtime import State, borrow, compiled, inlined, shared
class Fit(State):
    @inlined
    def head(self):
        return self.theta[:2]
class Base(State):
    @inlined
    def deviate(self, fit, stream, out) -> None:
        pass
    @inlined
    def bonus(self, x) -> float:
        return 0.0
class Player(State):
    @compiled
    def sample(self, out):
        borrow(self.fit, "lent", out)
        self.hooks.deviate(self.fit, self.stream, out)
    @compiled
    def score(self, x):
        return self.hooks.bonus(x[::2]) + 1
"""
SCRIPT = """
import random, numba, numpy as np
from fastens.extend import compiled
from fastens.kernels import random_uniform
RATE = 1.0
@numba.njit
def scaled(x):
    return RATE * x
@numba.njit
def put(array, i):
    array[i] = 1.0
@numba.njit
def toss():
    return np.random.binomial(1, 0.5)
@numba.njit
def broken(x):
    return x.sizes
class Own(Base):
    {}
    def {}:
        {}
"""
HOOK_LINE = SCRIPT.count("\n")
THETA = np.array([1.0, 2.0, 3.0])
compiled_only = pytest.mark.skipif(debug.IS_ON, reason="Python has its own errors")
_numbers = itertools.count()

library = {"__name__": "fastens.trial"}
exec(LIBRARY, library)
for _name in ("Fit", "Base", "Player"):  # the digest of fastens' source does not cover this file
    library[_name].__name__ += fingerprint(LIBRARY)


def script(body, signature="deviate(self, fit, stream, out)", decorator="@compiled"):
    names, file = {"__name__": "__main__", "Base": library["Base"]}, f"mine{next(_numbers)}.py"
    source = SCRIPT.format(decorator, signature, body)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names


def player(names):
    shared, table = library["shared"], np.arange(3.0)
    hooks = names["Own"](history=np.ones(3), after=np.zeros(3), counts=np.zeros(3, int), n=0, table=shared(table))
    fit = library["Fit"](theta=THETA, lent=shared(np.zeros(0)))
    return library["Player"](hooks=hooks, fit=shared(fit), stream=np.arange(1, 5, dtype=np.uint64))


def sample(state):
    state.sample(out := np.zeros(3))
    return out.tolist()


def test_fields_are_assigned_in_place():
    lines = "self.history += fit.theta; self.after = 2 * self.history; self.table *= 2; self.table = self.table + 1"
    state = player(script(lines + "; self.counts = 4; self.n += 1; out[:] = self.after"))
    assert sample(state) == [4, 6, 8]
    own = state.hooks
    assert (own.history.tolist(), own.table.tolist(), own.counts.tolist(), own.n) == ([2, 3, 4], [1, 3, 5], [4] * 3, 1)


@pytest.mark.slow
def test_linear_algebra():
    assert sample(player(script("out[0] = np.linalg.cholesky(4 * np.eye(2))[1, 1]"))) == [2, 0, 0]


def test_views_borrowed_fields_and_kernels(capfd):
    state = player(script("print(fit.head()); fit.lent[0] = fit.head()[1]; out[1] = random_uniform(stream) < 1"))
    assert sample(state) == [2, 1, 0]
    assert capfd.readouterr().out == "[1. 2.]\n"
    assert state.fit.head().tolist() == [1, 2]
    assert state.stream[3] == 5


def test_a_hook_gives_a_number_and_divides_as_numpy_does():
    assert player(script("return int(x[1])", "bonus(self, x)")).score(THETA) == 4
    with np.errstate(divide="ignore"):
        assert player(script("return 1 / self.n", "bonus(self, x)")).score(THETA) == np.inf


@pytest.mark.parametrize("body", ["self.history[8] = 1.0", "put(self.history, 8)", "out[0] = fit.theta[-4]"])
def test_an_index_past_the_end_is_refused(body):
    state = player(script(body))
    with pytest.raises(IndexError):
        sample(state)
    assert not state.hooks.after.any()


@compiled_only
def test_a_state_sees_the_constants_of_when_it_was_made():
    names = script("out[0], out[1] = RATE, scaled(1.0)")
    used, unused = player(names), player(names)
    assert sample(used) == [1, 1, 0]
    names["RATE"] = 2.0
    later = player(names)
    names["RATE"] = 3.0
    assert [sample(state) for state in (later, used, unused, player(names))] == [[k, k, 0] for k in (2, 1, 1, 3)]


@pytest.mark.parametrize(
    ("body", "line"), [("np.random.normal()", HOOK_LINE), ("random.random()", HOOK_LINE), ("toss()", 14)]
)
def test_draws_outside_the_seed_are_refused(body, line):
    with pytest.raises(TypeError, match=rf"line {line}, .* outside the seed.*random_binomial"):
        player(script(f"out[0] = {body}"))


def slip(*parts):
    state = player(script(*parts))
    with pytest.raises(TypeError) as caught:
        (state.score if "bonus" in str(parts) else state.sample)(np.zeros(3))
    assert len(traceback.extract_tb(caught.tb)) < 8
    assert "\n" not in str(caught.value)
    return str(caught.value)


@compiled_only
@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("out[0] = self.histroy[0]", HOOK_LINE, "'histroy' of type Own"),
        ("self.m = 1", HOOK_LINE, "(Own).m"),
        ("out[0] = missing", HOOK_LINE, "'missing' is not defined"),
        ("out[0] = broken(out)", 17, "'sizes'"),
        ("out[0] = np.zeros(3, 4, 5)", HOOK_LINE, "zeros"),
        ("self.counts = fit.theta", HOOK_LINE, "field counts"),
        ("self.counts += fit.theta", HOOK_LINE, "cannot compile"),
        ("import os", HOOK_LINE, "IMPORT_NAME"),
    ],
)
def test_what_does_not_compile_is_told_in_one_line(body, line, cause):
    message = slip(body)
    assert f'.py", line {line}, ' in message
    assert cause in message
    assert len(message) < 300


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (("pass", "deviate(self, fit, stream, out)", ""), "needs @compiled"),
        (("pass", "deviate(self, out)"), "with 4 arguments"),
        (("return 2 * fit.theta",), "nothing reads"),
        (("return 2.0",), "nothing reads"),
        (("pass", "bonus(self, x)"), "must return a number"),
    ],
)
def test_a_hook_of_the_wrong_form_is_named(parts, cause):
    message = slip(*parts)
    assert "in Own." in message
    assert cause in message


@pytest.mark.skipif(not debug.IS_ON, reason="needs NUMBA_DISABLE_JIT=1")
def test_a_hook_in_python_can_be_stopped_in_and_its_exception_comes_out_whole(monkeypatch):
    stops = []
    monkeypatch.setattr("sys.breakpointhook", lambda: stops.append(True))
    names = script("breakpoint(); raise ERROR")
    names["ERROR"] = LookupError({"any": "object"})
    with pytest.raises(LookupError) as caught:
        sample(player(names))
    last = traceback.extract_tb(caught.tb)[-1]
    assert (caught.value, last.name, last.lineno, stops) == (names["ERROR"], "deviate", HOOK_LINE, [True])
