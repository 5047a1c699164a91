import importlib
import pickle
import sys

import numpy as np
import pytest

import fastens as fe
from fastens.adapters._growing import FeaturedActions, LabelledArms


def late_features(rng, count, dim):
    """Rows whose later columns are 0 at first, and the same rows as dicts that leave those out."""
    rows = rng.normal(size=(count, dim)) * (np.arange(count)[:, None] >= 6 * np.arange(dim))
    return rows, [{f"f{j}": value for j, value in enumerate(row) if value} for row in rows.tolist()]


def ridge(rows, rewards):
    return np.linalg.solve(rows.T @ rows + 2.5 * np.eye(rows.shape[1]), rows.T @ rewards)


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_late_features_and_arms_lose_nothing(solver):
    rng = np.random.default_rng(0)
    model = LabelledArms({"regularization": 2.5, "scale": 1.0, "solver": solver}, 0)
    (rows, contexts), rewards = late_features(rng, 120, 11), rng.normal(size=120)
    arms = rng.integers(1 + np.arange(120) // 40)
    for context, arm, reward in zip(contexts, arms.tolist(), rewards, strict=True):
        model.update(context, arm, reward)
    rows = np.column_stack([np.ones(120), rows])
    expected = [ridge(rows[arms == arm], rewards[arms == arm]) for arm in model.policy.arms]
    assert model.policy.predict(np.eye(12)) == pytest.approx(np.transpose(expected))


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_late_products_keep_the_fit_the_spread_and_the_votes(solver):
    rng = np.random.default_rng(1)
    options = {"regularization": 2.5, "scale": 1.0, "ensemble_size": 3000, "perturbation": "rademacher"}
    model = FeaturedActions(options | {"solver": solver}, 0)
    (x, contexts), (a, actions), rewards = late_features(rng, 50, 7), late_features(rng, 50, 3), rng.normal(size=50)
    for context, action, reward in zip(contexts, actions, rewards, strict=True):
        model.update(context, action, reward)
    x, a = np.column_stack([np.ones(50), x]), np.column_stack([np.ones(50), a])
    rows = np.array([np.kron(*pair) for pair in zip(x, a, strict=True)])
    assert model.policy.theta == pytest.approx(ridge(rows, rewards))
    variances = np.diag(np.linalg.inv(rows.T @ rows + 2.5 * np.eye(32)))
    assert model.policy.members().var(axis=0) == pytest.approx(variances, rel=0.12)
    chances = model.chances(contexts[-1], actions[-5:])
    assert chances == pytest.approx(model.policy.probabilities(np.kron(x[-1], a[-5:])))


def test_a_model_that_grows_wide_keeps_its_pending_rows():
    rng, model = np.random.default_rng(2), FeaturedActions({"regularization": 2.5, "scale": 1.0}, 0)
    (x, contexts), (a, actions), rewards = late_features(rng, 150, 23), late_features(rng, 150, 4), rng.normal(size=150)
    for context, action, reward in zip(contexts, actions, rewards, strict=True):
        model.update(context, action, reward)
    rows = np.array([np.kron([1, *context], [1, *action]) for context, action in zip(x, a, strict=True)])
    assert model.policy.state.player.learner.fit.solver.pending.count > 0
    assert model.policy.theta == pytest.approx(ridge(rows, rewards))


OPTIONS = [
    {"link": "logistic", "regularization": 0.7},
    {"link": "log", "prior_mean": -0.1, "solver": "cholesky"},
    {"prior_mean": 0.4, "regularization": 3.0, "epsilon": 0.2},
    {"prior_mean": 0.4, "solver": "cholesky"},
    {"regularization": "auto"},
    {"regularization": "auto", "link": "logistic", "prior_mean": 0.1},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_late_features_and_arms_give_the_fit_of_a_policy_that_always_had_them(options, rng):
    (x, contexts), (a, actions) = late_features(rng, 150, 7), late_features(rng, 150, 2)
    rewards, arms = 1.0 * (x[:, 0] + x[:, 5] > rng.normal(size=150)), rng.integers(1 + np.arange(150) // 50).tolist()
    labelled, featured = LabelledArms(options, 0), FeaturedActions(options, 0)
    for context, action, arm, reward in zip(contexts, actions, arms, rewards, strict=True):
        labelled.update(context, arm, reward)
        featured.update(context, action, reward)
    x, a = np.column_stack([np.ones(150), x]), np.column_stack([np.ones(150), a])
    if options.get("regularization") == "auto":  # the moments at which λ is chosen depend on the width
        assert 0.01 < featured.policy.regularization < 100
        assert np.corrcoef(featured.policy.predict(a, context=x), rewards)[0, 1] > 0.6
        assert np.corrcoef(labelled.policy.predict(x)[np.arange(150), arms], rewards)[0, 1] > 0.6
        if "link" not in options:
            whole = fe.EnsembleSampling(24, regularization=featured.policy.regularization)
            whole.update(a, rewards, context=x)
            assert featured.policy.theta == pytest.approx(whole.theta)
        return
    whole, per_arm = fe.EnsembleSampling(24, **options), fe.PerArm(fe.EnsembleSampling(8, **options), 3)
    whole.update(a, rewards, context=x)
    per_arm.update(x, arms, rewards)
    assert featured.policy.theta == pytest.approx(whole.theta)
    assert featured.policy.covariance == pytest.approx(whole.covariance)
    assert labelled.policy.predict(x) == pytest.approx(per_arm.predict(x))


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_products_in_the_order_of_version_1_are_turned(solver, rng):
    options = {"regularization": 2.5, "scale": 1.0, "solver": solver}
    model, x, a, rewards = FeaturedActions(options, 0), *np.split(rng.normal(size=(40, 6)), [3, 5], axis=1)
    model.chances(x[0].tolist(), a.tolist())
    padded = np.column_stack([np.ones(40), x]), np.column_stack([np.ones(40), a])
    model.policy.update(padded[0][:30], rewards[:30, 0], context=padded[1][:30])
    vars(model)["_shape"] = vars(model).pop("_widths")[::-1]
    old, model = model.policy, pickle.loads(pickle.dumps(model))
    for context, action, reward in zip(x[30:].tolist(), a[30:].tolist(), rewards[30:, 0], strict=True):
        model.update(context, action, reward)
    old.update(padded[0][30:], rewards[30:, 0], context=padded[1][30:])
    assert model.policy.members().reshape(-1, 4, 3).swapaxes(1, 2) == pytest.approx(old.members().reshape(-1, 3, 4))


@pytest.mark.parametrize(
    "options", [{"regularization": [1.0]}, {"prior_mean": np.ones(1)}, {"ensemble_size": fe.GrowingSize()}]
)
def test_options_that_need_a_known_width_are_refused_by_name(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        LabelledArms(options, 0)


def test_a_reward_outside_the_link_adds_no_arm_or_feature():
    model = LabelledArms({"link": "logistic"}, 0)
    model.update({"u": 1.0}, "a", 1)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="logistic"):
        model.update({"v": 1.0}, "b", 2)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("host", ["sklearn", "river", "coba"])
def test_a_missing_host_names_its_extra(host, monkeypatch):
    monkeypatch.setitem(sys.modules, host, None)
    monkeypatch.delitem(sys.modules, f"fastens.adapters.{host}", raising=False)
    with pytest.raises(ImportError, match=rf"fastens\[{host}\]"):
        importlib.import_module(f"fastens.adapters.{host}")
