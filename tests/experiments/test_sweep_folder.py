"""Running a sweep again in its folder: after a failure, with another spec, with other code, or from an old release."""

import errno
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastens as fe
from fastens.experiments.sweep import _manifest, _plan
from fastens.policies import POLICIES
from fastens.simulation import _remote
from fastens.storage import read_archive, write_archive

HERE = Path(__file__).parent
POLICY = {"kind": "ensemble", "ensemble_size": [16, 4]}
ENVIRONMENT = {"kind": "random", "dim": 3, "count": 7, "noise": [0.1, 1.0]}
SPEC = {"horizon": 60, "runs": 6, "seed": 3, "record": 3, "policy": POLICY, "environment": ENVIRONMENT}
OLD_REGRET = [[0.958805235028932, 0.958805235028932], [0.3748983915438353, 1.124695174631506]]
REGRET_V2 = [[3.2851871411974516, 4.51766957787055], [1.7695450327328093, 1.8445247110415763]]
ACTIONS_V2 = [[0, 3, 0, 4, 0, 1, 0, 0], [3, 3, 4, 3, 3, 0, 3, 3]]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fe.sweep(SPEC, out=tmp_path_factory.mktemp("whole"), n_jobs=2)


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole.folder, tmp_path / "copy")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(HERE / "sweep_v1", tmp_path / "old")


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(_remote, "_TASK_SECONDS", 1e-9)


def files(folder, pattern="*.npz"):
    return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.rglob(pattern) if path.is_file()}


def folder_of_cell(folder, number):
    return folder / "pieces" / json.loads((folder / "sweep.json").read_text())["cells"][number]["id"]


def runs_played(spec, folder):
    """Also checks that no piece is lost, and that the numbers are those of a new folder."""
    before, results = files(folder), fe.sweep(spec, out=folder)
    assert before.items() <= files(folder).items()
    fresh = fe.sweep(spec, out=folder.with_name("fresh")).to_frame()
    shutil.rmtree(folder.with_name("fresh"))
    assert results.to_frame().equals(fresh)
    assert fe.Sweep(folder).to_frame().equals(fresh)
    return sum(len(range(*map(int, path.stem.split("-")))) for path in files(folder).keys() - before.keys())


@pytest.mark.parametrize(
    ("change", "played"),
    [
        ({"runs": 9}, 4 * 3),
        ({"policy": POLICY | {"ensemble_size": [8, 16, 4]}}, 2 * 6),
        ({"policy": POLICY | {"ensemble_size": [4, 8]}, "runs": 7}, 2 * 1 + 2 * 7),
        ({"delay": [0, 5]}, 4 * 6),
        ({"runs": 5}, 0),
        ({"environment": ENVIRONMENT | {"noise": 1}}, 0),
        ({"policy": [{"ensemble_size": [4, 16], "name": name, "kind": "ensemble"} for name in "ab"]}, 0),
    ],
    ids=["more runs", "a value", "both", "a delay", "fewer runs", "fewer values", "other order and names"],
)
def test_another_spec_plays_only_what_is_new_and_loses_nothing(change, played, folder):
    assert runs_played(SPEC | change, folder) == played
    assert runs_played(SPEC, folder) == 0


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_resuming_plays_only_what_is_missing(failure, tmp_path, small_tasks, monkeypatch):
    def fsync(descriptor):
        if len(files(tmp_path)) == 8:
            raise failure

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(type(failure)):
            fe.sweep(SPEC, out=tmp_path / "out", n_jobs=1)
    with pytest.raises(ValueError, match="unfinished: cell 1 lacks 4 runs"):
        fe.Sweep(tmp_path / "out").summary()
    assert runs_played(SPEC, tmp_path / "out") == 4 * 6 - 8
    assert not list(tmp_path.rglob("*.tmp"))


def test_damaged_foreign_and_misplaced_pieces_are_played_again(whole, tmp_path, small_tasks):
    mine, other = tmp_path / "mine", tmp_path / "other"
    fe.sweep(SPEC, out=mine, n_jobs=1)
    fe.sweep(SPEC | {"seed": 4}, out=other, n_jobs=1)
    first = folder_of_cell(mine, 0)
    (first / "1-2.npz").write_bytes((first / "1-2.npz").read_bytes()[:300])
    shutil.copy(folder_of_cell(other, 0) / "3-4.npz", first)
    shutil.copy(folder_of_cell(mine, 3) / "5-6.npz", first)
    with pytest.raises(ValueError, match="cell 0 lacks 3 runs"):
        fe.Sweep(mine)[0]
    assert fe.sweep(SPEC, out=mine).to_frame().equals(whole.to_frame())


@pytest.mark.parametrize("change", [{"seed": 4}, {"horizon": 61}, {"record": 2}, {"trace": True}], ids=str)
def test_what_all_pieces_share_may_not_change(change, folder):
    before = files(folder, "*")
    with pytest.raises(ValueError, match=f"holds another sweep: {next(iter(change))} changed"):
        fe.sweep(SPEC | change, out=folder)
    assert files(folder, "*") == before


def test_another_version_reads_but_does_not_add(whole, folder, monkeypatch):
    monkeypatch.setattr(_manifest, "__version__", "99.0")
    before = files(folder, "*")
    assert fe.sweep(SPEC, out=folder).summary() == whole.summary()
    for change in ({"runs": 7}, {"policy": {"kind": "greedy"}}):
        with pytest.raises(ValueError, match=f"started with fastens {fe.__version__}"):
            fe.sweep(SPEC | change, out=folder)
    assert files(folder, "*") == before


def test_a_read_only_folder_answers_what_it_holds(whole, folder, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "fsync", refuse)  # permissions would not stop an administrator
    np.testing.assert_array_equal(fe.sweep(SPEC | {"runs": 2}, out=folder)[3].regret, whole[3].regret[:2])
    with pytest.raises(OSError, match="Read-only"):
        fe.sweep(SPEC | {"runs": 7}, out=folder)


PLAIN = """
FAILING = {failing}

class Plain:
    def __init__(self, rng):
        self.luck = int(rng.integers(10**6))

    def select(self, actions):
        return 1 // (self.luck != FAILING)

    def update(self, x, reward):
        pass
"""


def plain_policy(failing=None):
    exec(PLAIN.format(failing=failing), namespace := {"__name__": "mine"})
    return namespace["Plain"]


@pytest.mark.parametrize("threads", [False, True], ids=["here", "on an executor"])
def test_finished_work_outlives_an_error_and_the_edit_that_mends_it(threads, tmp_path, request):
    players, folder = [], tmp_path / "out"
    noting = lambda rng: players.append(plain_policy()(rng)) or players[-1]  # noqa: E731
    fe.simulate(noting, fe.LinearBandit(np.eye(2), [0, 1]), horizon=1, runs=6, seed=3)
    spec = SPEC | {"policy": [POLICY, plain_policy(players[4].luck)], "environment": ENVIRONMENT | {"noise": 1}}
    if threads:
        request.getfixturevalue("small_tasks")
    with ThreadPoolExecutor(2) as pool, pytest.raises(ZeroDivisionError, match=r"run 4, round 1\nin cell 2 \(Plain\)"):
        fe.sweep(spec, out=folder, executor=pool if threads else None)
    assert runs_played(spec | {"runs": 4}, folder) == 0
    before = files(folder, "*")
    with pytest.raises(ValueError, match=r"stale results: the code or data of the policy Plain changed.*a new name"):
        fe.sweep(spec | {"policy": [POLICY, plain_policy()]}, out=folder)
    assert files(folder, "*") == before
    assert runs_played(spec | {"policy": [POLICY, {"kind": plain_policy(), "name": "mended"}]}, folder) == 6


def test_code_that_has_played_nothing_may_be_edited(folder):
    with pytest.raises(TypeError, match="select and update"):
        fe.sweep(SPEC | {"policy": [POLICY, {"kind": lambda rng: None}]}, out=folder)
    assert runs_played(SPEC | {"policy": [POLICY, {"kind": lambda rng: plain_policy()(rng)}]}, folder) == 2 * 6


def test_an_edited_environment_is_refused(tmp_path):
    def bandit(theta):
        return fe.LinearBandit(np.eye(3), theta)

    spec = SPEC | {"policy": lambda rng: plain_policy()(rng)}  # with the same name as the second environment
    for number, make in enumerate([bandit, lambda theta: lambda rng: bandit(theta)]):
        for _ in range(2):
            fe.sweep(spec | {"environment": make([0, 1, 2])}, out=tmp_path / str(number))
        with pytest.raises(ValueError, match="stale results"):
            fe.sweep(spec | {"environment": make([0, 1, 3])}, out=tmp_path / str(number))


def test_version_1_opens_and_answers_its_spec_without_playing(old):
    before, opened = files(old, "*"), fe.Sweep(old)
    assert (opened.seed, [cell["ensemble_size"] for cell in opened.cells]) == (1, [2, 4])
    assert opened.to_frame().step.tolist() == [10, 20] * 4
    assert opened[1].regret.tolist() == OLD_REGRET
    again = fe.sweep(opened.spec, out=old)
    assert (again.summary(), again.versions["fastens"]) == (opened.summary(), "1.0.0")
    part = fe.sweep(opened.spec | {"runs": 1, "policy": {"kind": "ensemble", "ensemble_size": 4, "name": "a"}}, out=old)
    assert part[0].regret.tolist() == OLD_REGRET[:1]
    for change in ({"runs": 3}, {"policy": {"kind": "ensemble", "ensemble_size": [2, 3]}}):
        with pytest.raises(ValueError, match=r"started with fastens 1\.0\.0"):
            fe.sweep(opened.spec | change, out=old)
    assert files(old, "*") == before


def test_an_unfinished_version_1_opens_but_is_not_mixed_with_new_runs(old):
    (old / "pieces/0/1-2.npz").unlink()
    assert fe.Sweep(old)[1].regret.tolist() == OLD_REGRET
    with pytest.raises(ValueError, match=r"started with fastens 1\.0\.0"):
        fe.sweep(fe.Sweep(old).spec, out=old)
    assert len(fe.sweep(fe.Sweep(old).spec | {"runs": 1}, out=old).summary()) == 2


def test_version_1_with_a_file_and_an_own_policy(tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(HERE / "sweep_v1_catalogue", tmp_path / "copy"))
    opened = fe.Sweep("grid.sweep")
    assert [cell["policy"] for cell in opened.cells] == ["linucb", "cautious"] * 2

    class Cautious(fe.Greedy, name="cautious"):
        pass

    request.addfinalizer(lambda: POLICIES.pop("cautious"))
    with pytest.warns(RuntimeWarning, match="cannot tell whether the code or data of the policy cautious changed"):
        assert fe.sweep("grid.toml").summary() == opened.summary()
    Path("shop.csv").write_text(Path("shop.csv").read_text() + "9,9\n")
    with pytest.raises(ValueError, match=r"the content of shop\.csv changed"):
        fe.sweep("grid.toml")


def test_version_2_opens_and_answers_its_specs_without_playing(tmp_path):
    folder = shutil.copytree(HERE / "sweep_v2", tmp_path / "copy")
    before, opened = files(folder), fe.Sweep(folder)
    assert [(cell["ensemble_size"], cell["delay"]) for cell in opened.cells] == [(4, 0), (4, 3)]
    assert (opened[1].regret.tolist(), opened[1].actions.tolist()) == (REGRET_V2, ACTIONS_V2)
    earlier = fe.sweep(opened.spec | {"policy": {"kind": "ensemble", "ensemble_size": [2, 4]}, "runs": 1}, out=folder)
    assert (len(earlier.summary()), earlier[3].regret.tolist()) == (4, REGRET_V2[:1])
    assert files(folder) == before


@pytest.mark.parametrize("is_pickled", [False, True])
def test_version_3_opens_and_answers_its_specs_without_playing(tmp_path, monkeypatch, is_pickled):
    folder = shutil.copytree(HERE / "sweep_v3", tmp_path / "sweep_v3")
    monkeypatch.chdir(tmp_path)  # the pickle has a relative path
    before = files(folder)
    opened = pickle.loads((HERE / "sweep_v3.pickle").read_bytes()) if is_pickled else fe.Sweep(folder)
    assert [(cell["ensemble_size"], cell["delay"]) for cell in opened.cells] == [(4, 0), (4, 3)]
    for number, expected in enumerate(json.loads((HERE / "sweep_v3.json").read_text())):
        result = opened[number]
        assert {name: values.tolist() for name, values in result.diagnostics.items()} == expected.pop("diagnostics")
        assert {name: getattr(result, name).tolist() for name in expected} == expected
    assert fe.sweep(opened.spec | {"runs": 1, "delay": 3}, out=folder)[0].regret.tolist() == expected["regret"][:1]
    assert files(folder) == before


def test_a_policy_has_the_digest_that_version_2_gave_it():
    policies = fe.EnsembleSampling(3, regularization=1.0, scale=1.0), fe.PerArm(fe.LinUCB(3, regularization=1.0), 2)
    digests = [_plan.fingerprint(_plan._essence(policy)) for policy in policies]
    assert digests == ["6021e2aabf9394766263e0a57268984f", "3f4f6e2c1aada78efe17ac0cfd7b95a0"]


def test_earlier_versions_ran_to_the_horizon():
    for name, horizon in (("sweep_v1", 20), ("sweep_v2", 8)):
        assert fe.Sweep(HERE / name)[0].stopped.tolist() == [horizon] * 2
    results = [fe.load(HERE.parent / "formats" / version / "result.fastens") for version in ("v1", "v2")]
    results.append(pickle.loads((HERE.parent / "formats/v2/result.pickle").read_bytes()))
    for result in results:
        assert result.stopped.tolist() == [result.steps[-1]] * len(result.regret)


def test_version_2_is_added_to(folder):
    manifest = json.loads((folder / "sweep.json").read_text())
    (folder / "sweep.json").write_text(json.dumps(manifest | {"version": 2}))
    for path in folder.rglob("*.npz"):
        with read_archive(path) as (header, arrays):
            header = {key: header[key] for key in ("sweep", "cell", "start", "stop")}
        write_archive(path, "sweep-piece", header, {name: arrays[name] for name in ("regret", "reward")})
    assert runs_played(SPEC | {"runs": 8}, folder) == 4 * 2
    assert json.loads((folder / "sweep.json").read_text())["version"] == 3


def test_a_distribution_is_not_taken_for_edited_when_numpy_has_drawn(tmp_path):
    law = stats.t(3)
    spec = SPEC | {"environment": [fe.LinearBandit(np.eye(3), [0, 1, 2], noise=law)]}
    spec["environment"].append(lambda rng: fe.LinearBandit(np.eye(3), rng.random(3), noise=law))
    for played in (4 * 6, 0):
        assert runs_played(spec, tmp_path / "out") == played
        law.rvs()
    spec["environment"][0] = fe.LinearBandit(np.eye(3), [0, 1, 2], noise=stats.t(4))
    with pytest.raises(ValueError, match="stale results"):
        fe.sweep(spec, out=tmp_path / "out")


def test_an_own_option_that_json_changes_does_not_stop_more_runs(tmp_path, request):
    class Paired(fe.extend.Policy, name="paired"):
        def __init__(self, dim, pair=(1, 2)):
            super().__init__(dim, pair=pair)

        def build_exploration(self, fit):
            return fe.extend.Exploration()

    request.addfinalizer(lambda: POLICIES.pop("paired"))
    spec = SPEC | {"policy": {"kind": "paired"}}
    assert [runs_played(spec | {"runs": runs}, tmp_path / "out") for runs in (1, 3)] == [2, 4]


def test_pickles_open(whole):
    assert pickle.loads(pickle.dumps(whole)).summary() == whole.summary()
    released, summary = pickle.loads((HERE / "sweep_v1.pickle").read_bytes())
    released._store.folder = HERE / released.folder  # the sample's path is relative
    assert released.summary() == summary
    assert released[1].regret.tolist() == OLD_REGRET


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest: manifest.update(version=4), "a newer fastens"),
        (lambda manifest: manifest.pop("steps"), "it has no 'steps'"),
        (lambda manifest: manifest.update(cells=[]), "cells is damaged"),
        (lambda manifest: manifest["cells"][0].update(id="../other"), "cells is damaged"),
        (lambda manifest: manifest["cells"][0]["row"].update(policy=2), "cells is damaged"),
        (lambda manifest: manifest["cells"][1].update(row=3), "cannot load"),
    ],
)
def test_a_damaged_or_newer_manifest_is_named(damage, message, folder):
    damage(manifest := json.loads((folder / "sweep.json").read_text()))
    (folder / "sweep.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=message):
        fe.Sweep(folder)


def test_objects_that_were_only_played_or_built_again_are_not_taken_for_edited(tmp_path, rng):
    rows = rng.normal(size=(7, 3))
    bandit = fe.LinearBandit(rows, [0, 1, 2])
    environments = [bandit, lambda rng: bandit, fe.LinearBandit.stack(rng.normal(size=(6, 7, 3)), rows[:6])]
    for played in (3 * 6, 0):
        assert (
            runs_played(SPEC | {"policy": fe.EnsembleSampling(3), "environment": environments}, tmp_path / "a")
            == played
        )
    labelled = fe.DatasetBandit.from_labels(rows, rows[:, 0] > 0)
    for played in (6, 0):
        spec = SPEC | {"policy": fe.PerArm(fe.EnsembleSampling(3), 2), "environment": labelled}
        assert runs_played(spec, tmp_path / "b") == played
