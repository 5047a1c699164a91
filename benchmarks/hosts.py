"""Each adapter beside its host's own linear model, on the same data: python -m benchmarks.hosts

Times are CPU µs for a row, on one thread, after a warm-up. "host only" is the same loop around a policy that
does nothing, and "own work" is the ratio with that time taken off both sides. All models have their defaults.
"""

import argparse
import time

import coba as cb
import numpy as np
from river import bandit, stats
from sklearn.datasets import load_digits, make_regression
from sklearn.linear_model import BayesianRidge, SGDRegressor
from threadpoolctl import threadpool_limits

from fastens.adapters.coba import EnsembleLearner
from fastens.adapters.river import EnsemblePolicy
from fastens.adapters.sklearn import EnsembleRegressor


class IdlePolicy(bandit.base.ContextualPolicy):
    def pull(self, arm_ids, context=None):
        return arm_ids[0]

    _pull = pull


class IdleLearner:
    def predict(self, context, actions):
        return actions[0], 1.0

    def learn(self, context, action, reward, probability):
        pass


def digits(rng, passes):
    """Contexts, and a reward for each context and arm."""
    X, y = load_digits(return_X_y=True)
    order = np.concatenate([rng.permutation(len(y)) for _ in range(passes)])
    return X[order] / 16, np.eye(10)[y[order]]


def linear_arms(rng, count, dim=10, arms=10):
    contexts = rng.normal(size=(count, dim)) / np.sqrt(dim)
    return contexts, contexts @ rng.normal(size=(dim, arms)) + 0.5 * rng.normal(size=(count, arms))


def river_case(table, rng):
    arms, logged = list(range(10)), rng.integers(10, size=len(table[0])).tolist()
    rows = zip(table[0].tolist(), logged, table[1].tolist(), strict=True)
    history = [(arms, dict(enumerate(context)), arm, rewards[arm]) for context, arm, rewards in rows]
    return len(history), lambda policy: bandit.evaluate_offline(policy, history, stats.Mean())[0].get()


def coba_case(environments):
    environments = environments.materialize()

    def play(learner):
        return np.mean(cb.Experiment(environments, learner).run(quiet=True).interactions["reward"])

    return sum(1 for _ in environments[0].read()), play


def coba_digits(rng):
    contexts, rewards = digits(rng, 1)
    labels = rewards.argmax(axis=1).astype(str).tolist()
    levels = sorted(set(labels))
    labels = [cb.Categorical(label, levels) for label in labels]
    return coba_case(cb.Environments.from_supervised(contexts.tolist(), labels, label_type="c"))


def coba_linear(rng, arms, context, action):
    sizes = {"n_actions": arms, "n_context_features": context, "n_action_features": action}
    seed = int(rng.integers(1, 10**6))
    return coba_case(cb.Environments.from_linear_synthetic(3000, **sizes, seed=seed).noise(reward=(0, 0.1), seed=seed))


def sklearn_case(rng, count, online):
    X, y = make_regression(count + 1000, 20, noise=50.0, random_state=int(rng.integers(10**6)))

    def play(model):
        for part in np.split(np.arange(count), count if online else 1):
            (model.partial_fit if online else model.fit)(X[part], y[part])
        return model.score(X[count:], y[count:])

    return count, play


RIVER = (lambda seed: EnsemblePolicy(seed=seed), lambda seed: bandit.LinUCBDisjoint(seed=seed), lambda _: IdlePolicy())
COBA = (lambda seed: EnsembleLearner(seed=seed), lambda seed: cb.LinUCBLearner(seed=seed), lambda _: IdleLearner())
ONLINE = (lambda seed: EnsembleRegressor(random_state=seed), lambda seed: SGDRegressor(random_state=seed))
BATCH = (ONLINE[0], lambda _: BayesianRidge())
CASES = {
    "river, digits": (lambda rng: river_case(digits(rng, 10), rng), RIVER),
    "river, 10 arms, 10 features": (lambda rng: river_case(linear_arms(rng, 10_000), rng), RIVER),
    "coba, digits": (coba_digits, COBA),
    "coba, 10 arms, 10 features": (lambda rng: coba_linear(rng, 10, 10, 0), COBA),
    "coba, 10 actions, 5 x 5 features": (lambda rng: coba_linear(rng, 10, 5, 5), COBA),
    "coba, 50 actions, 10 x 10 features": (lambda rng: coba_linear(rng, 50, 10, 10), COBA),
    "sklearn, partial_fit / SGDRegressor": (lambda rng: sklearn_case(rng, 500, True), ONLINE),
    "sklearn, fit / BayesianRidge": (lambda rng: sklearn_case(rng, 100_000, False), BATCH),
}


def measure(build, makers, seeds):
    """The median µs for a row and the mean reward (R² for scikit-learn) of each model."""
    figures = np.zeros((seeds, len(makers), 2))
    for seed in range(seeds):
        count, play = build(np.random.default_rng(seed))
        if seed == 0:
            play(makers[0](seed))
        for column, make in enumerate(makers):
            started = time.process_time()
            reward = play(make(seed))
            figures[seed, column] = 1e6 * (time.process_time() - started) / count, reward
    return np.median(figures[..., 0], axis=0), figures[..., 1].mean(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    args = parser.parse_args()
    print("| Case | fastens µs | Host's µs | Ratio | Host only µs | Own work | fastens reward | Host's reward |")
    print("|---" * 8 + "|")
    for name, (build, makers) in CASES.items():
        if args.only in name:
            with threadpool_limits(1):
                (ours, theirs, *idle), rewards = measure(build, makers, args.seeds)
            net = f"{idle[0]:.1f} | {(theirs - idle[0]) / (ours - idle[0]):.1f}×" if idle else "- | -"
            times = f"{ours:.1f} | {theirs:.1f} | {theirs / ours:.1f}×"
            print(f"| {name} | {times} | {net} | {rewards[0]:.3f} | {rewards[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
