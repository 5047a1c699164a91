"""The jobs of `suite/shop.py` in NumPy. It scores in float32, and is given the policy's members ready made."""

import itertools
import pickle

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dger, dsymv, dsyr

from benchmarks.suite.common import Job, one_by_one
from benchmarks.suite.shop import CHANGES, SLATE, TURNOVER, USERS, WEIGHT


def top(scores, k=SLATE):
    """The places of the k largest along the last axis, best first."""
    if scores.ndim == 1:
        best = scores.argpartition(-k)[-k:]
        return best[scores[best].argsort()[::-1]]
    best = scores.argpartition(-k)[:, -k:]
    return np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort()[:, ::-1], 1)


def _prepare(shop):
    """The features, the members, and the member that each user draws."""
    members = shop.policy.members().astype(np.float32)
    return shop.features.astype(np.float32), members, np.random.default_rng(0).integers(len(members), size=USERS)


def candidates(shop):
    features, members, picks = _prepare(shop)

    def serve(request):
        rows, pick = request
        return rows[features.take(rows, axis=0).dot(members[pick]).argsort()[: -SLATE - 1 : -1]]

    return one_by_one(serve, list(zip(shop.lists, picks, strict=True)))


def chances(shop):
    features, members, picks = _prepare(shop)

    def serve(request):
        rows, pick = request
        slates = top(members @ features.take(rows, axis=0).T)
        return rows[slates[pick]], (slates == slates[pick]).mean(axis=0)

    return one_by_one(serve, list(zip(shop.lists, picks, strict=True)))


def contexts(shop):
    features, members, picks = _prepare(shop)

    def work():
        scores = (shop.contexts.astype(np.float32) * members[picks]) @ features.T
        np.put_along_axis(scores, shop.seen, -np.inf, 1)
        return top(scores)

    return Job(work, USERS)


def predictions(shop):
    features, theta, inverse = shop.features, shop.policy.theta, shop.policy.covariance
    return Job(lambda: (features @ theta, np.sqrt(np.einsum("ij,ij->i", features @ inverse, features))), len(features))


def weighted_updates(shop):
    dim, members = shop.problem.dim, shop.problem.members
    targets = np.random.default_rng(0).uniform(-1, 1, (len(shop.rows), members))

    def work():
        inverse, moment, sums = np.eye(dim, order="F"), np.zeros(dim), np.zeros((members, dim), order="F")
        for x, reward, target in zip(shop.rows, shop.rewards, targets, strict=True):
            gain = dsymv(1.0, inverse, x)
            dsyr(-WEIGHT / (1 + WEIGHT * ddot(gain, x)), gain, a=inverse, overwrite_a=True)
            daxpy(x, moment, dim, WEIGHT * reward)
            dger(WEIGHT**0.5, target, x, a=sums, overwrite_a=True)
        return dsymv(1.0, inverse, moment)

    return Job(work, len(shop.rows))


def stored_policy(shop):
    features, means, dim, members = shop.features, shop.problem.means, shop.problem.dim, shop.problem.members
    rng = np.random.default_rng(0)
    first = pickle.dumps((np.eye(dim, order="F"), np.zeros(dim), rng.normal(size=(dim, members)).T))
    draws = rng.integers(members, size=USERS), rng.choice([-1.0, 1.0], USERS), rng.uniform(-1, 1, (USERS, members))

    def work():
        stored, chosen = first, []
        for pick, sign, target in zip(*draws, strict=True):
            inverse, moment, sums = pickle.loads(stored)
            chosen.append(index := features.dot(dsymv(1.0, inverse, moment + sign * sums[pick])).argmax())
            gain = dsymv(1.0, inverse, x := features[index])
            dsyr(-1 / (1 + ddot(gain, x)), gain, a=inverse, overwrite_a=True)
            dger(1.0, target, x, a=sums, overwrite_a=True)
            stored = pickle.dumps((inverse, moment + means[index] * x, sums))
        return chosen

    return Job(work, USERS)


def changes(shop):
    """New items overwrite the oldest, so nothing is copied."""
    features, starts = shop.features.astype(np.float32), itertools.count(0, TURNOVER)

    def change(query):
        oldest = (next(starts) + np.arange(TURNOVER)) % len(features)
        features[oldest] = -shop.features[oldest]
        return features.dot(query).argmax()

    return one_by_one(change, shop.contexts[:CHANGES].astype(np.float32))


def choose_arms(arms):
    """In float64, with each member's vectors for all arms side by side, so that a choice is two products."""
    rng, (count, seen, dim), columns = np.random.default_rng(0), arms.rows.shape, arms.rows.transpose(0, 2, 1)
    inverses = np.linalg.inv(np.eye(dim) + columns @ arms.rows)
    thetas = (inverses @ columns @ arms.rewards[..., None])[..., 0]
    sums = rng.normal(size=(count, dim, arms.members)) + columns @ rng.uniform(-1, 1, (count, seen, arms.members))
    members = (inverses @ sums).transpose(2, 0, 1).copy()

    def choose(request):
        context, pick, combine = request
        return combine(thetas.dot(context), members[pick].dot(context)).argmax()

    picks, signs = rng.integers(arms.members, size=USERS), rng.choice([np.add, np.subtract], USERS)
    return one_by_one(choose, list(zip(arms.contexts, picks, signs, strict=True)))


def nearest(features):
    """The best rows for one query or a batch."""
    return lambda queries: top(features.dot(queries) if queries.ndim == 1 else queries @ features.T)
