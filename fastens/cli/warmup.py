"""Compile ahead of time, for images and clusters.

Code is compiled for each type of state, whatever the options and sizes. So each call here stands for all of its kind.
"""

import argparse
import contextlib
import copy
import functools
import io
import sys
import time
import warnings
from typing import Any

import numpy as np

import fastens as fe
from fastens.cli import common
from fastens.policies import POLICIES, build_policy, carry_over, describe, frozen_copy, level_prior

_DIM = 2
_ROWS = np.eye(_DIM)
_LOG = np.tile(_ROWS, (2, 1)), [0, 1, 1, 0], [1, 0, 1, 0], [0.5] * 4
_SCREENED_ROWS = 4096  # enough for a catalogue to be given codes
_TYPE_OPTIONS = ("perturbation", "algorithm")  # the others need no code of their own
_OTHER_TYPES = ("ensemble:perturbation=gaussian", "ensemble:algorithm=2", "ensemble:perturbation=gaussian,algorithm=2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_policy_flag(parser)


def run(args: argparse.Namespace) -> None:
    policies = common.build_policies(common.parse_entries(args.policy or [*POLICIES, *_OTHER_TYPES], {}), _DIM)
    jobs: dict[str, Any] = {name: functools.partial(_warm_policy, policy) for name, policy in policies.items()}
    for name, job in {"action sets and environments": _warm_common_parts, **jobs}.items():
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about data that means nothing
            job()
        print(f"{name}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
    print(f"ready: {', '.join(policies)}")


def _warm_common_parts() -> None:
    for dtype in (np.float32, np.float64):
        catalogue = fe.FiniteActions(np.eye(_SCREENED_ROWS, _DIM, dtype=dtype))
        fe.kernels.argmax(_ROWS.astype(dtype), _ROWS[0])
    catalogue.argmax(_ROWS[0])
    catalogue.argmax(_ROWS)
    catalogue.rank(_ROWS, 1)
    for actions in _infinite_sets():
        actions.argmax(_ROWS[0])
    for environment in _bandits():
        fe.simulate(_FirstAction, environment, horizon=1, progress=False)
    _play_arms(_FirstAction)


def _warm_policy(policy: Any) -> None:
    design = describe(policy)
    options = {name: value for name, value in design["options"].items() if name in _TYPE_OPTIONS}
    build = functools.partial(build_policy, design["policy"])
    _warm_shared(build(_DIM, options))
    _warm_arms(fe.PerArm(build(_DIM, options), _DIM))
    for rare in ({"forgetting": 0.5}, {"link": "logistic"}):  # each compiles only for those who ask
        _learn(build(_DIM, options | rare))
        _learn(fe.PerArm(build(_DIM, options | rare), _DIM), 0)
    for make, warm in (
        (lambda: fe.PerUser(build(_DIM, options)), _warm_users),
        (lambda: build(_DIM, options | {"solver": "diagonal"}), _warm_sparse),
    ):
        try:
            other = make()
        except (TypeError, ValueError):  # this policy lacks that fit
            continue
        warm(other)
    if design["policy"] == "ensemble":
        _warm_adapters(options)


def _warm_shared(policy: Any) -> None:
    _learn(policy)
    policy.select(fe.FiniteActions(_ROWS))
    policy.rank(_ROWS, 1)
    policy.rank(_ROWS, 1, return_probabilities=True)
    policy.probabilities(_ROWS)
    policy.select(_ROWS[:, :1], context=_ROWS[0])
    policy.sample()
    policy.covariance.sum()
    for actions in _infinite_sets():
        with contextlib.suppress(TypeError):  # a policy that scores actions cannot play every set
            policy.select(actions)
    for environment in _bandits():
        with contextlib.suppress(TypeError):
            fe.simulate(policy, environment, horizon=1, progress=False, observe=fe.diagnostics.snapshot)
    if isinstance(policy, fe.EnsembleSampling) and policy.options["perturbation"] == "gaussian":
        policy.grow(policy.ensemble_size + 1)


def _warm_arms(policy: fe.PerArm) -> None:
    _learn(policy, 0)
    policy.select(_ROWS[0])
    policy.rank(_ROWS[0], 1)
    policy.rank(_ROWS, 2, return_probabilities=True)
    policy.probabilities(_ROWS[0])
    _play_arms(policy)
    fe.estimate_value(policy, _LOG)
    policy.add_arm("late")
    policy.remove_arm("late")


def _warm_users(policy: fe.PerUser) -> None:
    policy.update(_ROWS[0], 1.0, user=0)
    policy.update(_ROWS, _ROWS[0], user=[0, 1])
    policy.select(_ROWS, user=0)
    policy.rank(_ROWS, 1, user=0, return_probabilities=True)
    policy.probabilities(_ROWS, user=0)
    policy.predict(_ROWS, user=0)
    policy.remove_user(0)
    _store(policy)


def _warm_sparse(policy: Any) -> None:
    from scipy.sparse import csr_array  # only now, as it would slow the start of every command

    arms: Any = fe.PerArm(policy, _DIM)
    for learner, arm, offer in (policy, (), _ROWS), (arms, (0,), _ROWS[0]):
        learner.update(_ROWS[0], *arm, 1.0)
        learner.update(csr_array(_ROWS), *arm, _ROWS[0])
        learner.select(offer)
        learner.rank(offer, 1, return_probabilities=True)
        learner.probabilities(offer)
        learner.predict(_ROWS)
        _store(learner)
    fe.simulate(policy, fe.LinearBandit(_ROWS, _ROWS[0]), horizon=1, progress=False)
    _play_arms(arms)
    arms.add_arm("late")
    arms.remove_arm("late")


def _warm_adapters(options: dict[str, Any]) -> None:
    """What they ask of their ensembles beyond the public calls. River's is a `PerArm`, whatever its `algorithm`."""
    factored, fresh = (fe.EnsembleSampling(_DIM, **options, solver="cholesky", link="logistic") for _ in range(2))
    carry_over(fe.PerArm(factored, 1), fe.PerArm(fresh, 1), np.arange(_DIM))
    if options["algorithm"] == 2:
        carry_over(factored, fresh, np.arange(_DIM))
    elif options["perturbation"] == "gaussian":
        level_prior(factored)


def _learn(policy: Any, *arm: int) -> None:
    shard = frozen_copy(policy)
    shard.update(_ROWS[0], *arm, 1.0)
    shard.update(_ROWS, *arm, _ROWS[0])
    with contextlib.suppress(ValueError):  # under forgetting
        shard.correct(_ROWS[0], *arm, 1.0, 0.0)
    policy.merge(shard.statistics() + shard.statistics())
    policy.predict(_ROWS)
    _store(policy)


def _store(policy: Any) -> None:
    copy.copy(policy)
    policy.save(file := io.BytesIO())
    fe.load(file)


def _play_arms(policy: Any) -> None:
    fe.simulate(policy, fe.DatasetBandit(_ROWS, _ROWS), horizon=1, progress=False)
    fe.replay(policy, _LOG, progress=False)


def _infinite_sets() -> tuple[Any, ...]:
    """One that has a formula, and one that calls Python."""
    return fe.Ball(_DIM), fe.OracleActions(np.sign, _DIM)


def _bandits() -> list[fe.LinearBandit]:
    sets: list[Any] = [fe.FiniteActions(_ROWS), fe.ChangingActions.sphere(_DIM, 2), *_infinite_sets()]
    return [fe.LinearBandit(actions, _ROWS[0]) for actions in sets]


class _FirstAction:
    """A plain Python policy, which steps through a world by calls of its own."""

    def __init__(self, rng: np.random.Generator) -> None:
        pass

    def select(self, actions: Any) -> Any:
        return 0 if isinstance(actions, np.ndarray) else _ROWS[0]

    def update(self, *outcome: Any) -> None:
        pass
