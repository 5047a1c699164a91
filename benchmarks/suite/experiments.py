"""The cost of a step in simulations that are not one fixed linear problem."""

from functools import partial

import numpy as np

import fastens as fe

from .common import NOISE, Job, Problem, best_time, needs, unit_rows

RUNS, HORIZON = 200, 250


def _simulation(dim, environment):
    policy = Problem(unit_rows(1, dim)).policy()
    options = {"horizon": HORIZON, "runs": RUNS, "seed": 0, "n_jobs": 1, "progress": False}
    return Job(partial(fe.simulate, policy, environment, **options), RUNS * HORIZON)


def _instance(dim, rng, *runs):
    return rng.normal(0, dim**-0.5, (*runs, 30, dim)), rng.normal(0, dim**-0.5, (*runs, dim))


class Instances:
    """Short runs, each on 30 actions of its own."""

    params, param_names, unit = (5, 32), ("d",), "seconds"

    def track_fresh(self, dim):
        return best_time(_simulation(dim, lambda rng: fe.LinearBandit(*_instance(dim, rng), noise=NOISE)))

    def track_stacked(self, dim):
        stack = fe.LinearBandit.stack(*_instance(dim, np.random.default_rng(0), RUNS), noise=NOISE)
        return best_time(_simulation(dim, stack))

    def track_changing_sets(self, dim):
        """New actions in every round."""
        bandit = fe.LinearBandit(fe.ChangingActions.sphere(dim, 30), unit_rows(1, dim)[0], noise=NOISE)
        return best_time(_simulation(dim, bandit))

    track_stacked.setup = lambda dim: needs(fe.LinearBandit, "stack")


class Links:
    """100 actions and 32 members."""

    params, param_names, unit = ((8, 64), ("logistic", "log")), ("d", "link"), "seconds"

    def setup(self, dim, link):
        needs(fe.LinearBandit, "link")

    def track_step(self, dim, link):
        problem = Problem(unit_rows(100, dim))
        bandit = fe.LinearBandit(problem.features, 2 * problem.theta, link=link)
        return best_time(problem.simulation(problem.policy(link=link), bandit))


class AutomaticRidge:
    """100 actions and 32 members, with `regularization="auto"`."""

    params, param_names, unit = (8, 64), ("d",), "seconds"

    def setup(self, dim):
        needs(fe.EnsembleSampling, "covariance")  # which came with it

    def track_step(self, dim):
        problem = Problem(unit_rows(100, dim))
        return best_time(problem.simulation(problem.policy(regularization="auto")))
