"""Regret of the default options, on seeds that they were not tuned on.

Usage: python -m benchmarks.quality [grid] [digits] [--data FOLDER] [--effort 1.0]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import fastens as fe
from fastens.environments._instances import RandomInstances

HORIZON = 10_000
POLICIES = (fe.EnsembleSampling, fe.ThompsonSampling, fe.EnsemblePlusPlus, fe.LinUCB, fe.Greedy)
LABELS = {"letter-recognition.data": 0, "shuttle.trn": 9, "agaricus-lepiota.data": 0}


def locked(result, noise):
    """Runs that lose more than 0.02 + 0.1σ a step, even in their last tenth. The best mean is at most 1."""
    return (result.regret[:, -1] - result.regret[:, -2]) / (HORIZON / 10) > 0.02 + 0.1 * noise


def grid(effort):
    """Each cell: regret as a share of that of Thompson sampling told the noise and the prior, and runs locked."""
    noises, total, stuck = (0.1, 0.3, 1.0), 0, 0
    print("| d | actions | runs |", *(f"σ = {noise} |" for noise in noises))
    print("|---" * (3 + len(noises)) + "|")
    for dim, count in itertools.product((5, 20, 50), (20, 1000, None)):
        runs, cells = max(2, int(effort * {20: 800, 1000: 300, None: 80}[count] * (5 / dim) ** 0.4)), []
        for noise in noises:
            informed = fe.ThompsonSampling(dim, regularization=noise**2 * dim, scale=noise)
            family = RandomInstances(dim, count or fe.Ball(dim), noise)
            options = {"horizon": HORIZON, "runs": runs, "seed": 2025, "record": 10, "progress": False}
            both = fe.compare({"informed": informed, "default": fe.EnsembleSampling(dim)}, family, **options)
            base, ours = both.summary().values()
            cell = f"{ours['regret'] / base['regret']:.2f} ± {ours['difference_se'] / base['regret']:.2f}"
            if count:
                failures = int(locked(both["default"], noise).sum())
                total, stuck, cell = total + runs, stuck + failures, f"{cell} ({failures})"
            cells.append(f"{cell} |")
        print(f"| {dim} | {count or 'ball'} | {runs} |", *cells, flush=True)
    print(f"\n{stuck} of {total} runs on finite sets locked.\n")


def labelled(folder):
    """Each cell: the mean reward over the first pass, and over five."""
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    bandits = {"digits": fe.DatasetBandit.from_labels(pixels / 16, digits)}
    for name, label in LABELS.items() if folder else ():
        table = fe.data.read_labelled(folder / name, label)
        bandits[name] = fe.DatasetBandit.from_labels(table.features, table.labels)
    print("| data |", *(f"{policy.__name__} |" for policy in POLICIES))
    print("|---" * (1 + len(POLICIES)) + "|")
    for name, bandit in bandits.items():
        policies = {policy.__name__: fe.PerArm(policy(bandit.dim), bandit.arms) for policy in POLICIES}
        options = {"runs": 20 if name == "digits" else 4, "seed": 2025, "record": [len(bandit)], "progress": False}
        results = fe.compare(policies, bandit, horizon=5 * len(bandit), **options)
        means = (np.mean(result.reward / result.steps, axis=0) for result in results.values())
        print(f"| {name} |", *(f"{first:.3f}, {five:.3f} |" for first, five in means), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["grid", "digits"])
    parser.add_argument("--data", type=Path, help="a folder with the UCI files " + ", ".join(LABELS))
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of runs of the grid")
    args = parser.parse_args()
    if "grid" in args.parts:
        grid(args.effort)
    if "digits" in args.parts:
        labelled(args.data)
