"""Compile ahead of time, for images and clusters."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import fastens as fe
from fastens.cli import common
from fastens.policies import POLICIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_policy_flag(parser)


def run(args: argparse.Namespace) -> None:
    specs = args.policy or [*POLICIES, "ensemble:perturbation=gaussian", "ensemble:algorithm=2"]
    policies = common.parse_policies(specs, 2)
    for name, policy in policies.items():
        started = time.perf_counter()
        _play_by_hand(policy)
        for player, environment in _pairings(policy):
            fe.simulate(player, environment, horizon=1, progress=False)
        print(f"{name}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
    print(f"ready: {', '.join(policies)}")


def _play_by_hand(policy: Any) -> None:
    features = np.eye(256, 2)
    catalogue, arms = fe.FiniteActions(features), fe.PerArm(policy, 2)
    catalogue.argmax(features[0])
    for actions in (catalogue, features, fe.Ball(2)):
        policy.select(actions)
    policy.rank(features, 2)
    policy.probabilities(catalogue)
    policy.sample()
    for rows, rewards in ((features[0], 1.0), (features, features[:, 0])):
        policy.update(rows, rewards)
        policy.predict(rows)
        arms.update(rows, arms.select(rows), rewards)
    arms.predict(features[0])
    arms.probabilities(features[0])


def _pairings(policy: Any) -> Iterator[tuple[Any, Any]]:
    for actions in (np.eye(2), fe.Ball(2), fe.ChangingActions.sphere(2, 2)):
        yield policy, fe.LinearBandit(actions, np.ones(2))
    yield fe.PerArm(policy, 2), fe.DatasetBandit(np.eye(2), np.eye(2))
