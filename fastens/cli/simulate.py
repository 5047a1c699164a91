"""Run policies on the built-in problem, on a catalogue of actions, or on labelled data."""

import argparse
import sys
import time
from typing import Any, NamedTuple

from fastens import data
from fastens._runtime import Array, check, require_extra
from fastens.actions import Ball, FiniteActions
from fastens.cli import common
from fastens.cli.reading import add_reading_flags, reading_options
from fastens.environments import NOISE_LAWS, DatasetBandit, RandomInstances
from fastens.experiments._compare import compare
from fastens.experiments._sweep_problems import default_noise, default_regularization, fitted_theta
from fastens.policies import PerArm
from fastens.simulation import format_table

_FLAGS_OF_SOURCES = {
    "dim": ("built-in",),
    "count": ("built-in",),
    "ball": ("built-in",),
    "theta": ("built-in", "actions"),
    "noise": ("built-in", "actions"),
    "target": ("actions",),
    "label": ("dataset",),
}


class _Problem(NamedTuple):
    environment: Any
    dim: int
    description: str
    horizon: int = 10_000
    arms: int | None = None
    regularization: float | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--actions", metavar="FILE", help="a table with a row for each action")
    source.add_argument("--dataset", metavar="FILE", help="labelled rows, played with one arm for each label")
    parser.add_argument("--label", metavar="COLUMN", help="the labels of --dataset: a name or a 0-based position")
    truth = parser.add_mutually_exclusive_group()
    truth.add_argument("--theta", metavar="A,B,...", help="theta* (default: drawn on the unit sphere for each run)")
    truth.add_argument("--target", metavar="COLUMN", help="fit theta* to this column of --actions")
    parser.add_argument("--dim", type=int, help="features of the built-in problem (default: 10)")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--count", type=int, help="actions of the built-in problem (default: 100)")
    shape.add_argument("--ball", action="store_const", const=True, help="play the built-in problem on the unit ball")
    parser.add_argument(
        "--noise",
        help=f"a Gaussian sd or one of {', '.join(NOISE_LAWS)} (default: 0.5, or the sd of mean rewards in a file)",
    )
    common.add_policy_flag(parser)
    parser.add_argument("--horizon", type=int, help="steps in a run (default: 10000, or one pass over --dataset)")
    parser.add_argument("--runs", type=int, default=20, help="independent runs (default: 20)")
    parser.add_argument("--seed", type=int, help="makes the output repeatable")
    common.add_worker_flags(parser)
    parser.add_argument("--plot", metavar="FILE", help="write the curves as an image")
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="write the curves: as a table if FILE ends in .csv, else for fastens.load",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    add_reading_flags(parser)


def run(args: argparse.Namespace) -> None:
    source = "actions" if args.actions is not None else "dataset" if args.dataset is not None else "built-in"
    for flag, sources in _FLAGS_OF_SOURCES.items():
        if getattr(args, flag) is not None and source not in sources:
            raise ValueError(
                f"--{flag} does not go with {'the built-in problem' if source == 'built-in' else '--' + source}"
            )
    common.check_outputs({"--plot": args.plot, "--out": args.out}, [args.actions, args.dataset])
    if as_table := (args.out or "").lower().endswith(".csv"):
        require_extra("pandas", "data")
    problem = {"actions": _catalogue, "dataset": _dataset, "built-in": _built_in}[source](args)
    policies: dict[str, Any] = common.parse_policies(args.policy or ["ensemble"], problem.dim, problem.regularization)
    if problem.arms is not None:
        policies = {name: PerArm(policy, problem.arms) for name, policy in policies.items()}
    horizon = problem.horizon if args.horizon is None else args.horizon
    seed = check.seed_key(None) % 10**9 if args.seed is None else args.seed
    started = time.perf_counter()
    with common.executor_at(args.scheduler) as executor:
        options = {"runs": args.runs, "seed": seed, "n_jobs": args.jobs, "executor": executor}
        results = compare(policies, problem.environment, horizon=horizon, **options)
    print(f"seed {seed}, {time.perf_counter() - started:.1f} s", file=sys.stderr)
    summary = list(results.summary().values())
    if args.json:
        common.print_json({"problem": problem.description, "seed": seed, "results": summary})
    else:
        print(
            problem.description,
            format_table([_table_row(row, len(summary) > 1) for row in summary]),
            sep="\n\n",
        )
    if args.out and as_table:
        common.save_csv(args.out, results.to_frame())
    elif args.out:
        (results if len(results) > 1 else next(iter(results.values()))).save(args.out)
    if args.plot:
        common.save_plot(args.plot, lambda ax: results.plot(ax, metric="reward" if problem.arms else "regret"))
    for path in filter(None, (args.out, args.plot)):
        print(f"wrote {path}", file=sys.stderr)


def _table_row(row: dict[str, Any], paired: bool) -> dict[str, Any]:
    hidden = {"regret_median", "reward_per_step_se", *(() if paired else ("difference", "difference_se"))}
    return {name: value for name, value in row.items() if name not in hidden}


def _built_in(args: argparse.Namespace) -> _Problem:
    theta = _given_theta(args.theta, args.dim)
    dim = check.integer(10 if args.dim is None else args.dim, "--dim") if theta is None else len(theta)
    count = 100 if args.count is None else args.count
    noise = _noise(args.noise, 0.5)
    actions = "the unit ball" if args.ball else f"{count} random unit actions"
    description = f"Built-in problem: {actions} in {dim} dimensions.\n{_truth(theta is not None, noise)}"
    return _Problem(RandomInstances(dim, Ball(dim) if args.ball else count, noise, theta), dim, description)


def _catalogue(args: argparse.Namespace) -> _Problem:
    catalogue = data.read_actions(args.actions, target=args.target, **reading_options(args))
    features, description = catalogue.features, catalogue.description
    actions = FiniteActions(features)
    theta = _given_theta(args.theta, actions.dim)
    if catalogue.target is not None:
        theta = fitted_theta(features, catalogue.target)
        description += f"\ntheta* is the least-squares fit to column {args.target}, scaled to norm 1."
    noise = _noise(args.noise, default_noise(features, theta))
    description += f"\n{_truth(theta is not None, noise)}"
    if regularization := None if args.raw else default_regularization(features):
        description += f"\nTo suit the length of the rows, regularization defaults to {regularization:g}."
    instances = RandomInstances(actions.dim, actions, noise, theta)
    return _Problem(instances, actions.dim, description, regularization=regularization)


def _dataset(args: argparse.Namespace) -> _Problem:
    if args.label is None:
        raise ValueError("--dataset needs --label COLUMN")
    labelled = data.read_labelled(args.dataset, args.label, **reading_options(args))
    bandit = DatasetBandit.from_labels(labelled.features, labelled.labels)
    return _Problem(bandit, bandit.dim, labelled.description, len(bandit), bandit.arms)


def _truth(fixed: bool, noise: float | str) -> str:
    theta = "Every run has the same theta*" if fixed else "Each run draws theta* on the unit sphere"
    return f"{theta}; the noise is {noise if isinstance(noise, str) else f'Gaussian with sd {noise:g}'}."


def _noise(text: str | None, default: float) -> float | str:
    try:
        return default if text is None else float(text)
    except ValueError:
        return check.choice(text, "--noise, if not a number,", NOISE_LAWS)


def _given_theta(text: str | None, dim: int | None) -> Array | None:
    if text is None:
        return None
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"--theta must be numbers with commas between them, not {text!r}") from None
    return check.floats(values, "--theta", (dim,))
