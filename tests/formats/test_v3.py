"""Files and pickles of format version 3, which every later release must open. Never write these samples again.

`expected.json` has what `numbers_of` read from each object before it was stored.
"""

import functools
import importlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from fastens.environments import RandomInstances
from fastens.environments._linear import BanditStack
from fastens.storage import read_archive
from tests.formats.samples import assert_draws, contents, opened

FOLDER = Path(__file__).parent / "v3"
ROWS = np.sin(np.arange(60 * 57.0) ** 2).reshape(60, 57)
CLICKS = 1.0 * (ROWS[:, :5] @ [1, -2, 0.5, 0, 1] + np.cos(np.arange(60.0) ** 2) > 0)
LABELS = ["a", 2, ("c", None)]
SHOP = pd.DataFrame({"price": [1.5, 2.0, 7.0], "kind": ["tea", "jam", "tea"]})
STORED_AT = 45  # rows
SAMPLES = sorted(path.name for path in FOLDER.glob("*.*") if path.suffix in (".fastens", ".pickle"))
TOLERANCE = {"rtol": 1e-7, "atol": 1e-8}


def table(dim, rows=slice(None)):
    return pd.DataFrame(ROWS[rows, :dim], columns=[f"x{column}" for column in range(dim)])


def teach(policy, rows):
    X, labels = table(policy.dim, rows), [LABELS[row % 3] for row in range(len(ROWS))[rows]]
    users = {"user": labels} if isinstance(policy, fe.PerUser) else {}
    policy.update(X, *[labels] * isinstance(policy, fe.PerArm), CLICKS[rows], weight=1 + ROWS[rows, -1] ** 2, **users)
    return policy


def numbers_of_policy(policy):
    """Its fit, its choices if no automatic scale enters them, and its fit after rows that are too few for a refit."""
    queries = (table(policy.dim, slice(3)) + 0.25).iloc[:, ::-1]  # in another order, so the names must have been kept
    users = {"user": LABELS} if isinstance(policy, fe.PerUser) else {}
    options = getattr(policy, "_policy", policy).options
    numbers = [policy.steps, policy.predict(queries, **users), policy.width(queries, **users)]
    if not isinstance(options.get("scale"), str):
        numbers.append(policy.rank(queries, 2, **users, return_scores=True)[1])
    if not users and options["solver"] != "diagonal" and policy.dim < 10:
        numbers += numbers_of(policy.statistics())
    return [*numbers, teach(policy, slice(STORED_AT, STORED_AT + 2)).predict(queries, **users)]


def numbers_of(thing):
    """What a user can read from it."""
    match thing:
        case list() | fe.Comparison():
            parts = thing if isinstance(thing, list) else thing.values()
            return [values for part in parts for values in numbers_of(part)]
        case fe.extend.Policy() if thing.coding:
            return [thing.predict(SHOP)]
        case fe.extend.Policy() if not thing.steps:
            return [thing.epsilon, thing.predict(ROWS[:3, : thing.dim])]
        case fe.extend.Policy() | fe.PerArm():
            return numbers_of_policy(thing)
        case fe.Statistics():
            assert thing.arms in (None, LABELS)
            return [thing.count, thing.xx, thing.xy, thing.yy]
        case fe.FiniteActions():
            return [thing.features, thing.active, thing.argmax(table(5).iloc[0, ::-1])]
        case fe.Ball() | fe.Box() | fe.Ellipsoid() | fe.Simplex() | fe.Polytope() | fe.OracleActions():
            return [thing.argmax(ROWS[1, : thing.dim])]
        case fe.LinearBandit() | fe.DatasetBandit() | RandomInstances() | BanditStack():
            policy = fe.EnsembleSampling(5, regularization=0.5, scale=1.0)
            policy = fe.PerArm(policy, 2) if isinstance(thing, fe.DatasetBandit) else policy
            return [fe.simulate(policy, thing, horizon=20, runs=2, seed=1, record=2, progress=False).reward]
        case fe.KernelFeatures():
            return [thing(table(5, slice(3)).iloc[:, ::-1])]
        case fe.data.Coding():
            return [thing(SHOP)]
        case fe.data.Catalogue():
            return [thing.features, thing.target, thing.coding(SHOP)]
        case fe.data.Labelled():
            return [thing.features, thing.labels == "tea"]
        case fe.data.Log():
            return [thing.contexts, thing.actions == "tea", thing.rewards, thing.probabilities]
        case fe.Result():
            traces = [thing.actions, thing.rewards, *thing.diagnostics.values()]
            return [thing.steps, thing.regret, thing.reward, thing.stopped, *traces]
        case fe.Replay():
            return [thing.steps, thing.accepted, thing.reward]
        case dict():
            return [thing["runs"], thing["regret"]]
    return numbers_of_adapter(thing)


def numbers_of_adapter(adapter):
    rows = ROWS[:3, :5]
    if hasattr(adapter, "partial_fit"):
        return [adapter.predict(rows + 0.25), adapter.partial_fit(rows, CLICKS[:3]).predict(rows + 0.25)]
    if hasattr(adapter, "pull"):
        return [[adapter.pull([0, 1], dict(zip("abcde", x, strict=True))) for x in ROWS[:20, :5].tolist()]]
    return [[adapter.score(x, ["a", "b"], "a") for x in rows.tolist()]]


@functools.cache
def expected():
    return json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture(autouse=True)
def own_policy(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER.parent)
    importlib.import_module("padded_extension")


def test_every_kind_of_file_has_a_sample_and_no_sample_is_lost():
    kinds = set()
    for path in FOLDER.glob("*.fastens"):
        with read_archive(path) as (header, _):
            kinds.add(header["kind"])
    others = {"statistics", "catalogue", "coding", "kernel-features", "result", "comparison"}
    assert kinds == {"policy", "per-arm", "per-user", *others}
    assert [name for name in SAMPLES if name.endswith(".pickle")] == sorted(f"{name}.pickle" for name in expected())


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_opens_whole_and_goes_on(sample):
    path = FOLDER / sample
    if path.stem in ("sklearn", "river", "coba"):
        pytest.importorskip(path.stem)
    if path.stem in ("river", "coba") and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 cannot open a generator that NumPy 2 pickled")
    stored = expected()[path.stem]
    for found, wanted in zip(numbers_of(opened(path)), stored["numbers"], strict=True):
        assert_allclose(np.asarray(found, float), wanted, **TOLERANCE)
    if "draws" in stored:
        assert_draws(opened(path), stored["draws"], **TOLERANCE)


@pytest.mark.parametrize("sample", [name for name in SAMPLES if name.endswith(".fastens")])
def test_a_file_and_its_pickle_hold_the_same(sample):
    (header, arrays), (pickled_header, pickled) = (
        contents(opened((FOLDER / sample).with_suffix(suffix))) for suffix in (".fastens", ".pickle")
    )
    assert (header, arrays.keys()) == (pickled_header, pickled.keys())
    for found in (arrays, pickled) if "feature_fits" in arrays else ():
        order = np.lexsort([found["features"], found["feature_arms"]])  # a diagonal fit's entries come in any order
        found |= {name: found[name][order] for name in ("features", "feature_arms", "feature_fits")}
    for name, array in arrays.items():
        assert_array_equal(array, pickled[name], name)
