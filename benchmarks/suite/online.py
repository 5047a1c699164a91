"""Policies driven from Python."""

from functools import partial

from .common import Job, Problem, best_time, labelled_contexts, per_arm, step_by_step, unit_rows


class FromPython:
    params, param_names, unit = (10, 64), ("d",), "seconds"

    def track_step(self, dim):
        """`select` among 100 actions, then `update`."""
        return best_time(Job(partial(step_by_step(Problem(unit_rows(100, dim))), 10_000), 10_000))

    def track_per_arm_step(self, dim):
        """`select` among 10 arms, then `update`."""
        return best_time(Job(partial(per_arm(*labelled_contexts(10_000, dim, 10), 10), 10_000), 10_000))

    def track_batch_update(self, dim):
        """For each row of a batch of 10,000."""
        problem = Problem(unit_rows(10_000, dim))
        return best_time(Job(partial(problem.policy().update, problem.features, problem.means), 10_000))
