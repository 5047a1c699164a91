import json

import numpy as np
import pandas as pd
import pytest

import fastens as fe
from fastens.cli import main
from fastens.experiments._sweep_spec import make_plan

SHORT = ["--horizon", "300", "--runs", "3", "--seed", "1"]


@pytest.fixture(autouse=True)
def catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    size, colour = rng.uniform(1, 9, 80), rng.choice(["red", "blue", "=1+1"], 80)
    pd.DataFrame({"size": size, "colour": colour, "price": 3 * size + (colour == "red")}).to_csv(
        "shop.csv", index=False
    )


def run(capsys, *arguments):
    assert main(["simulate", *SHORT, *arguments]) == 0
    return capsys.readouterr().out


def test_a_seed_fixes_standard_output_whatever_the_threads(capsys):
    assert run(capsys, "--jobs", "1") == run(capsys, "--jobs", "2") != run(capsys, "--seed", "2")


def test_json_the_saved_result_and_the_table_agree(capsys, tmp_path):
    (row,) = json.loads(run(capsys, "--json", "--out", "run.fastens", "--plot", "run.png"))["results"]
    run(capsys, "--out", "run.csv")
    assert row["regret"] == fe.load("run.fastens").regret[:, -1].mean()
    assert pd.read_csv("run.csv").query("step == 300").regret.mean() == pytest.approx(row["regret"])
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_raw_actions_and_a_given_theta_are_the_python_simulation(capsys):
    features = np.random.default_rng(0).standard_normal((9, 2))
    np.save("a.npy", features)
    flags = ["--raw", "--theta", "1,-2", "--noise", "0.3", "--policy", "ensemble:ensemble_size=5,scale=[2,1]", "--json"]
    (row,) = json.loads(run(capsys, "--actions", "a.npy", *flags))["results"]
    policy, bandit = (
        fe.EnsembleSampling(2, ensemble_size=5, scale=[2, 1]),
        fe.LinearBandit(features, [1, -2], noise=0.3),
    )
    assert row["regret"] == fe.simulate(policy, bandit, horizon=300, runs=3, seed=1).summary()["regret"]


def test_a_table_is_described_and_theta_fitted_to_a_column(capsys):
    out = run(capsys, "--actions", "shop.csv", "--target", "price")
    assert "one-hot 'colour'" in out
    assert "fit to column price" in out


def test_rows_that_an_outlier_shrinks_do_not_lock_the_default_policy(capsys):
    features = np.random.default_rng(0).standard_normal((3000, 6))
    features[range(6), range(6)] = 200
    np.save("a.npy", features)
    policies = ["--policy", "ensemble", "--policy", "ensemble:regularization=0.2"]
    out = json.loads(run(capsys, "--actions", "a.npy", *policies, "--runs", "40", "--horizon", "2000", "--json"))
    assert "regularization defaults to 0.00043" in out["problem"]
    assert out["results"][0]["regret"] < out["results"][1]["regret"] / 5
    spec = {"horizon": 5, "runs": 1, "policy": {"kind": "linucb"}}
    plan = make_plan(spec | {"environment": {"kind": "catalogue", "file": "a.npy", "raw": [False, True]}})
    assert [policy["options"]["regularization"] for policy in plan.policies] == [0.00043, 0.2]


def test_a_dataset_is_played_per_arm(capsys):
    pd.DataFrame({"x": [1, 0] * 20, "y": [0, 1] * 20, "kind": ["a", "b"] * 20}).to_csv("kinds.csv", index=False)
    (row,) = json.loads(run(capsys, "--dataset", "kinds.csv", "--label", "kind", "--json", "--plot", "k.svg"))[
        "results"
    ]
    assert row["reward_per_step"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--actions absent.csv", "absent.csv"),
        ("--actions shop.csv --target cost", "cost"),
        ("--actions shop.csv --out shop.csv", "overwrite"),
        ("--actions shop.csv --dim 3", "--dim"),
        ("--dataset shop.csv", "--label"),
        ("--horizon 0", "horizon"),
        ("--runs 99999999999999", "memory"),
        ("--seed -1", "seed"),
        ("--noise loud", "--noise"),
        ("--noise nan", "noise"),
        ("--theta 1,x", "--theta"),
        ("--policy ucb1", "linucb"),
        ("--policy ensemble:size=3", "size"),
        ("--policy ensemble:regularization=0", "regularization"),
        ("--plot absent/a.png", "--plot"),
        ("--plot a.doc", "--plot"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(capsys, arguments, cause):
    assert main(["simulate", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert cause in err.splitlines()[-1]
