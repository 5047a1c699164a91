import copy
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import fastens as fe

MEANS = np.array([[0.9, 0.4, 0.1], [0.2, 0.3, 0.7]])  # by kind of context and arm
LOGGER = np.array([[0.2, 0.2, 0.6], [0.6, 0.25, 0.15]])
TARGET = np.array([[0.8, 0.2, 0.0], [0.1, 0.2, 0.7]])


def make_log(rng, count):
    kinds = rng.integers(2, size=count)
    actions = (rng.random((count, 1)) > LOGGER[kinds].cumsum(axis=1)[:, :-1]).sum(axis=1)
    return np.eye(2)[kinds], actions, 1.0 * (rng.random(count) < MEANS[kinds, actions]), LOGGER[kinds, actions]


@pytest.mark.slow
def test_estimates_centre_on_the_truth_and_intervals_cover_it():
    rng, truth = np.random.default_rng(0), (TARGET * MEANS).sum() / 2
    logs = [make_log(rng, 600) for _ in range(400)]
    results = [fe.estimate_value(log[0] @ TARGET, log, confidence=0.9) for log in logs]
    spreads = {}
    for name in ("ips", "snips", "dr"):
        table = pd.DataFrame([result[name] for result in results])
        spreads[name] = table.value.std()
        assert abs(table.value.mean() - truth) < 3 * table.value.sem()
        assert table.se.mean() == pytest.approx(spreads[name], rel=0.1)
        assert 0.86 < ((table.low < truth) & (truth < table.high)).mean() < 0.94
    assert spreads["dr"] < 0.7 * spreads["ips"]


def test_worked_example():
    log = (np.ones((4, 1)), ["a", "b", "a", "b"], [1, 2, 3, 0], [0.25, 0.5, 0.75, 0.25])  # weights 3, ½, 1, 1
    predictions = pd.DataFrame({"a": [2.0] * 4, "b": [1.0] * 4})
    for target, table in ([0.75, 0.25], predictions.to_numpy()), (pd.Series({"b": 0.25, "a": 0.75}), predictions):
        result = fe.estimate_value(target, log, predictions=table)
        assert [row["value"] for row in result.values()] == pytest.approx([7 / 4, 7 / 5.5, 1.75 - 2.5 / 4])
        assert result["ips"]["ess"] == pytest.approx(5.5**2 / 11.25)


@pytest.mark.parametrize("kind", [fe.EnsembleSampling, fe.ThompsonSampling])
def test_a_trained_policy_is_its_table_and_is_not_changed(kind):
    rng, policy = np.random.default_rng(1), fe.PerArm(kind(2, seed=0), 3)
    policy.update(*make_log(rng, 15)[:3])
    log, twin = make_log(rng, 3000), copy.deepcopy(policy)
    table = log[0] @ policy.probabilities(np.eye(2))
    tolerance = 1e-12 if kind is fe.EnsembleSampling else 0.02
    for name, row in fe.estimate_value(policy, log).items():
        assert row["value"] == pytest.approx(fe.estimate_value(table, log)[name]["value"], abs=tolerance)
    assert np.array_equal(policy.select(log[0]), twin.select(log[0]))


@pytest.mark.filterwarnings("ignore:a few weights")
def test_no_evidence_gives_no_interval():
    contexts, actions, rewards, chances = make_log(np.random.default_rng(2), 50)
    assert np.isnan(fe.estimate_value([0.5, 0.5, 0], (contexts, actions, 0 * rewards, chances))["ips"]["high"])
    result = fe.estimate_value([0, 0, 0, 1], (contexts[:9], actions[:9], rewards[:9], chances[:9]))
    assert result["ips"]["ess"] == 0
    assert all(np.isnan(row["low"]) for row in result.values())


def test_a_log_whose_epsilon_was_too_small_is_told_so():
    agrees = np.arange(2000) % 5 > 0  # the logger's rare other choices never happened to be the target's
    with pytest.raises(ValueError, match="raise it or log more rows"):
        fe.estimate_value(agrees, (np.arange(2000) % 2, np.where(agrees, 0.99, 1e-4)))


@pytest.mark.parametrize(("target", "factor"), [([0.3, 0.3, 0.4], 0.5), ([0.3, 0.3, 0.4], 1.5), ([0.2] * 5, 1)])
def test_weights_that_show_a_bias_are_refused(target, factor):
    contexts, actions, rewards, chances = make_log(np.random.default_rng(4), 2000)
    with pytest.raises(ValueError, match="weights average"):
        fe.estimate_value(target, (contexts, actions, rewards, chances * factor))


@pytest.mark.parametrize("count", [8, 2000])
def test_the_log_of_a_rule_evaluates_only_that_rule(count):
    contexts = np.random.default_rng(0).normal(size=(count, 1))
    actions, rewards, certain = 1 * (contexts[:, 0] > 0), contexts[:, 0] ** 2, np.ones(count)
    for target, log in ([0.5, 0.5], (contexts, actions, rewards, certain)), (certain / 2, (rewards, certain)):
        with pytest.raises(ValueError, match="probability 1, so it says nothing of 50%"):
            fe.estimate_value(target, log)
    own = fe.estimate_value(np.eye(2)[actions], (contexts, actions, rewards, certain))
    assert own["ips"]["value"] == pytest.approx(rewards.mean())


@pytest.mark.parametrize("epsilon", [0.0, 0.2])
def test_a_policy_s_own_log_needs_an_epsilon(epsilon):
    rng, logger = np.random.default_rng(1), fe.PerArm(fe.EnsembleSampling(2, epsilon=epsilon, seed=0), 3)
    batches = []
    for kinds in rng.integers(2, size=(80, 50)):
        actions, chances = logger.select(np.eye(2)[kinds], return_probabilities=True)
        batches.append((np.eye(2)[kinds], actions, rng.random(50) < MEANS[kinds, actions], chances))
        logger.update(*batches[-1][:3])
    log = tuple(map(np.concatenate, zip(*batches, strict=True)))
    if epsilon:
        assert fe.estimate_value([1 / 3] * 3, log)["snips"]["value"] == pytest.approx(MEANS.mean(), abs=0.04)
    else:
        with pytest.raises(ValueError, match=r"cannot evaluate.*epsilon"):
            fe.estimate_value([1 / 3] * 3, log)


@pytest.mark.filterwarnings("ignore:a few weights")
def test_rare_weights_are_not_taken_for_a_bias():
    rng, halves = np.random.default_rng(2), np.full(1000, 0.5)
    logs = [(rng.random(1000), np.where(rng.random(1000) < 0.03, 0.03, 0.97)) for _ in range(1000)]
    assert np.mean([fe.estimate_value(halves, log)["ips"]["value"] for log in logs]) == pytest.approx(0.5, abs=0.006)


def test_intervals_cover_the_rate_of_rare_clicks():
    rng, halves = np.random.default_rng(2), np.full(1000, 0.5)
    rows = [fe.estimate_value(halves, (rng.random(1000) < 0.005, halves))["ips"] for _ in range(600)]
    assert np.mean([row["low"] < 0.005 < row["high"] for row in rows]) > 0.94  # 0.87 on 999 degrees of freedom


@pytest.mark.parametrize("arms", [["101", "102"], [10, "none"], ["007", "08"], ["1.1", "1.10"], [2**64, 2**64 + 1]])
def test_a_policy_s_own_log_is_matched_after_a_trip_through_csv(tmp_path, arms):
    policy = fe.PerArm(fe.Greedy(1), arms)
    policy.update(np.ones((20, 1)), arms * 10, [0, 1] * 10)
    (tmp_path / "log.csv").write_text("arm,won\n" + f"{arms[0]},0\n{arms[1]},1\n" * 20)
    log = fe.data.read_log(tmp_path / "log.csv", action="arm", reward="won")
    assert fe.estimate_value(policy, log)["ips"]["value"] == 1
    assert fe.estimate_value(pd.Series([0.75, 0.25], arms[::-1]), log)["ips"]["value"] == 0.75
    assert fe.replay(policy, log, warm_start=True, seed=0).summary()["value"] == 1


def test_a_number_that_two_arms_could_be_is_refused():
    with pytest.raises(ValueError, match="7 in row 0 could be several arms"):
        fe.estimate_value(pd.Series({"007": 0.5, "7": 0.5}), (None, [7, 7], [0, 1], [0.5, 0.5]))


def test_a_log_needs_no_contexts():
    _, *rest = make_log(np.random.default_rng(3), 300)
    assert fe.estimate_value([0.2, 0.3, 0.5], (None, *rest)) == fe.estimate_value(
        [0.2, 0.3, 0.5], (np.ones((300, 1)), *rest)
    )


@pytest.mark.parametrize("row", [[0.5, 0.2, 0.2], [1.2, -0.2, 0], [np.nan, 0.5, 0.5]])
def test_a_bad_target_is_refused_by_row(row):
    log = make_log(np.random.default_rng(3), 20)
    table = log[0] @ TARGET
    table[11] = row
    with pytest.raises(ValueError, match="row 11"):
        fe.estimate_value(table, log)
    with pytest.raises(ValueError, match="2 columns for 3"):
        fe.estimate_value([0.5, 0.5], log)


def test_a_few_weights_that_carry_the_estimate_give_a_warning():
    rng = np.random.default_rng(5)
    log = (np.ones((10_000, 1)), rng.integers(2, size=10_000), rng.random(10_000), np.full(10_000, 0.5))
    with warnings.catch_warnings(action="error"):
        fe.estimate_value([0.3, 0.7], log)
    log[3][17] = 1e-4
    with pytest.warns(RuntimeWarning, match=r"a few weights.*10,000 rows count as.*row 17") as caught:
        fe.estimate_value([0.3, 0.7], log)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def test_frames_of_any_library_are_matched_by_name(frame):
    contexts, actions, rewards, chances = log = make_log(np.random.default_rng(6), 300)
    target, predictions = contexts @ TARGET, contexts @ MEANS

    def named(table):
        return frame({str(arm): table[:, arm] for arm in (2, 0, 1)})

    columns = frame({"action": actions, "reward": rewards, "chance": chances})
    framed = (
        frame({"b": contexts[:, 1], "a": contexts[:, 0]}),
        *(columns[name] for name in ("action", "reward", "chance")),
    )
    expected = fe.estimate_value(target, log, predictions=predictions)
    for name, row in fe.estimate_value(named(target), framed, predictions=named(predictions)).items():
        assert row == pytest.approx(expected[name])
    policy = fe.PerArm(fe.EnsembleSampling(2, seed=0), 3)
    policy.update(frame({"a": contexts[:, 0], "b": contexts[:, 1]}), actions, rewards)
    assert fe.estimate_value(policy, framed) == fe.estimate_value(policy, log)
    np.testing.assert_array_equal(fe.replay(policy, framed, seed=0).reward, fe.replay(policy, log, seed=0).reward)


def test_slots_are_weighted_apart_and_added():
    clicks, logged = [[1, 0], [0, 1], [1, 1]], [[0.5, 0.25], [0.5, 0.5], [0.25, 0.5]]
    result = fe.estimate_value([[0.25, 0.5], [0.5, 0.25], [0.5, 0.5]], (clicks, logged))  # weights ½, 2; 1, ½; 2, 1
    assert {name: row["value"] for name, row in result.items()} == pytest.approx({"ips": 4 / 3, "snips": 4 / 3.5})
    assert result["ips"]["se"] == pytest.approx(stats.sem([0.5, 0.5, 3]))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
@pytest.mark.parametrize("forms", [["{}"] * 4, ["click_{}", "{}_p", "q_{}", "{}"]])
def test_slots_are_matched_by_name(frame, forms):
    tables = [[1, 0], [0.5, 0.25], [0.9, 0.1], [0.5, 0.0]]
    clicks, logged, target, predicted = (
        frame({form.format(slot): [cell] * 2 for slot, cell in list(zip(["top", "side"], row, strict=True))[::step]})
        for form, row, step in zip(forms, tables, [1, -1, -1, -1], strict=True)
    )
    result = fe.estimate_value(target, (clicks, logged), predictions=(predicted, [0.3, 0.3]))
    assert (result["ips"]["value"], result["dr"]["value"]) == pytest.approx((1.8, 0.3 + 1.8 * 0.5))
    with pytest.raises(ValueError, match="same slots"):
        fe.estimate_value(frame({forms[0].format("top"): [0.5] * 2, "x": [0.5] * 2}), (clicks, logged))


@pytest.mark.parametrize("slots", [1, 3])
def test_a_recommender_s_doubly_robust_estimate_is_unbiased_whatever_the_predictions(slots):
    rng, count = np.random.default_rng(9), 400
    logger, target = np.array([0.5, 0.3, 0.1, 0.1]), np.array([0.1, 0.1, 0.2, 0.6])
    means = np.outer(0.6 ** np.arange(slots), [0.1, 0.3, 0.6, 0.9])  # by slot and item
    truth, rows = (means @ target).sum(), []
    for _ in range(800):
        items = rng.choice(4, size=(count, slots), p=logger)
        clicks = rng.random(items.shape) < means[range(slots), items]
        for name, model in ("right", means), ("wrong", 1 - means):
            values = np.tile(model @ target, (count, 1))
            parts = [part.squeeze() for part in (target[items], clicks, logger[items], model[range(slots), items])]
            pair = parts[3], values.sum(axis=1) if name == "right" else values.squeeze()
            result = fe.estimate_value(parts[0], (parts[1], parts[2]), predictions=pair)
            rows.append(result["dr"] | {"estimator": name})
        rows.append(result["ips"])
    tables = dict(list(pd.DataFrame(rows).groupby("estimator")))
    for table in tables.values():
        assert abs(table.value.mean() - truth) < 3 * table.value.sem()
        assert 0.92 < ((table.low < truth) & (truth < table.high)).mean() < 0.985
    assert tables["right"].value.std() < 0.7 * tables["ips"].value.std()


@pytest.mark.parametrize(
    ("predictions", "error", "message"),
    [
        (np.zeros((2, 2)), TypeError, "must be a pair"),
        (([0, 0, 0], [0, 0]), ValueError, r"predictions\[0\] must have shape \(2,\)"),
        (([0, 0], [0, np.nan]), ValueError, r"predictions\[1\].*row 1"),
    ],
)
def test_bad_predictions_for_a_recommender_are_refused(predictions, error, message):
    with pytest.raises(error, match=message):
        fe.estimate_value([0.5, 0.5], ([1, 0], [0.5, 0.5]), predictions=predictions)


@pytest.mark.parametrize(
    ("target", "logged", "message"),
    [
        ([0.5, 1.5], [0.5, 0.5], "target must hold probabilities.*row 1"),
        ([0.5, 0.5], [0.5, 0.0], "row 1 has 0"),
        ([[0.5], [0.5]], [0.5, 0.5], r"target must have shape \(2,\)"),
    ],
)
def test_a_bad_recommender_log_is_refused(target, logged, message):
    with pytest.raises(ValueError, match=message):
        fe.estimate_value(target, ([1, 0], logged))


@pytest.mark.parametrize(
    ("kind", "epsilon", "slots"),
    [(fe.EnsembleSampling, 0.3, 1), (fe.EnsembleSampling, 0.3, 3), (fe.ThompsonSampling, 0.0, 2), (fe.Greedy, 0.6, 2)],
)
def test_logged_propensities_give_unbiased_estimates(kind, epsilon, slots):
    """The truth is what the target earns in play, and the logger has learnt the opposite."""
    rng, count = np.random.default_rng(8), 6000
    items, theta, users = rng.normal(size=(7, 4)), np.array([1.0, -1, 0.5, 0.2]), rng.normal(1, 0.5, size=(count, 4))
    logger = kind(4, epsilon=epsilon, regularization=0.2, seed=1)
    target = fe.EnsembleSampling(4, epsilon=0.1, regularization=0.2, seed=2)
    logger.update(0.2 * np.eye(4), -0.2 * theta)
    target.update(3 * np.eye(4), 3 * theta)
    attention = 0.6 ** np.arange(slots)

    def means(slates):
        return attention / (1 + np.exp(-np.einsum("ni,nki->nk", users * theta, items[slates])))

    if slots == 1:
        slates, chances = (part[:, None] for part in logger.select(items, context=users, return_probabilities=True))
        wanted = np.take_along_axis(target.probabilities(items, context=users), slates, axis=1)
    else:
        slates, chances = logger.rank(items, slots, context=users, return_probabilities=True)
        wanted = np.mean([target.rank(items, slots, context=users) == slates for _ in range(3)], axis=0)
    clicks, truth = (
        rng.random(slates.shape) < means(slates),
        means(target.rank(items, slots, context=users)).sum(1).mean(),
    )
    for estimate in fe.estimate_value(wanted, (clicks, chances), confidence=0.999).values():
        assert estimate["low"] < truth < estimate["high"]
        assert clicks.sum(axis=1).mean() < estimate["low"]
