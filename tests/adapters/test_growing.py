import importlib
import sys

import numpy as np
import pytest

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
    rows = np.array([np.kron(*pair) for pair in zip(a, x, strict=True)])
    assert model.policy.theta == pytest.approx(ridge(rows, rewards))
    variances = np.diag(np.linalg.inv(rows.T @ rows + 2.5 * np.eye(32)))
    assert model.policy.members().var(axis=0) == pytest.approx(variances, rel=0.12)
    votes = np.array(model.votes(contexts[-1], actions[-5:]))
    assert votes == pytest.approx(model.policy.probabilities(np.kron(a[-5:], x[-1])))


def test_a_model_that_grows_wide_keeps_its_pending_rows():
    rng, model = np.random.default_rng(2), FeaturedActions({"regularization": 2.5, "scale": 1.0}, 0)
    (x, contexts), (a, actions), rewards = late_features(rng, 150, 23), late_features(rng, 150, 4), rng.normal(size=150)
    for context, action, reward in zip(contexts, actions, rewards, strict=True):
        model.update(context, action, reward)
    rows = np.array([np.kron([1, *action], [1, *context]) for action, context in zip(a, x, strict=True)])
    assert model.policy.state.player.learner.fit.solver.pending.count > 0
    assert model.policy.theta == pytest.approx(ridge(rows, rewards))


@pytest.mark.parametrize("host", ["sklearn", "river", "coba"])
def test_a_missing_host_names_its_extra(host, monkeypatch):
    monkeypatch.setitem(sys.modules, host, None)
    monkeypatch.delitem(sys.modules, f"fastens.adapters.{host}", raising=False)
    with pytest.raises(ImportError, match=rf"fastens\[{host}\]"):
        importlib.import_module(f"fastens.adapters.{host}")
