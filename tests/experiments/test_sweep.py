import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastens as fe
from fastens.environments import RandomInstances
from fastens.simulation import _remote

SIZE = {"horizon": 60, "runs": 6, "seed": 3, "record": 3}
SPEC = SIZE | {
    "policy": [{"kind": "ensemble", "ensemble_size": [16, 4]}, {"kind": "ensemble", "name": "$plain$"}],
    "environment": {"kind": "random", "dim": 3, "count": 7, "noise": [0.1, 1.0]},
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fe.sweep(SPEC, out=tmp_path_factory.mktemp("whole"), n_jobs=2)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(_remote, "_TASK_SECONDS", 1e-9)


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


def test_plot_options(whole):
    ax = whole.plot(Figure().subplots(), against="noise", band=(0, 1), logx=True, logy=True, lw=3, marker="x")
    ends = whole[0].regret[:, -1]
    assert ax.collections[0].get_segments()[0].tolist() == [[0.1, ends.min()], [0.1, ends.max()]]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert {(line.get_linewidth(), line.get_marker()) for line in ax.lines} == {(3, "x")}
    assert not whole.plot(Figure().subplots(), against="noise", band=None).collections
    assert whole.plot(Figure().subplots(), spread=True).lines[0].get_xdata().tolist() == sorted(ends)
    for options, message in [({"spread": True}, "does not go with"), ({"logx": True}, "positive numbers")]:
        with pytest.raises(ValueError, match=message):
            whole.plot(against="policy", **options)


def test_feedback_is_swept_and_traces_are_kept(tmp_path, small_tasks):
    spec = SPEC | {"delay": [0, 7], "batch": 4, "trace": True, "policy": {"kind": "ensemble"}}
    results = fe.sweep(spec, out=tmp_path)
    assert [(cell["noise"], cell["delay"]) for cell in results.cells] == [(0.1, 0), (0.1, 7), (1, 0), (1, 7)]
    expected = fe.simulate(fe.EnsembleSampling(3), RandomInstances(3, 7, 1.0), **SIZE, delay=7, batch=4, trace=True)
    for name in ("regret", "actions", "rewards"):
        np.testing.assert_array_equal(getattr(fe.Sweep(tmp_path)[3], name), getattr(expected, name), strict=True)


def test_metrics_observers_and_early_ends_are_kept(tmp_path, small_tasks):
    def observe(policy, environment):
        return {"theta": policy.theta, "size": np.abs(policy.theta).max(), "noise": 7}

    def until(policy):
        return np.abs(policy.theta).max() > 0.8

    options = {"metrics": ["simple_regret"], "observe": observe, "until": until}
    fe.sweep(SPEC | options, out=tmp_path)
    results = fe.sweep(SPEC, out=tmp_path, **options)
    expected = fe.simulate(fe.EnsembleSampling(3, ensemble_size=4), RandomInstances(3, 7, 1.0), **SIZE, **options)
    assert len(set(expected.stopped)) > 1
    np.testing.assert_array_equal(fe.Sweep(tmp_path)[4].stopped, expected.stopped, strict=True)
    np.testing.assert_array_equal(results[4].diagnostics["theta"], expected.diagnostics["theta"], strict=True)
    for metric in ("simple_regret", "size", "stopped"):
        assert results.summary(metric=metric)[4][metric] == expected.summary(metric=metric)[metric]
    assert [results.summary(metric="observed_noise")[4][key] for key in ("noise", "observed_noise")] == [1, 7]
    ax = results.plot(Figure().subplots(), against="noise", metric="size", band=None)
    assert ax.containers[1].lines[0].get_ydata()[1] == expected.summary(metric="size")["size"]
    until.__defaults__ = (None,)
    with pytest.raises(ValueError, match="stale results: the code or data of the until function until changed"):
        fe.sweep(SPEC | options, out=tmp_path)
    assert not fe.sweep(SPEC, out=tmp_path)[4].diagnostics


@pytest.mark.parametrize(("options", "pick"), [({}, min), ({"metric": "reward"}, max), ({"maximize": True}, max)])
def test_the_best_setting_of_each_policy_on_each_problem(whole, options, pick):
    def mean(result):
        return getattr(result, options.get("metric", "regret"))[:, -1].mean()

    expected = [pick((whole[cell] for cell in cells), key=mean) for cells in ([0, 1], [2], [3, 4], [5])]
    best = whole.best(**options)
    assert isinstance(best, fe.Comparison)
    assert {name: mean(result) for name, result in best.items()} == {result.name: mean(result) for result in expected}
    assert repr(best) == repr(best.summary(metric=options.get("metric", "regret")))


@pytest.mark.parametrize(
    ("baseline", "partners"),
    [("$plain$", [2, 2, 2, 5, 5, 5]), ({"ensemble_size": 4}, [1, 1, 1, 4, 4, 4]), ({"noise": 1}, [3, 4, 5, 3, 4, 5])],
)
def test_each_cell_is_paired_with_the_baseline_that_is_like_it(whole, baseline, partners):
    for row, result, partner in zip(whole.summary(baseline=baseline), whole, partners, strict=True):
        pair = fe.Comparison({"cell": result, "baseline": whole[partner]}).summary(baseline="baseline")["cell"]
        assert [row[key] for key in pair if "difference" in key] == list(pair.values())[-4:]


def test_a_baseline_that_is_absent_or_ambiguous_is_named(whole):
    for baseline, message in [
        ("thompson", "baseline has policy 'thompson'"),
        ({"size": 4}, "a key of baseline .* not 'size'"),
        ("ensemble", "differ in ensemble_size, noise.*as a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            whole.summary(baseline=baseline)


def test_changes_and_links(tmp_path):
    thetas = [[1, 0, 0], [0, 0, -2]]
    environments = [
        {"kind": "random", "count": 7, "changes": [20], "theta": thetas},
        {"kind": "random", "count": 7, "dim": 3, "changes": [[10], [10, 40]], "link": "logistic"},
    ]
    results = fe.sweep(SIZE | {"policy": {"kind": "ensemble"}, "environment": environments}, out=tmp_path)
    linked = fe.EnsembleSampling(3, link="logistic")
    pairs = [
        (fe.EnsembleSampling(3), RandomInstances(3, 7, 0.5, np.array(thetas), changes=[20])),
        *((linked, RandomInstances(3, 7, link="logistic", changes=changes)) for changes in ([10], [10, 40])),
    ]
    for result, pair in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(result.regret, fe.simulate(*pair, **SIZE).regret)


def test_a_stack_and_warm_starts_from_an_object_or_a_file(tmp_path, rng):
    stack = fe.LinearBandit.stack(rng.normal(size=(5, 7, 3)), np.tile([1.0, -1.0, 0.5], (5, 1)))
    trained, rows = fe.EnsembleSampling(3, seed=0), rng.normal(size=(90, 3))
    trained.update(rows, rows @ [1.0, -1.0, 0.5])
    trained.save(tmp_path / "trained.fastens")
    policies = [trained, {"kind": tmp_path / "trained.fastens"}]
    spec = {"horizon": 30, "warm_start": [False, True], "policy": policies, "environment": stack}
    for result, warm in zip(fe.sweep(spec, out=tmp_path / "out"), [False, True] * 2, strict=True):
        expected = fe.simulate(trained, stack, horizon=30, runs=5, seed=0, warm_start=warm)
        np.testing.assert_array_equal(result.regret, expected.regret)
    fe.sweep(spec, out=tmp_path / "out")
    trained.update(rows[0], 1.0)
    with pytest.raises(ValueError, match="stale results: the code or data of the policy EnsembleSampling changed"):
        fe.sweep(spec, out=tmp_path / "out")


def test_functions_make_environments_and_plain_policies(tmp_path):
    class Fixed:
        def __init__(self, rng, dim, batch):
            self.select, self.update = lambda actions: dim - batch, lambda x, reward: None

    def instances(rng, step):
        return fe.LinearBandit(np.eye(3), [0, step, 2 * step])

    spec = {"policy": {"kind": Fixed, "batch": [1, 3]}, "environment": {"kind": instances, "step": [1, 5]}, "batch": 2}
    summary = fe.sweep(SIZE | spec, out=tmp_path).summary()
    assert [(row["policy_batch"], row["environment_step"], row["regret"]) for row in summary] == [
        (1, 1, 0),
        (3, 1, 120),
        (1, 5, 0),
        (3, 5, 600),
    ]
    assert (summary[0]["policy"], summary[0]["environment"], summary[0]["batch"]) == ("Fixed", "instances", 2)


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
    on_rows, on_labels = (fe.EnsembleSampling(dim, regularization="auto") for dim in (2, 3))
    pairs = [
        (on_rows, fe.LinearBandit(features, [1, -1], noise=0.2)),
        (fe.PerArm(on_labels, 2), fe.DatasetBandit.from_labels(labelled.features, labelled.labels)),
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
        ({"policy": {"kind": "ensemble", "delay": 1}}, "'delay' for ensemble; it belongs above"),
        ({"delay": [0, -1]}, "delay must be at least 0"),
        ({"horizon": 10**12, "trace": True}, "a trace of 6 runs"),
        ({"policy": {"kind": fe.Greedy(3), "epsilon": 0.1}}, "built already, so it takes no epsilon"),
        ({"policy": {"kind": lambda rng: None, "size": 1}}, "must take rng.*size"),
        ({"environment": lambda rng: None}, "environment 1: .*not NoneType"),
        (
            {"policy": {"kind": "ensemble"} | dict.fromkeys(("scale", "regularization", "ensemble_size"), range(1000))},
            "2,000,000,000 cells, but the limit is 100,000",
        ),
        ({"environment": {"kind": "random", "dim": range(10**30)}}, "the limit is 100,000"),
        ({"metrics": ["regrets"]}, "metrics must be one of .* not 'regrets'"),
        ({"until": "absent"}, "until must be a function, or the name of one"),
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


@pytest.mark.slow
def test_memory_does_not_grow_with_finished_pieces(whole, tmp_path, small_tasks):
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
