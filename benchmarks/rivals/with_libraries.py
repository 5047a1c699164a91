"""Rivals from other libraries, each imported only when it is used. The bandits run their own algorithms."""

import numpy as np

from benchmarks.suite.common import NOISE


def faiss_flat(features, k=None):
    """The best row for each query, or the best k."""
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatIP(features.shape[1])
    index.add(features)

    def answer(queries):
        found = index.search(np.atleast_2d(queries), k or 1)[1]
        return found[0 if queries.ndim == 1 else slice(None), slice(None) if k else 0]

    return answer


def _vw_line(vector):
    """Features need names: with bare numbers as their indices, the arms did not learn."""
    return "| " + " ".join(f"x{column}:{value:.6g}" for column, value in enumerate(vector))


def _draw(chances, level):
    for index, chance in enumerate(chances):
        level -= chance
        if level < 0:
            return index
    return chances.index(max(chances))


def vw_shared(problem):
    """SquareCB on action features, which are parsed once and reused in every round."""
    from vowpalwabbit import Workspace

    lines, means = [_vw_line(x) for x in problem.features], problem.means

    def play(horizon):
        rng, chosen = np.random.default_rng(0), []
        model = Workspace("--cb_explore_adf --squarecb --quiet -b 16")
        examples = model.parse(lines)
        for level, noise in zip(rng.random(horizon).tolist(), rng.normal(0, NOISE, horizon), strict=True):
            chances = model.predict(examples)
            chosen.append(index := _draw(chances, level))
            labelled = model.parse(f"0:{-means[index] - noise}:{chances[index]} {lines[index]}")
            model.learn(examples[:index] + labelled + examples[index + 1 :])
        model.finish()
        return (means.max() - means[chosen]).sum()

    return play


def vw_per_arm(contexts, labels, arms):
    """ε-greedy. Contexts are turned into text in advance."""
    from vowpalwabbit import Workspace

    lines = [_vw_line(x) for x in contexts]

    def play(horizon):
        model, mistakes = Workspace(f"--cb_explore {arms} --epsilon 0.1 --quiet -b 16"), 0
        for line, label, level in zip(lines, labels, np.random.default_rng(0).random(horizon).tolist(), strict=False):
            chances = model.predict(line)
            arm = _draw(chances, level)
            model.learn(f"{arm + 1}:{-(arm == label)}:{chances[arm]} {line}")
            mistakes += arm != label
        model.finish()
        return mistakes

    return play


def bayesian_shared(problem):
    """Thompson sampling straight on the regressor, without the cost of an agent and its arms."""
    from bayesianbandits import NormalRegressor

    features, means = problem.features, problem.means

    def play(horizon):
        model, chosen = NormalRegressor(alpha=1.0, beta=NOISE**-2, random_state=0), []
        for noise in np.random.default_rng(0).normal(0, NOISE, horizon):
            chosen.append(index := model.sample(features).argmax())
            model.partial_fit(features[index : index + 1], means[index : index + 1] + noise)
        return (means.max() - means[chosen]).sum()

    return play


def bayesian_per_arm(contexts, labels, arms):
    """Thompson sampling with a regressor for each arm."""
    from bayesianbandits import Arm, ContextualAgent, NormalRegressor, ThompsonSampling

    def play(horizon):
        models = [Arm(arm, learner=NormalRegressor(alpha=16.0, beta=16.0)) for arm in range(arms)]
        agent, mistakes = ContextualAgent(models, ThompsonSampling(), random_seed=0), 0
        for context, label in zip(contexts[:horizon, None], labels, strict=False):
            (arm,) = agent.pull(context)
            agent.update(context, np.array([float(arm == label)]))
            mistakes += arm != label
        return mistakes

    return play
