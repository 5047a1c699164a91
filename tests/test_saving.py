"""Copies continue bit for bit, and a bad file gets a clear error."""

import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastens as fe
from fastens.fits import _history
from tests.policies.kinds import KINDS, fingerprint, play

ACTIONS = np.random.default_rng(1).standard_normal((7, 3))


def per_arm(kind, dim, **options):
    policy = fe.PerArm(KINDS[kind](dim, **options), ["a", ("b", 1), None, 2.5])
    policy.add_arm(7)
    policy.remove_arm("a")
    return policy


MAKERS = KINDS | {
    "growing": partial(KINDS["gaussian"], ensemble_size=fe.GrowingSize(2), scale=fe.ConfidenceScale(delta=0.2)),
    "scheduled": partial(KINDS["ensemble"], scale=np.linspace(3, 1, 150)),
    **{f"per-arm {kind}": partial(per_arm, kind) for kind in ("ensemble", "thompson", "linucb")},
}


def saved_and_loaded(policy, path):
    policy.save(path)
    return fe.load(path)


def played(name, rounds=100, **options):
    play(policy := MAKERS[name](3, seed=4, **options), ACTIONS, rounds)
    return policy


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize(
    ("rounds", "options"),
    [
        (0, {}),
        (101, {}),
        (101, {"forgetting": 0.9, "solver": "sherman-morrison"}),
        (3, {"regularization": 1e-8}),
        (101, {"regularization": 0.7, "forgetting": 0.95}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Sherman")
def test_every_copy_continues_bit_for_bit(tmp_path, name, rounds, options):
    policy, catalogue = MAKERS[name](3, **options, seed=4), fe.FiniteActions(ACTIONS)
    play(policy, catalogue, rounds)
    copies = [copy.deepcopy(policy), copy.copy(policy), pickle.loads(pickle.dumps(policy))]
    copies.append(saved_and_loaded(policy, tmp_path / "copy"))
    expected = play(policy, catalogue, 100)
    policy.save(tmp_path / "original")
    for twin in copies:
        assert repr(twin) == repr(policy)
        assert play(twin, catalogue, 100) == expected
        twin.save(tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == (tmp_path / "original").read_bytes()


@pytest.mark.parametrize("arms", [None, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"link": "logistic"},
        {"link": "log", "forgetting": 0.95, "regularization": 2},
        {"window": 11},
        {"window": 11, "link": "log"},
    ],
    ids=str,
)
def test_a_copy_continues_with_its_recent_rows(tmp_path, monkeypatch, arms, options):
    monkeypatch.setattr(_history, "_KEPT_NUMBERS", 200)  # so that older rows are folded
    policy = fe.ThompsonSampling(3, seed=4, **options)
    policy = fe.PerArm(policy, arms) if arms else policy

    def teach(policy, turns):
        for turn in turns:
            policy.update(ACTIONS[turn % 7], *[turn % 3] * bool(arms), turn % 5 // 3)
        return policy.predict(ACTIONS), policy.width(ACTIONS), policy.select(ACTIONS, size=7)

    teach(policy, range(70))
    copies = copy.deepcopy(policy), saved_and_loaded(policy, tmp_path / "copy")
    expected = teach(policy, range(70, 170))
    for twin in copies:
        np.testing.assert_equal(teach(twin, range(70, 170)), expected)


def test_an_arm_whose_weight_underflows_can_still_be_saved(tmp_path):
    policy = fe.PerArm(fe.EnsembleSampling(3, forgetting=0.5, seed=0), 2)
    policy.update(ACTIONS, 0, ACTIONS[:, 0])
    policy.update(np.tile(ACTIONS, (146, 1)), 1, np.tile(ACTIONS[:, 1], 146))
    for step in range(50):
        policy.update(ACTIONS[step % 7], 1, 1.0)
        policy.merge(fe.PerArm(fe.Greedy(3, forgetting=0.5), 2).statistics())  # for a refit
    assert np.isfinite(saved_and_loaded(policy, tmp_path / "policy").predict(ACTIONS)).all()


CONTINUE = """
import pathlib, pickle, sys, fastens
from tests.policies.kinds import play
folder = pathlib.Path(sys.argv[1])
actions, pickled = pickle.loads((folder / "pickle").read_bytes())
loaded = [fastens.load(folder / str(number)) for number in range(len(pickled))]
print([play(policy, actions, 100) for policy in pickled + loaded])
"""


@pytest.mark.parametrize("name", ["ensemble", "linucb"])
@pytest.mark.parametrize("rounds", [13, 16])
def test_a_wide_policy_continues_with_its_pending_rows(tmp_path, rng, name, rounds):
    policy, actions = MAKERS[name](65, seed=4), rng.standard_normal((30, 65)) / 8
    play(policy, actions, rounds)
    loaded = saved_and_loaded(policy, tmp_path / "policy")
    assert policy.width(actions).all()  # a look changes nothing
    assert play(loaded, actions, 40) == play(policy, actions, 40)
    assert_array_equal(loaded.sample(3), policy.sample(3))


@pytest.mark.slow
def test_a_new_process_continues_the_same_run(tmp_path):
    policies = [played(name) for name in MAKERS]
    (tmp_path / "pickle").write_bytes(pickle.dumps((ACTIONS, policies)))
    for number, policy in enumerate(policies):
        policy.save(tmp_path / str(number))
    printed = subprocess.check_output(
        [sys.executable, "-c", CONTINUE, tmp_path], cwd=Path(__file__).parents[1], text=True
    )
    assert printed.strip() == str(2 * [play(played(name, 0), ACTIONS, 200)[100:] for name in MAKERS])


def test_column_names_and_a_grown_ensemble_are_kept(tmp_path):
    policy, frame = played("gaussian"), pd.DataFrame(ACTIONS, columns=list("abc"))
    policy.update(frame, ACTIONS[:, 0])
    policy.grow(70)
    loaded = saved_and_loaded(policy, tmp_path / "policy")
    assert_array_equal(loaded.predict(frame[list("cab")]), policy.predict(ACTIONS))
    assert_array_equal(loaded.members(), policy.members())


def comparison():
    def observe(policy, environment):
        return {"theta/hat": policy.theta, "missing": np.nan}

    policies, bandit = {"a/b": fe.Greedy(3), "θ": fe.Greedy(3, epsilon=0.5)}, fe.LinearBandit(ACTIONS, ACTIONS[0])
    return fe.compare(policies, bandit, horizon=9, runs=2, seed=1, record=3, observe=observe)


def test_results_and_comparisons_come_back_whole(tmp_path):
    original = comparison()
    for loaded in (saved_and_loaded(original, tmp_path / "all"), pickle.loads(pickle.dumps(original))):
        np.testing.assert_equal({k: vars(v) for k, v in loaded.items()}, {k: vars(v) for k, v in original.items()})
    np.testing.assert_equal(vars(saved_and_loaded(original["θ"], tmp_path / "one")), vars(original["θ"]))


def test_a_failed_save_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    played("greedy", 5).save(path := tmp_path / "policy")
    with pytest.raises(TypeError, match="labels"):
        fe.PerArm(fe.Greedy(3), [frozenset()]).save(path)
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        played("greedy", 9).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert fe.load(path).steps == 5


def unpacked(thing, path):
    """The header and the arrays of a saved file, which NumPy opens without pickle."""
    thing.save(path)
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header.json")), arrays


def repacked(path, header, arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array)
            archive.writestr(f"{name}.npy", buffer.getvalue())
    return path


@pytest.mark.parametrize(
    ("name", "header_changes", "array_changes", "message"),
    [
        ("ensemble", {"version": 999}, {}, "newer fastens"),
        ("ensemble", {"format": "other"}, {}, "not a fastens file"),
        ("ensemble", {"kind": "other"}, {}, "other"),
        ("ensemble", {"policy": "other"}, {}, "policy must be one of"),
        ("ensemble", {"policy": "greedy"}, {}, "inconsistent"),
        ("ensemble", {"dim": 9}, {}, "float64"),
        ("ensemble", {"dim": 2}, {}, "float64"),
        ("ensemble", {"dim": 10**9}, {}, "memory"),
        ("ensemble", {"columns": ["a"]}, {}, "columns"),
        ("ensemble", {}, {"extra": np.ones(1)}, "unknown arrays: extra"),
        ("ensemble", {}, {"choice_stream": np.array([print] * 4)}, "not numeric"),
        ("ensemble", {}, {"theta": np.full(3, np.nan)}, "not finite"),
        ("ensemble", {}, {"is_unsafe": np.array(-1)}, "unsafe"),
        ("ensemble", {}, {"deferred_count": np.array(1)}, "pending rows"),
        ("ensemble", {}, {"latest.multiple": np.array(-1.0)}, "latest row"),
        ("ensemble", {}, {"latest.row_factor": np.array(1e200)}, "latest row"),
        ("ensemble", {}, {"exploration.latest_multiple": np.array(1e200)}, "latest row"),
        ("gaussian", {}, {"exploration.waiting_count": np.array(10**6)}, "rows"),
        ("ensemble", {}, {"exploration.members": np.array(10**6)}, "members"),
        ("gaussian", {}, {"exploration.rows_taken": np.full(45, -5)}, "seen"),
        ("scheduled", {}, {"steps": np.array(-(10**9))}, "steps"),
        ("thompson", {}, {"is_factored": np.array(0)}, "factored"),
        ("per-arm thompson", {}, {"arms.is_factored": np.array([1, 1, 0, 1])}, "factored"),
        ("scheduled", {}, {"units_are_stale": np.array(1)}, "units_are_stale"),
        ("scheduled", {}, {"next_refit": np.array(20)}, "next refit"),
        ("scheduled", {}, {"steps": np.array(2**62 - 1)}, "steps"),
        ("ensemble", {}, {"history.count": np.array(1)}, "recent rows"),
        ("per-arm ensemble", {"arms": [1, 2]}, {}, "not"),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else None,
)
def test_an_inconsistent_or_newer_file_is_refused(tmp_path, name, header_changes, array_changes, message):
    header, arrays = unpacked(played(name, 9), path := tmp_path / "policy")
    assert fe.load(repacked(path, header, arrays)).steps == 9
    with pytest.raises(ValueError, match=f"cannot load .*policy: .*{message}"):
        fe.load(repacked(path, header | header_changes, arrays | array_changes))


def test_a_file_cannot_ask_for_the_leniency_that_older_versions_get(tmp_path):
    header, arrays = unpacked(played("ensemble", 9), path := tmp_path / "policy")
    del arrays["theta"]
    with pytest.raises(ValueError, match="missing or unknown arrays: theta"):
        fe.load(repacked(path, header | {"upgraded": True}, arrays))


def test_foreign_and_missing_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    (tmp_path / "pickle").write_bytes(pickle.dumps(fe.Greedy(3)))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a fastens file"):
            fe.load(path)
    with pytest.raises(FileNotFoundError):
        fe.load(tmp_path / "absent")


def test_a_truncated_or_damaged_file_is_refused_or_unharmed(tmp_path, rng):
    expected = fingerprint(saved_and_loaded(played("ensemble"), path := tmp_path / "policy"))
    content = np.fromfile(path, np.uint8)
    for place in rng.choice(len(content), 300, replace=False):
        content[:place].tofile(path)
        with pytest.raises(ValueError, match="cannot load"):
            fe.load(path)
        (content ^ np.uint8(1 << place % 8) * (np.arange(len(content)) == place)).tofile(path)
        if (loaded := load_or_none(path)) is not None:  # a zip has bytes that mean nothing
            assert fingerprint(loaded) == expected


def load_or_none(path):
    try:
        return fe.load(path)
    except ValueError as error:
        if str(error).startswith(f"cannot load {path}: "):
            return None
        raise
