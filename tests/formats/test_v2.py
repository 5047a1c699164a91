"""Files and pickles of format version 2, which every later release must open. Never write these samples again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastens as fe

FOLDER = Path(__file__).parent / "v2"
X = pd.DataFrame(np.sin(np.arange(150 * 5.0) ** 2).reshape(150, 5), columns=list("abcde"))
CLICKS = 1.0 * (X.to_numpy() @ [1, -2, 0.5, 0, 1] + np.cos(np.arange(150.0) ** 2) > 0)
ARMS = ["a", 2, ("c", None)]
PLAYED = [ARMS[row % 3] for row in range(150)]
QUERIES = X.iloc[:4, ::-1] + 0.25  # in another order, so the names must have been kept
SHOP = pd.DataFrame({"price": [1.5, 2.0, 7.0], "kind": ["tea", "jam", "tea"]})


def numbers_of(thing):
    """What a user can read from it, and for a policy, again after it has learnt the later half of the rows."""
    match thing:
        case fe.PerArm():
            assert thing.arms == ARMS
            before = [thing.steps, thing.predict(QUERIES), thing.width(QUERIES), thing.probabilities(QUERIES)]
            thing.update(X[75:], PLAYED[75:], CLICKS[75:])
            return [*before, thing.predict(QUERIES), thing.probabilities(QUERIES)]
        case fe.extend.Policy() if thing.coding is not None:
            return [thing.predict(SHOP)]
        case fe.extend.Policy():
            before = [thing.steps, thing.regularization, thing.predict(QUERIES), thing.width(QUERIES), thing.sample(2)]
            thing.update(X[75:], CLICKS[75:])
            return [*before, thing.theta, thing.sample(2)]
        case fe.Statistics():
            assert thing.arms == ARMS
            return [thing.count, thing.xx[1], thing.xy, thing.yy]
        case fe.FiniteActions():
            return [thing.features, thing.active, thing.argmax([1, 0, 0, 0, 0])]
        case fe.KernelFeatures():
            return [thing(QUERIES)]
        case fe.data.Coding():
            return [thing(SHOP)]
        case fe.Comparison():
            return [values for result in thing.values() for values in numbers_of(result)]
        case _:
            return [thing.steps, thing.regret, thing.reward, thing.actions, thing.rewards]


@pytest.mark.parametrize("suffix", ["fastens", "pickle"])
@pytest.mark.parametrize("name", json.loads((FOLDER / "expected.json").read_text()))
def test_a_sample_opens_whole(name, suffix):
    path = FOLDER / f"{name}.{suffix}"
    thing = fe.load(path) if suffix == "fastens" else pickle.loads(path.read_bytes())
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    for found, wanted in zip(numbers_of(thing), expected, strict=True):
        assert_allclose(np.asarray(found, float), wanted, rtol=1e-8, atol=1e-9)
