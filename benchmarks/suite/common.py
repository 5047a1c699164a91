"""Problems and timing for the asv suite and the scripts beside it."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numba
import numpy as np

import fastens as fe

NOISE = 0.5
_SPELL_SECONDS, _MOST_REPEATS = 1.5, 2000  # on a shared machine, slow spells of about a second are common
FIXED = {"regularization": 1.0, "scale": 1.0}  # so that tuning a default does not move a timing


def needs(owner, name):
    """Have asv skip a benchmark on a commit where `owner` has no such attribute or argument. Only a `setup` may ask."""
    if not hasattr(owner, name) and not (callable(owner) and name in inspect.signature(owner).parameters):
        raise NotImplementedError(name)


class Job(NamedTuple):
    """Work to time, and how many steps, queries or rows it covers."""

    work: Callable[[], object]
    count: int = 1

    def seconds(self):
        """CPU time for each unit of work. Everything here runs on one thread."""
        started = time.process_time()
        self.work()
        return (time.process_time() - started) / self.count


def best_times(jobs, repeats=3):
    """Each job's best time. They take turns, so that a drift in the machine's speed touches all alike."""
    return np.min([[job.seconds() for job in jobs] for _ in range(repeats)], axis=0)


def best_time(job, repeats=3):
    """The first repeat compiles or loads the code. A short job is repeated until it has outlasted a slow spell."""
    best = best_times([job], repeats)[0]
    more = min(int(_SPELL_SECONDS / max(best * job.count, 1e-4)), _MOST_REPEATS)
    return float(min(best, best_times([job], more)[0]) if more > repeats else best)


def unit_rows(count, dim, seed=0):
    rows = np.random.default_rng([count, dim, seed]).normal(size=(count, dim))
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


@dataclass(frozen=True)
class Problem:
    """Runs of ensemble sampling on one catalogue, with λ = 1 and scale 1."""

    features: np.ndarray
    members: int = 32
    horizon: int = 10_000
    runs: int = 1
    law: str = "uniform"

    @property
    def dim(self):
        return self.features.shape[1]

    @property
    def theta(self):
        return unit_rows(1, self.dim, seed=1)[0]

    @property
    def means(self):
        return self.features @ self.theta

    def policy(self, **options):
        options = FIXED | options
        return fe.EnsembleSampling(self.dim, ensemble_size=self.members, perturbation=self.law, seed=0, **options)

    def simulation(self, policy=None, bandit=None):
        bandit = bandit if bandit is not None else fe.LinearBandit(self.features, self.theta, noise=NOISE)
        options = {"horizon": self.horizon, "runs": self.runs, "seed": 0, "n_jobs": 1, "progress": False}
        return Job(partial(fe.simulate, policy or self.policy(), bandit, **options), self.horizon * self.runs)

    def simulation_on_ball(self, policy=None):
        """No action is repeated there, so every step does all its work."""
        return self.simulation(policy, fe.LinearBandit(fe.Ball(self.dim), self.theta, noise=NOISE))


def step_by_step(problem):
    """`select` and `update` from Python. The function that it returns plays one run and gives its regret."""
    catalogue, features, means = fe.FiniteActions(problem.features), problem.features, problem.means

    def play(horizon):
        policy, chosen = problem.policy(), []
        for noise in np.random.default_rng(0).normal(0, NOISE, horizon):
            chosen.append(index := policy.select(catalogue))
            policy.update(features[index], means[index] + noise)
        return (means.max() - means[chosen]).sum()

    return play


def labelled_contexts(count, dim, arms):
    """Only the arm named by the largest of a context's first coordinates pays."""
    contexts = unit_rows(count, dim)
    return contexts, contexts[:, :arms].argmax(axis=1).tolist()


def per_arm(contexts, labels, arms):
    """`PerArm` from Python. The function that it returns plays the first rounds and counts its mistakes."""

    def play(horizon):
        policy, mistakes = fe.PerArm(fe.EnsembleSampling(contexts.shape[1], ensemble_size=32, seed=0), arms), 0
        for context, label in zip(contexts[:horizon], labels, strict=False):
            arm = policy.select(context)
            policy.update(context, arm, float(arm == label))
            mistakes += arm != label
        return mistakes

    return play


def _answer_each(answer, queries):
    return [answer(query) for query in queries]


def one_by_one(answer, queries):
    return Job(partial(_answer_each, answer, queries), len(queries))


@cache
def _loop_around(kernel):
    @numba.njit
    def loop(calls, arguments):
        total = 0.0  # using each result keeps the compiler from dropping the work
        for _ in range(calls):
            total += kernel(*arguments)
        return total

    return loop


def compiled_calls(calls, kernel, *arguments):
    """A kernel that changes its arguments, in a compiled loop, as a call from Python would outweigh it."""
    return Job(partial(_loop_around(kernel), calls, arguments), calls)


def rank_one_updates(kernel, dim):
    calls, x = 10**8 // (dim + 30) ** 2, unit_rows(1, dim)[0]
    pivots = [np.ones(dim)] if kernel is fe.kernels.cholesky_update else []
    return compiled_calls(calls, kernel, np.eye(dim), *pivots, x, np.zeros(2 * dim))


def accumulations(members, dim, rows=64):
    sums, targets, block = np.zeros((members, dim)), unit_rows(rows, members), unit_rows(rows, dim)
    return one_by_one(
        partial(fe.kernels.accumulate, sums, targets), [block] * (1 + 10**8 // (sums.size * rows + 10**4))
    )
