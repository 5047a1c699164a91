import dataclasses
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from fastens.data import read_actions, read_labelled, read_log

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRAIN = {
    "colour": ["blue", "green", "blue", None, "green"],
    "age": [20.5, 31, None, 44, 52],
    "zone": [1, 2, 2, 3, 1],
    "new": [True, False, False, True, True],
    "same": [5] * 5,
    "arm": list("ababa"),
    "won": [1, 0, 0, 1, 1],
}
READERS = {
    "actions": lambda path, **options: read_actions(path, target="won", drop="arm", **options),
    "labelled": lambda path, **options: read_labelled(path, "arm", drop="won", **options),
    "log": lambda path, **options: read_log(path, action="arm", reward="won", **options),
}
OPTIONS = {"categorical": "zone", "missing": "mean"}


@pytest.fixture
def file(tmp_path):
    def file(content):
        text = content if isinstance(content, str) else pd.DataFrame(content).to_csv(index=False)
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return file


def rows_of(data):
    return data.contexts if isinstance(data, fe.data.Log) else data.features


@pytest.mark.parametrize("options", [{}, {"raw": True}, {"kernel": 4}], ids=str)
@pytest.mark.parametrize("reader", READERS)
def test_a_row_has_the_same_features_wherever_it_comes_from(file, tmp_path, reader, options):
    data = READERS[reader](file(TRAIN), **OPTIONS, **options)
    data.coding.save(tmp_path / "coding")
    some = {name: cells[2:4] for name, cells in reversed(TRAIN.items())}
    expected = rows_of(data)[2:4]
    for coding in data.coding, fe.load(tmp_path / "coding"), pickle.loads(pickle.dumps(data.coding)):
        assert (coding, coding.names) == (data.coding, data.names)
        assert_allclose(rows_of(READERS[reader](file(some), coding=coding)), expected, atol=1e-12)
        records = pl.DataFrame(some).to_dicts()
        for rows in (
            pd.DataFrame(some),
            pd.DataFrame(some).convert_dtypes(),
            pl.DataFrame(some),
            pa.table(some),
            records,
        ):
            assert_allclose(coding(rows), expected, atol=1e-12)
        for row in records[0], pd.Series(records[0]):
            assert coding(row).tolist() == pytest.approx(expected[0].tolist(), abs=1e-12)


def test_an_unseen_category_counts_as_none(file):
    coding = read_actions(file("colour,x\nblue,1\ngreen,2\nblue,4\n"), raw=True).coding
    other = read_actions(file("X,Colour\n1,blue\n2,red\n3,Blue\n"), coding=coding)
    assert other.features.tolist() == [[1, 0, 1], [0, 0, 2], [0, 0, 3]]
    assert "2 unseen in 'colour' ('Blue', 'red')" in other.description
    with pytest.warns(RuntimeWarning, match="'colour'.*none of them"):
        assert coding({"Colour ": "red", "x": 2}).tolist() == [0, 0, 2]


def test_categories_that_look_like_numbers(file):
    coding = read_actions(file("c\n007\n7\n08\nNA\n"), categorical="c", header=True, raw=True).coding
    assert coding.names == ("c=007", "c=08", "c=7", "c=NA")
    assert coding([{"c": "007"}, {"c": 8.0}, {"c": 7}, {"c": "NA"}]).tolist() == np.eye(4).tolist()
    assert read_actions(file("c\n007\n08\n"), coding=coding).features.tolist() == np.eye(4)[:2].tolist()


def test_marks_of_missing_values_and_the_mean_are_kept(file):
    coding = read_actions(file("x\n1\n5\n-999\n"), missing_values=["-999", "lost"], missing="mean", raw=True).coding
    assert coding([{"x": -999}, {"x": "lost"}, {"x": None}, {"x": 9}]).ravel().tolist() == [3, 3, 3, 9]
    assert read_actions(file("x\n9\nlost\n8\n"), coding=coding, missing="mean").features.tolist() == [[9], [3], [8]]


def test_a_column_of_vectors(file, tmp_path):
    frame = pl.DataFrame({"v": [[1.0, 2.0], [3.0, 7.0], [0.0, 1.0]]})
    frame.write_parquet(tmp_path / "v")
    catalogue = read_actions(tmp_path / "v")
    assert_array_equal(catalogue.coding(frame), catalogue.features)
    assert_array_equal(catalogue.coding({"v": [3, 7]}), catalogue.features[1])


def test_a_mismatch_is_named(file):
    coding = read_actions(file("colour,x\nblue,1\ngreen,2\nblue,4\n")).coding
    for call, error, message in [
        (lambda: coding({"colour": "blue", "y": 1}), ValueError, "needs the columns 'x'"),
        (lambda: coding({"colour": "blue", "x": "big"}), TypeError, "'x' must hold numbers"),
        (lambda: coding({"colour": ["blue"], "x": 1}), TypeError, "'colour' must hold one category"),
        (lambda: coding(pd.DataFrame({"colour": "blue", "x": [1, None]})), ValueError, "row 1, column 'x'.*missing"),
        (lambda: coding({"colour": "blue", "x": np.inf}), ValueError, "infinite"),
        (lambda: coding(np.ones(3)), TypeError, "frame"),
        (lambda: read_actions(file("colour,y\nblue,1\n"), coding=coding), ValueError, "needs the columns 'x'"),
        (lambda: read_actions(file("colour,x\nblue,a\n"), coding=coding, header=True), ValueError, "line 2.*'x'"),
        (lambda: read_actions(file("colour,x\nblue,1\n"), coding=coding, target="x"), ValueError, "two purposes"),
        (lambda: read_actions(file("x\n1\n"), coding="file"), TypeError, "coding"),
        (lambda: setattr(coding, "names", ()), dataclasses.FrozenInstanceError, "names"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    "damage",
    [{"scales": [1.0]}, {"scales": [0.0] * 3}, {"divisor": -1}, {"columns": [{"name": 1, "fill": None}] * 3}],
    ids=str,
)
def test_a_damaged_coding_is_refused(file, tmp_path, damage):
    read_actions(file("colour,x\nblue,1\ngreen,2\nblue,4\n")).coding.save(tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        header = json.loads(good.read("header.json"))
        bad.writestr("header.json", json.dumps(header | {"coding": header["coding"] | damage}))
    with pytest.raises(ValueError, match="coding is damaged"):
        fe.load(tmp_path / "bad")


def test_data_from_before_codings_has_none():
    catalogue = fe.data.Catalogue(np.eye(2), ("a", "b"), None, "")
    del vars(catalogue)["coding"]
    assert pickle.loads(pickle.dumps(catalogue)).coding is None
