"""The jobs of a recommender's back end. `rivals/serving.py` has each again in NumPy, with the same kind of result."""

import itertools
import pickle
from functools import cached_property, partial

import numpy as np

import fastens as fe

from .common import FIXED, NOISE, Job, Problem, one_by_one, unit_rows

SLATE, CANDIDATES, SEEN, USERS = 10, 200, 50, 256
TURNOVER, CHANGES = 10, 50  # items that come and go in a change, and changes in a job
WEIGHT, ROWS_FOR_AN_ARM = 2.0, 8


class Shop:
    """A catalogue, a policy that has learnt from it, and users."""

    def __init__(self, count, dim, members=128, learnt=2000):
        rng = np.random.default_rng(0)
        self.problem = Problem(unit_rows(count, dim), members)
        self.features, self.contexts = self.problem.features, unit_rows(USERS, dim, seed=3)
        self.lists = [rng.choice(count, CANDIDATES, replace=False) for _ in range(USERS)]
        self.seen = rng.integers(count, size=(USERS, SEEN))
        self.rows = self.features[rng.integers(count, size=learnt)]
        self.rewards = self.rows @ self.problem.theta + rng.normal(0, NOISE, len(self.rows))

    @cached_property
    def catalogue(self):
        return fe.FiniteActions(self.features)

    @cached_property
    def policy(self):
        policy = self.problem.policy()
        policy.update(self.rows, self.rewards)
        return policy


def candidates(shop):
    """A slate from each user's candidates."""
    policy, catalogue = shop.policy, shop.catalogue
    return one_by_one(lambda rows: policy.rank(catalogue, SLATE, candidates=rows), shop.lists)


def chances(shop):
    """The same, with the chance of each action in its slot."""
    policy, catalogue = shop.policy, shop.catalogue
    return one_by_one(
        lambda rows: policy.rank(catalogue, SLATE, candidates=rows, return_probabilities=True), shop.lists
    )


def slates(shop, **request):
    """A slate from the whole catalogue for each of some users, without the items that they have seen."""
    policy, catalogue = shop.policy, shop.catalogue
    return one_by_one(lambda seen: policy.rank(catalogue, SLATE, exclude=seen, **request), shop.seen[:32])


def slate_chances(shop):
    return slates(shop, return_probabilities=True)


def contexts(shop):
    """Slates for all users in one call, by their contexts and without the items that they have seen."""
    return Job(partial(shop.policy.rank, shop.catalogue, SLATE, context=shop.contexts, exclude=shop.seen), USERS)


def predictions(shop):
    """The mean and width of every item."""
    policy, features = shop.policy, shop.features
    return Job(lambda: (policy.predict(features), policy.width(features)), len(features))


def weighted_updates(shop):
    """Rows one at a time, and then θ̂."""

    def work():
        policy = shop.problem.policy()
        for x, reward in zip(shop.rows, shop.rewards, strict=True):
            policy.update(x, reward, weight=WEIGHT)
        return policy.theta

    return Job(work, len(shop.rows))


def stored_policy(shop):
    """One user's visits: unpickle, choose, learn and pickle. It gives the choices."""
    features, means, first = shop.features, shop.problem.means, pickle.dumps(shop.problem.policy())

    def work():
        stored, chosen = first, []
        for _ in range(USERS):
            policy = pickle.loads(stored)
            chosen.append(index := policy.select(features))
            policy.update(features[index], means[index])
            stored = pickle.dumps(policy)
        return chosen

    return Job(work, USERS)


def changes(shop):
    """The oldest items give way to their opposites, and a query follows. It gives the winners' first indices."""
    catalogue, count, starts = fe.FiniteActions(shop.features), len(shop.features), itertools.count(0, TURNOVER)

    def change(query):
        oldest = next(starts) + np.arange(TURNOVER)
        catalogue.append(-shop.features[oldest % count])
        catalogue.discard(oldest)
        return catalogue.argmax(query) % count

    return one_by_one(change, shop.contexts[:CHANGES])


class Arms:
    """A few rows for each of many arms, whose rewards are linear, and contexts to choose for."""

    def __init__(self, count, dim, members=32):
        self.members, self.thetas, self.contexts = members, unit_rows(count, dim), unit_rows(USERS, dim, seed=3)
        self.rows = unit_rows(count * ROWS_FOR_AN_ARM, dim).reshape(count, ROWS_FOR_AN_ARM, dim)
        self.rewards = 4 * np.einsum("ari,ai->ar", self.rows, self.thetas)


def choose_arms(arms):
    count, dim = arms.thetas.shape
    policy = fe.PerArm(fe.EnsembleSampling(dim, ensemble_size=arms.members, seed=0, **FIXED), count)
    policy.update(arms.rows.reshape(-1, dim), np.repeat(np.arange(count), ROWS_FOR_AN_ARM), arms.rewards.ravel())
    return one_by_one(policy.select, arms.contexts)
