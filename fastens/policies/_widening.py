"""More features for a policy that has learnt, as if they had been 0 all along."""

import numpy as np

from fastens._runtime import Array, restore, saved_arrays
from fastens.policies._base import BasePolicy
from fastens.policies._merging import learners_of


def carry_over(old: BasePolicy, new: BasePolicy, places: Array) -> None:
    """Put what `old` has learnt at the rising `places` of a wider, fresh policy of the same options."""
    with old._lock, new._lock:
        source, target = old._playing(), new._playing()
        source.settle()
        for before, after in zip(learners_of(source), learners_of(target), strict=True):
            regularization, solver = before.fit.prior.regularization, before.fit.solver
            after.move_regularization(regularization, target.tuner.evidence.matrix)
            if solver.factored and not after.fit.solver.factored:
                after.factor()
        arrays = dict(saved_arrays(target))
        for name, values in saved_arrays(source):
            shape = (len(values), new.dim) if name.endswith("pending.rows") and values.ndim == 2 else arrays[name].shape
            arrays[name] = arrays[name].copy() if shape == arrays[name].shape else np.zeros(shape)
            axes = (np.arange(was) if was == now else places for was, now in zip(values.shape, shape, strict=True))
            arrays[name][np.ix_(*axes)] = values
        restore(target, arrays)
        for learner in learners_of(target):
            solver = learner.fit.solver
            solver.trace += (new.dim - old.dim) * learner.fit.prior.regularization
            solver.measure()
        target.resume()
