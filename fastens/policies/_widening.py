"""More features for a policy that has learnt, as if they had been 0 all along."""

from typing import Any

import numpy as np

from fastens._runtime import Array, restore, saved_arrays
from fastens.policies._base import BasePolicy
from fastens.policies._learner import Learner

# How many of the last axes of a saved field run over the features.
_FEATURE_AXES = {"matrix": 2} | dict.fromkeys(("theta", "rotated", "pivots", "shares", "rows", "vectors"), 1)


def carry_over(old: BasePolicy, new: BasePolicy, places: Array) -> None:
    """Put what `old` has learnt at these `places` of a fresh policy of the same options, and no less wide."""
    with old._lock, new._lock:
        source, target = old._playing(), new._playing()
        source.settle()
        arms = range(len(old._arm_labels() or [0]))
        for before, after in ((source.learners(arm), target.learners(arm)) for arm in arms):
            regularization, solver = before.fit.prior.regularization, before.fit.solver
            after.move_regularization(regularization, target.tuner.evidence.matrix)
            if solver.factored and not after.fit.solver.factored:
                after.factor()
        arrays = dict(saved_arrays(target))
        for name, values in saved_arrays(source):
            field = name.rpartition(".")[2]
            axes = _FEATURE_AXES.get(field, 0) if values.size or field == "rows" else 0
            fresh = np.zeros((*values.shape[:-1], new.dim)) if field == "rows" else arrays[name].copy()
            index: Any = (..., *np.ix_(*[places] * axes))
            fresh[index] = values
            arrays[name] = fresh
        restore(target, arrays)
        for learner in map(target.learners, arms):
            solver = learner.fit.solver
            solver.trace += (new.dim - old.dim) * learner.fit.prior.regularization
            solver.measure()
            if solver.factored and (np.diff(places) < 0).any():
                _make_triangular(learner)
        target.resume()


def _make_triangular(learner: Learner) -> None:
    """Factor V again, as its features have changed their order."""
    fit, dim = learner.fit, learner.fit.dim
    unit, pivots = fit.solver.matrix[:dim, :dim], fit.solver.pivots[:dim]
    root = np.linalg.qr(np.sqrt(pivots)[:, None] * unit).R
    unit[:], pivots[:] = root / root.diagonal()[:, None], root.diagonal() ** 2
    for solution in (fit, learner.baseline)[: 1 + bool(learner.baseline.dim)]:
        fit.solver.rotate(solution.theta, solution.rotated)
