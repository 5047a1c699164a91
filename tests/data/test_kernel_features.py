import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X = np.random.default_rng(0).normal(size=(41, 3))


def test_inner_products_are_the_gaussian_kernel():
    deviations = X - np.median(X, axis=0)
    rows = X / np.sqrt((deviations**2).sum(axis=0) / (len(X) - 1))
    distances = np.linalg.norm(rows[:, None] - rows, axis=2)
    expected = np.exp(-0.5 * (distances / np.median(distances[distances > 0])) ** 2)
    features = fe.KernelFeatures(X, seed=0)(X)
    assert features.shape == (41, 41)
    assert_allclose(features @ features.T, expected, atol=1e-6)
    norms = np.linalg.norm(fe.KernelFeatures(X, size=9, seed=0)(X), axis=1)
    assert norms.max() <= 1
    assert np.count_nonzero(norms > 1 - 1e-6) == 9  # exact at the landmarks only


@pytest.mark.parametrize(
    "change",
    [lambda X: X + 1e9, lambda X: X * [1e90, 1e-200, 1], lambda X: np.c_[X, np.full(len(X), 0.1)]],
    ids=["offset", "units", "constant column"],
)
def test_units_do_not_matter(change):
    plain, changed = (fe.KernelFeatures(rows, size=9, seed=1)(rows) for rows in (X, change(X)))
    assert_allclose(changed, plain, atol=1e-5)


@pytest.mark.parametrize(("rows", "dim"), [(np.tile(X[:4], (99, 1)), 4), (X[:1], 1), (X > 0, 8), ([[0.0], [-0.0]], 1)])
def test_few_distinct_rows(rows, dim):
    kernel = fe.KernelFeatures(rows, size=16, seed=0)
    assert kernel.dim == dim
    assert_allclose(np.linalg.norm(kernel(rows), axis=1), 1, atol=1e-6)
    assert not kernel(np.full(np.shape(rows)[1], 1e100)).any()


def test_one_row_many_rows_and_frames():
    kernel = fe.KernelFeatures(pd.DataFrame(X, columns=list("abc")), size=7, seed=0)
    many = kernel(np.tile(X, (1000, 1)))
    assert_allclose(kernel(X[-1].tolist()), many[-1], atol=1e-12)
    assert_allclose(kernel(pl.DataFrame({"c": X[:, 2], "a": X[:, 0], "b": X[:, 1]})), many[:41], atol=1e-12)
    assert kernel(X[:0]).shape == (0, 7)


def test_bad_input():
    kernel = fe.KernelFeatures(X, size=7)
    for call, message in [
        (lambda: kernel(X[:, :2]), "shape"),
        (lambda: kernel([X[0], [0, np.nan, 0]]), "row 1, column 1"),
        (lambda: fe.KernelFeatures(X[:0]), "one row"),
        (lambda: fe.KernelFeatures(X, size=10**6), "at most 4096"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_saving(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    kernel = fe.KernelFeatures(frame, size=7)
    kernel.save(tmp_path / "k")
    for twin in fe.load(tmp_path / "k"), pickle.loads(pickle.dumps(kernel)):
        assert_array_equal(twin(frame[list("cba")]), kernel(X))
    with zipfile.ZipFile(tmp_path / "k") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(json.loads(content) | {"columns": ["a"]}) if "header" in name else content)
    with pytest.raises(ValueError, match="names"):
        fe.load(tmp_path / "bad")
