"""docs/formats.md states what `save` writes, no more and no less."""

import re
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastens as fe
from tests.formats.samples import contents

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "formats.md").read_text(encoding="utf-8")
ROWS = np.sin(np.arange(21 * 57.0) ** 2).reshape(21, 57)
CLICKS = 1.0 * (ROWS[:, 0] > ROWS[:, -1])


def table_rows(start, stop):
    lines = PAGE[PAGE.index(start) : PAGE.index(stop)].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| `")]


def quoted(text):
    return re.findall("`(.+?)`", text)


KINDS = {quoted(kind)[0]: (quoted(head), quoted(arrays)) for kind, head, arrays in table_rows("## Version", "### A")}
SHAPES = {name: shape for names, shape, _ in table_rows("### A policy", "## Earlier") for name in quoted(names)}


def taught(policy, arms=None):
    policy = fe.PerArm(policy, arms) if arms else policy
    policy.update(ROWS[:, : policy.dim], *[np.arange(21) % (arms or 1)] * bool(arms), CLICKS)
    return policy


def per_user():
    (policy := fe.PerUser(fe.ThompsonSampling(3))).update(ROWS[:, :3], CLICKS, user=np.arange(21) % 5)
    return policy


def test_a_policys_arrays_are_those_stated():
    policies = [
        taught(fe.EnsembleSampling(3, ensemble_size=7, link="logistic")),
        taught(fe.EnsembleSampling(57, ensemble_size=7, perturbation="gaussian", regularization=1)),
        taught(fe.EnsembleSampling(3, ensemble_size=7, regularization=1), arms=2),
        taught(fe.ThompsonSampling(3, window=5)),
        per_user(),
        taught(fe.Greedy(3, solver="diagonal"), arms=2),
    ]
    unseen = set(SHAPES)
    for policy in policies:
        arrays = contents(policy)[1]
        counts = {"n": "history.count", "k": "deferred_count", "g": "exploration.waiting_count"}
        lengths = {"d": policy.dim, "m": 7, "s": 4, "u": 5, "e": 6, "p": 5, "1+p": 6, "t": 17} | {
            symbol: arrays.get(name) for symbol, name in counts.items()
        }
        for name, array in arrays.items():
            short, leading = name.removeprefix("arms."), [2] * name.startswith("arms.")
            stated = short if short in SHAPES else "*." + short.rpartition(".")[2]
            words = SHAPES[stated].replace("×", "").split()
            dtype = {"int": np.int64, "uint": np.uint64, "int32": np.int32}.get(words[-1], np.float64)
            shape = [int(lengths.get(word, word)) for word in words if word not in ("real", "int", "uint", "int32")]
            assert (array.dtype, [*array.shape]) == (dtype, leading + shape), name
            unseen.discard(stated)
    assert not unseen
    assert contents(taught(fe.EnsemblePlusPlus(3, ensemble_size=7)))[1]["exploration.sums"].shape == (3, 7)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_the_stated_fields(kind):
    sample = {"policy": "ensemble"}.get(kind, kind)
    thing = per_user() if kind == "per-user" else fe.load(HERE / "v2" / f"{sample}.fastens")
    if kind == "result":
        thing.diagnostics = {"any": thing.regret}
    (header, arrays), (fields, patterns) = contents(thing), KINDS[kind]
    fields = fields + KINDS["policy"][0] * kind.startswith("per-")
    assert header.keys() == {"format", "version", "written_by", "kind", *fields}
    assert (header["kind"], f"## Version {header['version']}\n" in PAGE) == (kind, True)
    if kind not in ("policy", "per-arm", "per-user", "comparison"):
        assert {next((p for p in patterns if fnmatch(name, p)), name) for name in arrays} == set(patterns)


@pytest.mark.parametrize(("dim", "options"), [(3, {}), (3, {"solver": "cholesky"}), (57, {"regularization": 2})])
def test_the_fit_can_be_read_from_the_arrays_as_stated(dim, options):
    policy, rows = taught(fe.Greedy(dim, **options)), ROWS[:, :dim]
    arrays = contents(policy)[1]
    scores = (rows - arrays["centre.mean_row"]) @ arrays["theta"] + arrays["centre.mean_target"]
    assert_allclose(scores, policy.predict(rows))
    matrix, deferred = arrays["inverse_or_factor"], arrays.get("deferred_rows", np.zeros((0, dim)))
    is_factored, weight = arrays["is_factored"], arrays["latest.total_weight"]
    if weight:
        latest = np.sqrt(weight / (1 + weight * arrays["latest.variance"])) * arrays["latest.direction"]
        deferred = np.vstack([deferred, latest])
    found = matrix.T * arrays["pivots"] @ matrix if is_factored else np.linalg.inv(matrix - deferred.T @ deferred)
    prior = np.diag(arrays["prior_roots"] ** 2) if "prior_roots" in arrays else 2 * np.eye(dim)
    centred = rows - arrays["centre.mean_row"]
    assert_allclose(found, prior + centred.T @ centred, atol=1e-9)
    information = np.linalg.slogdet(found)[1] - np.linalg.slogdet(prior)[1]
    assert_allclose(arrays["log_det"] + np.log(arrays["det_factor"]), information)
