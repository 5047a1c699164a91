"""Which environment each run meets. Runs that one world can serve in turn need no Python between them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastens.environments._base import Environment
from fastens.environments._linear import BanditStack, Likeness, LinearBandit, is_quick_to_scan, join, likeness

Source = Environment | Callable[[np.random.Generator], Environment]
_MOST_JOINED = 512
_MOST_JOINED_BYTES = 2**24


class Stretch(NamedTuple):
    runs: range
    environment: Environment


def stretches(source: Source, key: int, runs: range, horizon: int, stopped: Callable[[], object]) -> Iterator[Stretch]:
    """Calls a factory once for each run, in order, until `stopped()`."""
    if isinstance(source, BanditStack) and source._rows is not None and not is_quick_to_scan(source._rows[0], horizon):
        yield from (Stretch(range(run, run + 1), source[run]) for run in runs)
        return
    if isinstance(source, Environment):
        yield Stretch(runs, source)
        return
    alike: list[LinearBandit] = []
    kind: Likeness = (False, None)
    room = 0
    for run in runs:
        if stopped():
            return
        try:
            environment = source(np.random.default_rng([key, run]))
        except Exception as error:
            error.add_note(f"in making the environment of run {run}")
            raise
        new_kind = likeness(environment, horizon)
        if alike and (new_kind != kind or len(alike) == room):
            yield _joined(alike, kind, run)
            alike = []
        if new_kind is None or not isinstance(environment, LinearBandit):
            if isinstance(environment, BanditStack):
                raise TypeError("give a stack to simulate as it is, not through a function")
            yield Stretch(range(run, run + 1), environment)
            continue
        if not alike:
            size = environment._theta.nbytes + getattr(environment._rows, "nbytes", 0)
            kind, room = new_kind, max(1, min(_MOST_JOINED, _MOST_JOINED_BYTES // size))
        alike.append(environment)
    if alike:
        yield _joined(alike, kind, runs.stop)


def _joined(bandits: list[LinearBandit], kind: Likeness, stop: int) -> Stretch:
    runs = range(stop - len(bandits), stop)
    return Stretch(runs, join(bandits, kind, runs.start))


def instance_count(source: object) -> int | None:
    """How many runs it can serve, if there is a limit."""
    return len(source) if isinstance(source, BanditStack) else None


def in_force(environment: Environment, run: int, round_: int) -> Environment:
    """The environment as one run meets it in one round."""
    if isinstance(environment, BanditStack):
        environment = environment[run - environment._first_run]
    if not isinstance(environment, LinearBandit) or environment._theta.ndim == 1:
        return environment
    changes = environment._changes
    theta = environment._theta[np.searchsorted(changes, round_, side="right")]
    return environment._altered(type(environment), _theta=theta, _changes=changes[:0], actions=environment.actions)
