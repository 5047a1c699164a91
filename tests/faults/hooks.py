"""Users' own policies, whose hooks raise while `fuse` says so."""

import numpy as np

from fastens.extend import Exploration, Policy, Scorer, compiled, shared

POISON = 13.0


class Touchy(Scorer):
    @compiled
    def start(self, fit, stream):
        if self.fuse[0] > 0:
            raise ZeroDivisionError("start")

    @compiled
    def observe(self, fit, seen, stream):
        self.rows += 1
        if seen.reward == POISON:
            raise ZeroDivisionError("observe")

    @compiled
    def bonus(self, fit, x):
        if self.fuse[0] > 0:
            raise ZeroDivisionError("bonus")
        return np.nan if self.fuse[0] else fit.variance(x) / (1 + self.rows)


FUSE = np.zeros(1, np.int64)


class TouchyPolicy(Policy, name="touchy"):
    def build_exploration(self, fit) -> Exploration:
        return Touchy(rows=0, fuse=shared(FUSE))
