"""What a simulation is to do, checked before anything runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, check
from fastens.actions import ActionSet, FiniteActions
from fastens.environments import Environment, Source, arm_labels, column_names, instance_count
from fastens.policies import Entrant, PerArm, Policy
from fastens.simulation._feedback import Feedback
from fastens.simulation._records import require_trace_memory

Observer = Callable[[Any, Any], Mapping[str, Any]]
Record = int | Literal["full"] | ArrayLike


class PlainPolicy(Protocol):
    """`select(actions)` and `update(x, reward)`; on contexts, `select(context)` and `update(context, arm, reward)`."""

    @property
    def select(self) -> Callable[..., Any]: ...

    @property
    def update(self) -> Callable[..., object]: ...


PolicyLike = Policy | PerArm | Callable[[np.random.Generator], PlainPolicy]


@dataclass(frozen=True)
class PythonPolicy:
    """In place of an `Entrant`: a function that makes a plain Python policy for each run."""

    make: Callable[[np.random.Generator], PlainPolicy]
    name: str
    dim: int = 0  # it has none of its own


@dataclass(frozen=True)
class Job:
    """Everything that decides a simulation's numbers. It pickles if its parts do."""

    policy: Entrant | PythonPolicy
    environment: Source
    steps: Array
    key: int
    observe: Observer | None = None
    delay: int = 0
    batch: int = 1
    trace: bool = False
    learnt_arms: tuple[Any, ...] = ()  # the labels of a `PerArm` that starts warm

    @property
    def horizon(self) -> int:
        return int(self.steps[-1])

    def trace_width(self, environment: object) -> int | None:
        """The length of a traced action: 0 for an index, and None with no trace."""
        if not self.trace:
            return None
        actions = getattr(environment, "actions", None)
        return actions.dim if isinstance(actions, ActionSet) and not isinstance(actions, FiniteActions) else 0

    def values_per_run(self) -> int:
        """In its records, apart from diagnostics."""
        width = self.trace_width(self.environment)
        return 2 * len(self.steps) + (0 if width is None else self.horizon * (1 + max(width, 1)))

    def require_feedback_memory(self, dim: int, threads: int) -> int:
        """Returns the bytes of one run's waiting rewards."""
        size = Feedback.bytes_needed(dim, self.delay, self.batch, self.horizon)
        on_threads = f" on {threads} threads" if threads > 1 else ""
        check.require_memory(size * threads, f"delay={self.delay} with batch={self.batch}{on_threads}")
        return size


def make_job(
    policy: PolicyLike,
    environment: Source,
    *,
    horizon: int,
    runs: int,
    seed: Any,
    record: Record,
    observe: Observer | None = None,
    trace: bool = False,
    delay: int = 0,
    batch: int = 1,
    warm_start: bool = False,
) -> Job:
    entrant = _enter(policy, check.flag(warm_start, "warm_start"))
    if observe is not None and not callable(observe):
        raise TypeError(f"observe must be a function of a policy and an environment, not {observe!r:.60}")
    steps = checkpoints(record, check.integer(horizon, "horizon", high=2**53), count_runs(environment, runs))
    delay, batch = check.integer(delay, "delay", low=0, high=2**53), check.integer(batch, "batch", high=2**53)
    arms = tuple(policy.arms) if warm_start and isinstance(policy, PerArm) else ()
    job = Job(
        entrant, environment, steps, check.seed_key(seed), observe, delay, batch, check.flag(trace, "trace"), arms
    )
    if isinstance(environment, Environment) or not callable(environment):
        require_pairing(job, environment)
    job.require_feedback_memory(getattr(environment, "dim", entrant.dim), 1)
    if (width := job.trace_width(environment)) is not None:
        require_trace_memory(runs, job.horizon, width)
    return job


def _enter(policy: Any, warm_start: bool) -> Entrant | PythonPolicy:
    if isinstance(policy, Policy | PerArm):
        return Entrant(policy, warm_start=warm_start)
    if not callable(policy) or (isinstance(policy, type) and issubclass(policy, Policy | PerArm)):
        raise TypeError(
            "policy must be a policy such as EnsembleSampling(dim), or a function from a generator to an object "
            f"with select and update, not {policy!r:.60}"
        )
    return PythonPolicy(policy, getattr(policy, "__name__", type(policy).__name__))


def count_runs(environment: object, runs: int | None) -> int:
    """None means one run, or one for each instance of a stack."""
    instances = instance_count(environment)
    if runs is None:
        return instances or 1
    if check.integer(runs, "runs") > (instances or runs):
        raise ValueError(f"runs is {runs}, but the stack has only {instances} instances")
    return int(runs)


def require_pairing(job: Job, environment: Any) -> None:
    """Refuse a policy that cannot play an environment, before anything compiles."""
    if not isinstance(environment, Environment):
        raise TypeError(f"environment must be, or return, one such as LinearBandit, not {type(environment).__name__}")
    if isinstance(policy := job.policy, PythonPolicy):
        return
    if (policy.arms is not None) != (environment.actions is None):
        raise TypeError(
            f"{policy.name.partition('(')[0]} cannot play a {type(environment).__name__}: PerArm(policy, arms) plays "
            "contexts, as in DatasetBandit, and the other policies play action sets, as in LinearBandit"
        )
    if policy.dim != environment.dim:
        raise ValueError(f"policy has dim {policy.dim}, but environment has dim {environment.dim}")
    if policy.columns and (columns := column_names(environment)) not in (None, policy.columns):
        raise ValueError(f"the policy has learnt from the columns {policy.columns}, but the environment has {columns}")
    if policy.arms is None:
        policy.require_playable(environment.actions)
    elif policy.arms != environment.arms:
        raise ValueError(f"policy has {policy.arms} arms, but environment has {environment.arms}")
    # Arms go by position. Frames of some libraries turn their labels into text.
    learnt, shown = (list(map(str, labels)) for labels in (job.learnt_arms, arm_labels(environment) or ()))
    if learnt != shown and sorted(learnt) == sorted(shown):
        raise ValueError(f"the policy has learnt the arms {learnt}, but the environment has them in the order {shown}")


def checkpoints(record: Record, horizon: int, runs: int) -> Array:
    if isinstance(record, str):
        check.choice(record, "record", ("full",))
        record = horizon
    if np.ndim(record) == 0:
        count = min(check.integer(record, "record"), horizon)
        check.require_memory(
            8 * count * (2 * runs + 3), f"recording {count} steps of {runs} runs (see record and runs)"
        )
        return np.linspace(0, horizon, count + 1)[1:].round().astype(np.int64)
    steps = check.floats(record, "record", (None,))
    if ((steps < 1) | (steps > horizon) | (steps % 1 != 0)).any():
        raise ValueError(f"record must list whole steps from 1 to the horizon, {horizon}")
    check.require_memory(16 * (len(steps) + 1) * runs, f"recording {len(steps)} steps of {runs} runs")
    return np.union1d(steps.astype(np.int64), np.int64(horizon))
