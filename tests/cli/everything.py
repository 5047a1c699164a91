"""Every built-in use of a policy that `make(dim, **options)` gives, at other sizes than `fastens warmup` has."""

import contextlib
import copy
import io
import pickle

import numpy as np
import scipy.sparse

import fastens as fe
from fastens.adapters._growing import LabelledArms

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((40, 6)), RNG.random(40)
OPTIONS = [
    {},
    {"forgetting": 0.9, "epsilon": 0.1},
    {"regularization": np.eye(6) + 1, "prior_mean": X[0], "solver": "cholesky"},
    {"link": "logistic", "solver": "sherman-morrison"},
    {"link": "log", "regularization": 2.0},
]


class Plain:
    def __init__(self, rng):
        pass

    def select(self, actions):
        return 0 if isinstance(actions, np.ndarray) else actions.argmax(X[0])

    def update(self, *outcome):
        pass


def catalogues():
    for count, dtype in (40, "f8"), (900, "f4"), (30_000, "f8"):
        catalogue = fe.FiniteActions(RNG.standard_normal((count, 6)).astype(dtype))
        yield catalogue
        catalogue.replace(catalogue.append(1e3 * X), X)
        catalogue.discard([3, 4])
        yield pickle.loads(pickle.dumps(catalogue))
        catalogue.compact()


def infinite_sets():
    box, polytope = fe.Box(-1, np.ones(6)), fe.Polytope(np.vstack([np.eye(6), -np.eye(6)]), np.ones(12))
    return fe.Ball(6), fe.Ellipsoid(np.arange(1, 7)), fe.Simplex(6), box, polytope, fe.OracleActions(box.argmax, 6)


def environments():
    changing = fe.ChangingActions
    sets = changing(X.reshape(4, 10, 6)), changing.sphere(6, 5), changing.subsets(X, 5)
    for actions in X, X.astype("f4"), *catalogues(), *sets, *infinite_sets():
        yield fe.LinearBandit(actions, X[0])
    yield fe.LinearBandit(X, X[:2], changes=[3], link="logistic")
    yield fe.LinearBandit.stack(X.reshape(2, 20, 6), X[:2])
    yield fe.LinearBandit.stack(X, X[:2])
    yield lambda rng: fe.LinearBandit(rng.standard_normal((9, 6)), X[0])


def keep(policy, *arm):
    policy.update(X[0], *arm, 1, weight=2)
    policy.update(X.astype("f4"), *arm, Y, weight=Y)
    policy.predict(X), policy.width(X[0]), policy.select(X), copy.copy(policy), fe.diagnostics.snapshot(policy)
    policy.save(file := io.BytesIO())
    fe.load(file)
    policy.merge(policy.statistics() + policy.statistics())
    with contextlib.suppress(ValueError):  # under a link
        policy.merge(policy.statistics() - policy.statistics())
    with contextlib.suppress(ValueError):  # under forgetting
        policy.correct(X[0], *arm, 1, 0, weight=2)
    policy.reseed()


def ask(policy, actions, **options):
    for extra in {}, {"candidates": [5, 1, 2]}, {"exclude": [[1], [0, 2]]}:
        for chances in False, True:
            policy.select(actions, return_probabilities=chances, **extra, **options)
            policy.rank(actions, 2, return_probabilities=chances, return_scores=chances, pad=-1, **extra, **options)
    policy.probabilities(actions, candidates=[5, 1, 2], **options)


def use_other_fits(make):
    users, sparse = fe.PerUser(make(6)), scipy.sparse.csr_array(X * (X > 0))
    users.update(X[0], 1, user="a"), users.update(X, Y, user=np.arange(40) % 9), users.remove_user(3)
    ask(users, X, user="a"), users.width(X, user=4)
    policy, arms = make(6, solver="diagonal"), fe.PerArm(make(6, solver="diagonal"), 7)
    policy.update(sparse[[0]], 1), policy.update(sparse, Y, weight=Y), ask(policy, sparse), policy.width(sparse)
    arms.update(X[0], 2, 1), arms.update(sparse, np.arange(40) % 7, Y), ask(arms, X[0]), arms.width(sparse)
    arms.add_arm("late"), arms.remove_arm("late")
    fe.simulate(arms, fe.DatasetBandit(sparse, np.tile(Y, (7, 1)).T), horizon=5)
    fe.simulate(policy, fe.LinearBandit(X, X[0]), horizon=5)
    for model in users, policy, arms:
        model.save(file := io.BytesIO())
        fe.load(file), copy.copy(model), model.reseed()


def use(make):
    use_other_fits(make)
    for options in OPTIONS:
        keep(policy := make(6, **options))
        keep(arms := fe.PerArm(make(6, **options), 7), 1)
        arms.add_arm("late"), arms.remove_arm(6), ask(arms, X[0]), arms.probabilities(X[:2])
        policy.sample(3), policy.covariance, policy.update(X[:, :2], Y, context=X[:, :3])
    for actions in X, X.astype("f4"), np.stack([X, X]), *catalogues():
        ask(policy, actions)
        if isinstance(actions, fe.FiniteActions):
            actions.argmax(X[0]), actions.argmax(X), actions.rank(X[0], 3, mask=actions.active, n_jobs=2)
    ask(policy, fe.FiniteActions(X[:, :2]), context=X[:2, :3])
    for actions in infinite_sets():
        actions.argmax(X[0]), actions.argmax(X[:2])
        with contextlib.suppress(TypeError):
            policy.select(actions, size=2)
    small, rows = fe.FiniteActions(X), RNG.standard_normal((3000, 130))
    for _ in range(2000):
        policy.select(small), arms.select(X[0])
    wide, many = make(130), fe.PerArm(make(130), 70)
    wide.update(rows[:40], Y), wide.update(rows[wide.select(fe.FiniteActions(rows))], 1.0)
    many.update(rows[0], many.select(rows[0]), 1.0)
    if hasattr(policy, "members"):
        policy.members()
    if policy.options.get("perturbation") == "gaussian" and hasattr(policy, "grow"):
        policy.grow(500)
    keep(policy := make(6))
    keep(arms := fe.PerArm(make(6), 3), 1)
    late = {"horizon": 5, "runs": 2, "trace": True, "delay": 1, "batch": 2}
    log = X, np.arange(40) % 3, Y, np.full(40, 1 / 3)
    for environment in environments():
        fe.simulate(Plain, environment, **late)
        with contextlib.suppress(TypeError):
            fe.simulate(policy, environment, **late, warm_start=True)
            fe.simulate(policy, environment, horizon=2, observe=fe.diagnostics.snapshot, until=lambda policy: True)
            fe.simulate(policy, environment, horizon=2, metrics=["simple_regret", "estimation_error"])
    for player in arms, Plain:
        fe.compare({"one": player}, fe.DatasetBandit.from_labels(X, log[1]), **late)
        fe.replay(player, log, shuffle=True)
    fe.simulate(arms, fe.DatasetBandit(X, X[:, :3]), horizon=2, warm_start=True, observe=fe.diagnostics.snapshot)
    fe.estimate_value(arms, log)
    fe.KernelFeatures(X, size=8)(X)
    for options in {}, {"link": "log", "forgetting": 0.9}:  # as in river's adapter
        model = LabelledArms(options, None)
        for length in range(30):
            model.update(X.ravel()[:length].tolist(), model.select(None, ["a", "b"]), length % 2)
