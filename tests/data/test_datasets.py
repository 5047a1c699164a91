import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens.cli.reading import add_reading_flags, reading_options
from fastens.data import read_actions, read_labelled, read_log

ROOT = Path(__file__).parents[2]
SHOP = "Kind,Price,Sold\ntea,1,10\nrye,2,20\ntea,6,60\n"
LOG = "arm,won,p,age\na,true,0.5,20\nb,false,{},30\na,false,1,50\n"
ROLES = {"action": "arm", "reward": "won", "probability": "p"}


@pytest.fixture
def file(tmp_path):
    def file(text):
        path = tmp_path / "table.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return file


@pytest.mark.parametrize("target", ["Sold", "SOLD", 2, "2", -1])
def test_raw_catalogue(file, target):
    catalogue = read_actions(file(SHOP), target=target, raw=True)
    assert catalogue.names == ("Kind=rye", "Kind=tea", "Price")
    assert catalogue.features.tolist() == [[0, 1, 1], [1, 0, 2], [0, 1, 6]]
    assert catalogue.target.tolist() == [10, 20, 60]


@pytest.mark.parametrize("unit", ["", "e300", "e-300"])
def test_catalogue_is_standardised_into_the_unit_ball(file, unit):
    features = read_actions(file(f"k,x,same\ntea,1{unit},5\nrye,2{unit},5\ntea,6{unit},5\n")).features
    expected = np.array([[0, 1, 1], [1, 0, 2], [0, 1, 6.0]])
    expected = (expected - expected.mean(axis=0)) / expected.std(axis=0)
    assert_allclose(features, expected / np.linalg.norm(expected, axis=1).max())
    assert np.linalg.norm(features, axis=1).max() <= 1
    assert features.flags.c_contiguous


def test_numeric_array_needs_no_pandas(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[200, 1], [100, 3]], dtype=np.uint8))
    code = (
        "import sys; sys.modules['pandas'] = None; from fastens.data import read_actions;"
        "print(read_actions(sys.argv[1], raw=True).features.tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.npy"], cwd=ROOT, text=True)
    assert output.strip() == "[[200.0, 1.0], [100.0, 3.0]]"


def test_ids_and_dates_are_left_out_and_reported(file):
    rows = (f"{i + 1},u{i},{i * 7},2024-01-0{i % 3 + 1},{i % 4}\n" for i in range(30))
    path = file("n,user,itemId,day,paid\n" + "".join(rows))
    catalogue = read_actions(path)
    assert catalogue.names == ("paid",)
    assert re.findall(r"left out '(\w+)'", catalogue.description) == ["n", "user", "itemId", "day"]
    assert len(read_actions(path, keep="n", categorical=["user", "day"]).names) == 1 + 30 + 3 + 1
    with pytest.raises(ValueError, match=r"'user'.*--categorical"):
        read_log(path, action="paid", reward="n", context="user")


def test_a_huge_one_hot_coding_is_refused(file):
    path = file("id,x\n" + "".join(f"{i},{i % 2}\n" for i in range(20_000)))
    with pytest.raises(ValueError, match="20,000 categories"):
        read_actions(path, categorical="id")
    with pytest.raises(ValueError, match="20,000 different values"):
        read_labelled(path, "id")


def test_missing_numbers_need_a_choice(file):
    path = file("x,y\n1,10\n,20\n5,30\n")
    with pytest.raises(ValueError, match=r"line 3, column 'x'.*--missing"):
        read_actions(path)
    dropped = read_actions(path, target="y", missing="drop", raw=True)
    assert (dropped.features.tolist(), dropped.target.tolist()) == ([[1], [5]], [10, 30])
    assert "dropped 1 of 3 rows" in dropped.description
    filled = read_actions(path, missing="mean", raw=True)
    assert filled.features[:, 0].tolist() == [1, 3, 5]
    assert "1 missing in 'x' filled" in filled.description
    with pytest.raises(ValueError, match="line 3, column 'x'"):
        read_actions(path, target="x", missing="mean")


def test_missing_text_is_a_reported_category_but_never_a_label(file):
    path = file(SHOP + "NA,3,30\n")
    catalogue = read_actions(path)
    assert "Kind=?" in catalogue.names
    assert "1 missing in 'Kind'" in catalogue.description
    with pytest.raises(ValueError, match="line 5, column 'Kind'"):
        read_labelled(path, "kind")
    assert read_labelled(path, "kind", categorical="kind").labels.tolist() == ["tea", "rye", "tea", "NA"]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("tea,inf,1", {}, "line 5, column 'Price'.*infinite"),
        ("Tea,1,1", {}, "line 5, column 'Kind'.*--categorical"),
        ("", {"target": "kind"}, "must hold numbers"),
        ("", {"target": "cost"}, "'cost'.*'Kind', 'Price', 'Sold'"),
        ("", {"target": 3}, "0 to 2"),
        ("", {"target": 1, "drop": "price"}, "--drop"),
        ("", {"drop": [0, 1, 2]}, "no column is left"),
        ("", {"missing": "zero"}, "--missing"),
    ],
)
def test_refusals(file, row, options, message):
    with pytest.raises(ValueError, match=message):
        read_actions(file(SHOP + row), **options)


def test_a_typical_labelled_row_has_norm_one_despite_an_outlier(file):
    path = file("x,y\n" + "".join(f"{i % 7},{i % 3}.0\n" for i in range(100)) + "1e6,0\n")
    data = read_labelled(path, "Y")
    assert data.names == ("x", "(constant)")
    assert np.ptp(data.features[:, 1]) == 0 < data.features[0, 1]
    assert_allclose(np.median(np.linalg.norm(data.features, axis=1)), 1)
    assert_array_equal(data.labels, np.append(np.arange(100, dtype=np.int64) % 3, 0), strict=True)
    assert read_labelled(path, "y", raw=True).names == ("x",)


def test_log(file):
    path = file(LOG.format(0.25))
    log = read_log(path, **ROLES, raw=True)
    assert log.actions.tolist() == ["a", "b", "a"]
    assert log.rewards.tolist() == [1, 0, 0]
    assert log.probabilities.tolist() == [0.5, 0.25, 1]
    assert log.contexts.tolist() == [[20], [30], [50]]
    bare = read_log(path, action=0, reward=1, context=[])
    assert bare.probabilities is None
    assert bare.contexts.tolist() == [[1], [1], [1]]
    with pytest.raises(ValueError, match="two purposes"):
        read_log(path, **ROLES, context=["age", "won"])


def test_a_reward_in_words(file):
    path = file("arm,won,age\na,yes,20\nb,no,30\na,,50\nb,yes,40\n")
    log = read_log(path, action="arm", reward="won=yes", missing="drop", raw=True)
    assert (log.rewards.tolist(), log.names) == ([1, 0, 1], ("age",))
    with pytest.raises(ValueError, match="never holds 'Yes'"):
        read_log(path, action="arm", reward="1=Yes")


@pytest.mark.parametrize("probability", ["0", "-0.1", "1.5", "nan", "inf", "", "50%"])
def test_impossible_probabilities_are_refused_by_line(file, probability):
    with pytest.raises(ValueError, match="line 3, column 'p'"):
        read_log(file(LOG.format(probability)), **ROLES)


def test_flags_reach_the_reader_and_messages_name_only_real_flags(file):
    parser = argparse.ArgumentParser()
    add_reading_flags(parser)
    assert reading_options(parser.parse_args([])) == {}
    flags = "--raw --no-header --delimiter tab --drop 0 --drop 2 --missing drop --missing-values lost"
    options = reading_options(parser.parse_args(flags.split()))
    assert read_actions(file("a\t1\t2\nb\tlost\t4\n"), **options).features.tolist() == [[1]]
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "fastens/data").glob("*.py"))
    flag = re.compile("--[a-z][a-z-]+")
    assert set(flag.findall(source)) <= set(flag.findall(parser.format_help()))


def real(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is absent")
    return path


@pytest.mark.parametrize(
    ("name", "label", "shape", "arms"),
    [
        ("letter-recognition.data", 0, (20_000, 17), 26),
        ("shuttle.trn", 9, (43_500, 10), 7),
        ("agaricus-lepiota.data", 0, (8_124, 117), 2),
        ("diamonds.csv", "cut", (53_940, 23), 5),
    ],
)
def test_real_labelled_data(name, label, shape, arms):
    data = read_labelled(real(name), label)
    assert (data.features.shape, len(set(data.labels))) == (shape, arms)


def test_open_bandit_sample():
    path = real("open-bandit-random-men.csv")
    log = read_log(path, action="item_id", reward="click", probability="propensity_score")
    assert (log.contexts.shape, len(set(log.actions)), log.rewards.sum()) == ((10_000, 61), 34, 46)
    assert_allclose(log.probabilities, 1 / 34)
