"""How well the default options decide.

Usage: python -m benchmarks.quality [shared] [clicks] [labels] [constants] [peers] [--data FOLDER] [--effort 1.0]
`peers` is slow, and needs the extra of that name.
"""

import argparse
import importlib
from pathlib import Path
from unittest import mock

import numba
import numpy as np

import fastens as fe
from benchmarks._report import print_row, start_table
from benchmarks.rivals.defaults import bayesian_bandits, beta_thompson, vowpal_wabbit

SEED = 2025
STUCK_SHARE = 0.05  # a run is stuck if the best action had less than this of its last tenth, however small the gap
LABELS = {
    "letter": ("letter-recognition.data", 0),
    "shuttle": ("shuttle.trn", 9),
    "mushroom": ("agaricus-lepiota.data", 0),
}
SPHERES = {  # d, the number of actions, σ, and the length of rows
    "d = 5, 20 actions, σ = 0.3": (5, 20, 0.3, 1),
    "d = 20, 20 actions, σ = 1": (20, 20, 1.0, 1),
    "d = 20, 200 actions, σ = 0.3": (20, 200, 0.3, 1),
    "d = 8, 50 actions, σ = 0.005": (8, 50, 0.005, 1),
    "d = 8, 50 actions, σ = 0.3, rows of length 0.01": (8, 50, 0.3, 0.01),
}
RATES = {  # for each segment and arm
    "0.3% to 1.2%, 4 arms": [[0.003, 0.006, 0.012, 0.006]],
    "3% and 5%, 2 segments": [[0.05, 0.03], [0.03, 0.05]],
    "10% to 30%, 3 arms, 9 segments": [np.roll([0.1, 0.2, 0.3], shift) for shift in range(9)],
    "90% to 99%, 3 arms, 2 segments": [[0.9, 0.96, 0.99], [0.99, 0.9, 0.96]],
}

WITHOUT = {  # for each constant of the automatic rules: its module, the value that takes it out, and whom it serves
    "SPREAD": ("policies._scale", 1.0, "one fit"),
    "GROWTH": ("policies._scale", 0.0, "long runs"),
    "ARM_SPREAD": ("policies._scale", 1.0, "arms"),
    "PRIOR_WIDTH": ("fits._evidence", 1e6, "links"),
    "QUANTILE": ("fits._evidence", 0.5, "one fit"),
    "WIDTHS_FOR_A_DRAW": ("policies._linucb", 1.0, "LinUCB"),
    "ANCHOR_ROWS": ("fits._refit", 1e-3, "arms"),
    "LABEL_NOISE": ("fits._refit", 0.0, "kernel"),
    "MATURE_ROWS": ("policies._scale", 1e-9, "arms"),
    "NEGLECT": ("policies._scale", 0.0, "arms"),
    "BORROWED_ROWS": ("policies._scale", 1e-3, "arms"),
    "SKEW": ("policies._scale", 0.0, "arms"),
}


def unit(rng, *shape):
    rows = rng.standard_normal(shape)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def shared_problems(runs):
    """Actions and θ* for each run, and the σ and λ that suit them."""
    rng = np.random.default_rng(SEED)
    for name, (dim, count, noise, length) in SPHERES.items():
        actions, thetas = length * unit(rng, runs, count, dim), unit(rng, runs, dim) / length
        yield name, actions, thetas, noise, dim * (noise * length) ** 2
    thetas = 2000 + 15 * rng.standard_normal((runs, 6))
    yield "6 actions paying 2,000 ± 15, σ = 20", np.tile(np.eye(6), (runs, 1, 1)), thetas, 20.0, 1e-4


def shared(args, horizon=4000):
    note = "Regret over that of informed Thompson sampling ± the paired standard error, and the share of runs stuck."
    start_table("One fit", note, ["Problem", "Informed", "Default", "Raw columns", "λ = 0.2"])
    for name, actions, thetas, noise, ridge in shared_problems(max(2, int(200 * args.effort))):
        dim, best = thetas.shape[1], np.einsum("rkd,rd->rk", actions, thetas).argmax(axis=1)
        units, default = np.logspace(-2, 4, dim), fe.EnsembleSampling(dim)
        plain = fe.LinearBandit.stack(actions, thetas, noise=noise)
        raw = fe.LinearBandit.stack((actions + 100 * np.arange(dim)) * units, thetas / units, noise=noise)
        informed = fe.ThompsonSampling(dim, regularization=ridge, scale=noise)
        games = (
            (informed, plain),
            (default, plain),
            (default, raw),
            (fe.EnsembleSampling(dim, regularization=0.2), plain),
        )
        results = [fe.simulate(*game, horizon=horizon, seed=SEED, trace=True, progress=False) for game in games]
        regrets = np.array([result.regret[:, -1] for result in results])
        shares = [(result.actions[:, -horizon // 10 :] == best[:, None]).mean(axis=1) for result in results]
        print_row(name, *map(cell, regrets, [regrets[0]] * 4, np.less(shares, STUCK_SHARE)))


def cell(regrets, reference, stuck):
    """`reference` may have further runs."""
    base, gaps = reference.mean(), regrets - reference[: len(regrets)]
    error = f" ± {gaps.std(ddof=1) / len(gaps) ** 0.5 / base:.2f}" if gaps.any() else ""
    return f"{regrets.mean() / base:.2f}{error} ({np.mean(stuck):.1%})"


@numba.njit
def _play(state, contexts, paid):
    chosen = np.zeros(len(paid), np.int64)
    for t in range(len(paid)):
        chosen[t] = state.select(contexts[t])
        state.update(contexts[t], chosen[t], paid[t, chosen[t]])
    return chosen


def per_arm(**options):
    def play(contexts, paid, seed):
        policy = fe.PerArm(fe.EnsembleSampling(contexts.shape[1], seed=seed, **options), paid.shape[1])
        return _play(policy.state, contexts, paid)

    return play


def click_runs(play, rates, horizon, runs):
    """Each run's regret, and whether it is stuck in any segment."""
    rates, late, outcomes = np.array(rates), slice(-horizon // 10, None), []
    for seed in range(SEED, SEED + runs):
        rng = np.random.default_rng(seed)
        segments = rng.integers(len(rates), size=horizon)
        paid = 1.0 * (rng.random((horizon, rates.shape[1])) < rates[segments])
        gaps = rates.max(axis=1)[segments] - rates[segments, play(np.eye(len(rates))[segments], paid, seed)]
        shares = np.bincount(segments[late], gaps[late] == 0) / np.bincount(segments[late])
        outcomes.append((gaps.sum(), shares.min() < STUCK_SHARE))
    return np.array(outcomes).T


def click_table(title, players, horizon=10_000):
    """`players` gives a function and a number of runs for each name. The first is the reference."""
    note = f"Regret after {horizon:,} rounds over that of Beta Thompson sampling, and the share of runs stuck."
    start_table(title, note, ["Rates", *players])
    for name, rates in RATES.items():
        results = [click_runs(play, rates, horizon, runs) for play, runs in players.values()]
        print_row(name, *(cell(regrets, results[0][0], stuck) for regrets, stuck in results))


def datasets(folder):
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    yield "digits", pixels / 16, digits
    for name, (file, label) in LABELS.items() if folder else ():
        table = fe.data.read_labelled(folder / file, label)
        yield name, table.features, np.unique(table.labels, return_inverse=True)[1]


def label_table(title, players, folder, rows=5000):
    start_table(title, f"Mean reward over a first pass of at most {rows:,} rows.", ["Data", *players])
    most = max(runs for _, runs in players.values())
    for name, X, y in datasets(folder):
        orders = [np.random.default_rng(SEED + run).permutation(len(y))[:rows] for run in range(most)]
        paid, cells = np.eye(y.max() + 1)[y], []
        for play, runs in players.values():
            hits = [play(X[order], paid[order], seed) == y[order] for seed, order in enumerate(orders[:runs])]
            cells.append(f"{np.mean(hits):.3f}")
        print_row(name, *cells)


def ours(runs):
    options = {"Default": {}, "Logistic": {"link": "logistic"}}
    return {name: (per_arm(**chosen), runs) for name, chosen in options.items()}


def clicks(args):
    runs = max(2, int(200 * args.effort))
    click_table("Clicks", {"Beta": (beta_thompson, runs), **ours(runs)})


def labels(args):
    def kernel(X, paid, seed):
        return per_arm()(fe.KernelFeatures(X, seed=seed)(X), paid, seed)

    runs = max(1, int(6 * args.effort))
    label_table("Labels", {**ours(runs), "Kernel": (kernel, -(-runs // 3))}, args.data)


def regrets_by_problem(user, runs):
    """Each run's regret on the problems of one kind of policy."""
    if user in ("arms", "kernel"):
        _, pixels, digits = next(datasets(None))
        pixels = fe.KernelFeatures(pixels, size=128, seed=SEED)(pixels) if user == "kernel" else pixels
        game = fe.PerArm(fe.EnsembleSampling(pixels.shape[1]), 10), fe.DatasetBandit.from_labels(pixels, digits)
        found = {
            "digits": fe.simulate(
                *game, horizon=len(digits), runs=max(2, runs // 20), seed=SEED, progress=False
            ).regret[:, -1]
        }
        return found | {
            name: click_runs(per_arm(), rates, 10_000, max(2, runs // 4))[0] for name, rates in RATES.items()
        }
    if user == "long runs":  # whose length also follows the effort
        rng = np.random.default_rng(SEED)
        bandit = fe.LinearBandit.stack(unit(rng, runs, 50, 8), unit(rng, runs, 8), noise=0.3)
        result = fe.simulate(fe.EnsembleSampling(8), bandit, horizon=250 * runs, seed=SEED, progress=False)
        return {"d = 8, 50 actions, σ = 0.3": result.regret[:, -1]}
    if user == "links":
        rng = np.random.default_rng(SEED)
        bandit = fe.LinearBandit.stack(unit(rng, runs, 50, 8), 3 * unit(rng, runs, 8), link="logistic")
        result = fe.simulate(fe.EnsembleSampling(8, link="logistic"), bandit, horizon=1000, seed=SEED, progress=False)
        return {"d = 8, 50 actions, logistic": result.regret[:, -1]}
    found, kind = {}, fe.LinUCB if user == "LinUCB" else fe.EnsembleSampling
    for name, actions, thetas, noise, _ in shared_problems(runs):
        policy = kind(thetas.shape[1])
        bandit = fe.LinearBandit.stack(actions, thetas, noise=noise)
        found[name] = fe.simulate(policy, bandit, horizon=3000, seed=SEED, progress=False).regret[:, -1]
    return found


def constants(args):
    note = "Regret without a constant over that with it ± the paired standard error, where that is surest to be more."
    start_table("Constants", note, ["Constant", "Value", "Without", "Regret", "Problem"])
    runs = max(2, int(400 * args.effort))
    usual = {user: regrets_by_problem(user, runs) for user in {user for *_, user in WITHOUT.values()}}
    for constant, (path, neutral, user) in WITHOUT.items():
        module = importlib.import_module(f"fastens.{path}")
        with (
            mock.patch.object(module, constant, neutral),
            mock.patch.object(fe.extend.Policy, "_packer", return_value=None),
        ):
            gaps = {
                name: (v - usual[user][name]) / usual[user][name].mean()
                for name, v in regrets_by_problem(user, runs).items()
            }
        errors = {name: gap.std(ddof=1) / len(gap) ** 0.5 for name, gap in gaps.items()}
        worst = max(gaps, key=lambda name: gaps[name].mean() - 2 * errors[name])
        ratio = f"{1 + gaps[worst].mean():.2f} ± {errors[worst]:.2f}"
        print_row(f"`{constant}`", f"{getattr(module, constant):g}", f"{neutral:g}", ratio, worst)


def peers(args):
    """On shorter runs, as bayesianbandits takes milliseconds a step."""
    runs = max(1, int(args.effort))
    players = {
        "fastens": (per_arm(), 10),
        "Vowpal Wabbit": (vowpal_wabbit, 2),
        "bayesianbandits": (bayesian_bandits, 1),
    }
    players = {name: (play, runs * count) for name, (play, count) in players.items()}
    label_table("Peers on labels", players, args.data, rows=1000)
    players = {name: (play, 2 * count) for name, (play, count) in players.items()}
    click_table("Peers on clicks", {"Beta": (beta_thompson, 50 * runs), **players}, horizon=5000)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shared, clicks, labels, constants, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["shared", "clicks", "labels"], help=", ".join(parts))
    files = ", ".join(file for file, _ in LABELS.values())
    parser.add_argument("--data", type=Path, help=f"a folder with the UCI files {files}")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of runs")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in args.parts:
        parts[name](args)
