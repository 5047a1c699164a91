import errno
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastens as fe
from fastens.environments._instances import RandomInstances
from fastens.experiments import _sweep_store
from fastens.simulation import _remote

SPEC = {
    "horizon": 60,
    "runs": 6,
    "seed": 3,
    "record": 3,
    "policy": [{"kind": "ensemble", "ensemble_size": [16, 4]}, {"kind": "ensemble", "name": "$plain$"}],
    "environment": {"kind": "random", "dim": 3, "count": 7, "noise": [0.1, 1.0]},
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fe.sweep(SPEC, out=tmp_path_factory.mktemp("whole"), n_jobs=2)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(_remote, "_PIECE_SECONDS", 1e-9)


def pieces(folder):
    return {path: path.stat().st_ino for path in sorted(folder.glob("pieces/*/*.npz"))}


def test_cells_equal_simulate(whole):
    assert [(cell["ensemble_size"], cell["noise"]) for cell in whole.cells] == [
        (size, noise) for noise in (0.1, 1.0) for size in (16, 4, None)
    ]
    policy, instances = fe.EnsembleSampling(3, ensemble_size=4), RandomInstances(3, 7, 1.0)
    expected = fe.simulate(policy, instances, horizon=60, runs=6, seed=3, record=3)
    np.testing.assert_array_equal(whole[4].regret, expected.regret)
    np.testing.assert_array_equal(whole[-2].reward, expected.reward)
    assert whole.summary()[4]["regret"] == expected.summary()["regret"]
    assert [result.name for result in whole][4:] == ["ensemble, ensemble_size=4, noise=1.0", "$plain$, noise=1.0"]
    assert (whole.spec, whole.seed, whole.versions["numpy"]) == (SPEC, 3, np.__version__)


def test_frames_are_tidy(whole):
    frame, final = whole.to_frame(), whole.to_frame(final=True)
    assert " ".join(frame) == "policy environment ensemble_size dim count noise run step regret reward"
    assert len(frame) == 6 * 6 * 3
    assert frame[frame.step == 60].reset_index(drop=True).equals(final)
    np.testing.assert_array_equal(final.query("ensemble_size == 4 and noise == 1").regret, whole[4].regret[:, -1])


def test_plots(whole):
    summary = whole.summary()
    ax = whole.plot(Figure().subplots(), against="ensemble_size")
    assert ax.containers[0].lines[0].get_xydata().tolist() == [[4, summary[1]["regret"]], [16, summary[0]["regret"]]]
    assert [line.get_ydata()[0] for line in ax.lines if "plain" in line.get_label()] == [
        summary[2]["regret"],
        summary[5]["regret"],
    ]
    ax = whole.plot(Figure().subplots(), against="policy", metric="reward")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["ensemble", r"\$plain\$"]
    assert len(whole.plot(Figure().subplots()).lines) == 6
    with pytest.raises(ValueError, match=r"against must be one of .*'noise'"):
        whole.plot(against="nose")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_resuming_plays_only_what_is_missing(failure, whole, tmp_path, small_pieces, monkeypatch):
    def fsync(descriptor):
        if len(pieces(tmp_path)) == 8:
            raise failure

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(type(failure)):
            fe.sweep(SPEC, out=tmp_path, n_jobs=1)
    before = pieces(tmp_path)
    with pytest.raises(ValueError, match="unfinished: cell 1 lacks 4 runs"):
        fe.Sweep(tmp_path).summary()
    assert fe.sweep(SPEC, out=tmp_path, n_jobs=2).to_frame().equals(whole.to_frame())
    assert before.items() < pieces(tmp_path).items()
    assert not list(tmp_path.rglob("*.tmp"))


def test_damaged_foreign_and_misplaced_pieces_are_played_again(whole, tmp_path, small_pieces):
    mine, other = tmp_path / "mine", tmp_path / "other"
    fe.sweep(SPEC, out=mine, n_jobs=1)
    fe.sweep(SPEC | {"seed": 4}, out=other, n_jobs=1)
    (mine / "pieces/0/1-2.npz").write_bytes((mine / "pieces/0/1-2.npz").read_bytes()[:300])
    shutil.copy(other / "pieces/0/3-4.npz", mine / "pieces/0")
    shutil.copy(mine / "pieces/5/5-6.npz", mine / "pieces/0")
    with pytest.raises(ValueError, match="cell 0 lacks 3 runs"):
        fe.Sweep(mine)[0]
    assert fe.sweep(SPEC, out=mine).to_frame().equals(whole.to_frame())


@pytest.mark.parametrize("change", [{"seed": 4}, {"runs": 7}, {"record": 2}, {"policy": {"kind": "greedy"}}])
def test_a_changed_spec_is_refused(change, whole):
    before = pieces(whole.folder)
    with pytest.raises(ValueError, match=f"holds another sweep: {next(iter(change))} changed"):
        fe.sweep(SPEC | change, out=whole.folder)
    assert pieces(whole.folder) == before


def test_another_version_reads_but_does_not_resume(whole, tmp_path, monkeypatch):
    folder = shutil.copytree(whole.folder, tmp_path / "copy")
    monkeypatch.setattr(_sweep_store, "__version__", "99.0")
    assert fe.sweep(SPEC, out=folder).summary() == whole.summary()
    shutil.rmtree(folder / "pieces/2")
    with pytest.raises(ValueError, match=f"started with fastens {fe.__version__}"):
        fe.sweep(SPEC, out=folder)


def test_files_are_found_beside_the_spec_and_a_changed_one_is_refused(tmp_path):
    rows = [f"{a:.3f},{b:.3f},{int(a > b)}\n" for a, b in np.random.default_rng(0).normal(size=(30, 2))]
    (tmp_path / "t.csv").write_text("a,b,y\n" + "".join(rows))
    spec = tmp_path / "grid.toml"
    spec.write_text(
        'horizon = 40\nruns = 2\n[[policy]]\nkind = "ensemble"\n'
        '[[environment]]\nkind = "catalogue"\nfile = "t.csv"\ndrop = ["y"]\ntheta = [1, -1]\nnoise = 0.2\n'
        '[[environment]]\nkind = "dataset"\nfile = "t.csv"\nlabel = "y"\n'
        '[[environment]]\nkind = "ball"\ntheta = [[1, 0], [0, 0.5]]\n'
    )
    labelled = fe.data.read_labelled(tmp_path / "t.csv", "y")
    features, policy = fe.data.read_actions(tmp_path / "t.csv", drop="y").features, fe.EnsembleSampling(2)
    pairs = [
        (policy, fe.LinearBandit(features, [1, -1], noise=0.2)),
        (fe.PerArm(fe.EnsembleSampling(3), 2), fe.DatasetBandit.from_labels(labelled.features, labelled.labels)),
        (policy, fe.LinearBandit(fe.Ball(2), [1, 0], noise=0.5)),
        (policy, fe.LinearBandit(fe.Ball(2), [0, 0.5], noise=0.5)),
    ]
    results = fe.sweep(spec)
    assert results.folder == tmp_path / "grid.sweep"
    for result, pair in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(result.regret, fe.simulate(*pair, horizon=40, runs=2, seed=0).regret)
    (tmp_path / "t.csv").write_text("a,b,y\n" + "".join(rows[1:]))
    with pytest.raises(ValueError, match=r"the content of t\.csv changed"):
        fe.sweep(spec)


def test_python_values_in_a_spec(tmp_path):
    policy = {"kind": "ensemble", "ensemble_size": np.array([2, 3]), "scale": (fe.ConfidenceScale(), [1.0, 0.5])}
    spec = {"horizon": 2, "policy": policy, "environment": {"kind": "random", "dim": range(2, 4)}}
    cells = fe.sweep(spec, out=tmp_path).cells
    assert len(cells) == 8
    assert (cells[7]["ensemble_size"], cells[7]["scale"], cells[7]["dim"]) == (3, "[1.0, 0.5]", 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizen": 5}, "unknown key 'horizen'; did you mean 'horizon'"),
        ({"policy": {"kind": "ensemble", "ensemble_sise": 4}}, "policy 1: .*'ensemble_sise'.*mean 'ensemble_size'"),
        ({"policy": {"knd": "ensemble"}}, "'knd'; did you mean 'kind'"),
        ({"policy": {"kind": "ensemble", "seed": 1}}, "'seed' for ensemble; it belongs above"),
        ({"policy": {"kind": "ensembel"}}, "kind must be one of .*not 'ensembel'"),
        ({"policy": {"kind": "ensemble", "scale": []}}, "scale is an empty list"),
        ({"policy": {"kind": "ensemble", "scale": [1, 1]}}, "occurs twice"),
        ({"policy": {"kind": "ensemble", "regularization": [1, -1]}}, "policy 1 in environment 1: regularization"),
        ({"policy": "ensemble"}, r"headed \[\[policy\]\]"),
        ({"environment": {"kind": "ball", "count": 3}}, "environment 1: unknown key 'count' for ball"),
        ({"environment": {"kind": "random", "noise": "loud"}}, "environment 1: noise must be"),
        ({"environment": {"kind": "catalogue"}}, "file must be the path"),
        ({"environment": {"kind": "dataset", "file": "x.csv"}}, "needs label"),
        ({"runs": 0}, "runs must be at least 1"),
    ],
)
def test_a_bad_spec_is_named_and_writes_nothing(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fe.sweep(SPEC | change, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_in_other_use_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match="not empty and holds no sweep"):
        fe.sweep(SPEC, out=tmp_path)


def test_memory_does_not_grow_with_finished_pieces(whole, tmp_path, small_pieces):
    def peak(runs):
        spec = {"horizon": 10_000, "record": "full", "runs": runs, "policy": {"kind": "ensemble"}}
        tracemalloc.start()
        try:
            fe.sweep(spec | {"environment": SPEC["environment"] | {"noise": 1}}, out=tmp_path / str(runs), n_jobs=1)
            fe.Sweep(tmp_path / str(runs)).summary()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5) + 2e6 > peak(65)  # keeping 60 more pieces would take 9.6 MB


def test_version_1_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "sweep_v1", tmp_path / "copy")
    old = fe.Sweep(folder)
    assert (old.seed, [cell["ensemble_size"] for cell in old.cells]) == (1, [2, 4])
    assert old.to_frame().step.tolist() == [10, 20] * 4
    assert old[1].regret.tolist() == [[0.958805235028932, 0.958805235028932], [0.3748983915438353, 1.124695174631506]]
    with np.load(folder / "pieces/1/1-2.npz") as piece:
        np.testing.assert_array_equal(old[1].regret[1:], piece["regret"])
    manifest = json.loads((folder / "sweep.json").read_text())
    for text, message in [(json.dumps(manifest | {"version": 2}), "a newer fastens"), ("{", "cannot load")]:
        (folder / "sweep.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            fe.Sweep(folder)
