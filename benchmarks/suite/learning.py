"""How well the default policy learns. The runs are seeded, so only a change of behaviour moves these."""

import numpy as np

import fastens as fe

from .common import NOISE, unit_rows

HORIZON, LATE = 5000, 500


class DefaultPolicy:
    """200 runs on 100 actions, with a new θ* for each run."""

    params, param_names = (2, 10, 32), ("d",)

    def setup(self, dim):
        actions = fe.FiniteActions(unit_rows(100, dim))

        def bandit(rng):
            theta = rng.normal(size=dim)
            return fe.LinearBandit(actions, theta / np.linalg.norm(theta), noise=NOISE)

        options = {"horizon": HORIZON, "record": [HORIZON - LATE], "runs": 200, "seed": 0, "progress": False}
        self.regret = fe.simulate(fe.EnsembleSampling(dim), bandit, **options).regret

    def track_mean_regret(self, dim):
        return float(self.regret[:, -1].mean())

    def track_lock_in_share(self, dim):
        """The share of runs that still lose more than 0.07 a step in their last tenth."""
        return float((np.diff(self.regret) > 0.07 * LATE).mean())

    track_mean_regret.unit = "regret"
    track_lock_in_share.unit = "share of runs"
