"""Tables as catalogues of actions, as labelled data and as logs of decisions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastens.data._features import MAX_CATEGORIES, Columns, choose, complete, encode, standardise
from fastens.data._table import File, Key, Keys, Table, naming


@dataclass(frozen=True, eq=False)
class Catalogue:
    """(K, d) features with their names, a target for each row or None, and a line on what was done."""

    features: np.ndarray
    names: tuple[str, ...]
    target: np.ndarray | None
    description: str


@dataclass(frozen=True, eq=False)
class Labelled:
    """(n, d) features with their names, a label for each row, and a line on what was done."""

    features: np.ndarray
    names: tuple[str, ...]
    labels: np.ndarray
    description: str


@dataclass(frozen=True, eq=False)
class Log:
    """(n, d) contexts with their names, and each row's action label, reward and logging probability."""

    contexts: np.ndarray
    names: tuple[str, ...]
    actions: np.ndarray
    rewards: np.ndarray
    probabilities: np.ndarray | None
    description: str


def _gather(
    table: Table, roles: dict[str, Key | None], context: Keys | None, keep: Keys, missing: str
) -> tuple[Columns, dict[str, str], Columns]:
    """The feature columns, the name of the column in each role, and those columns' values."""
    found = {role: table.find(key) for role, key in roles.items() if key is not None}
    asked = [] if context is None else table.find_all(context)
    taken = [*found.values(), *asked]
    for name in found.values():
        if taken.count(name) > 1:
            raise ValueError(f"column {name!r} is given for two purposes")
    table.notes += [f"{role} {name!r}" for role, name in found.items()]
    outcomes = {name: table.column(name) for name in found.values()}
    names = [name for name in table.names if name not in outcomes] if context is None else asked
    features = choose(table, names, asked + table.find_all(keep))
    complete(table, features, outcomes, missing)
    return features, found, outcomes


def _numbers(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        raise ValueError(f"{table.where(0, name)}: this column must hold numbers, not text like {values[0]!r}")
    return values.astype(float)


def _labels(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    distinct = len(set(values))
    if distinct > max(MAX_CATEGORIES, len(values) / 2) and name not in table.categorical:
        raise ValueError(
            f"column {name!r} has {distinct:,} different values in {len(values):,} rows, so it does not "
            "look like arms; pass --categorical with this column if it is"
        )
    if values.dtype == object:
        return values.astype(str)
    whole = values.dtype.kind == "f" and np.all((values % 1 == 0) & (np.abs(values, dtype=float) < 2**53))
    return values.astype(np.int64) if whole else values.copy()


def _no_features(table: Table) -> ValueError:
    advice = "see --keep, --categorical and --raw"
    return ValueError("; ".join(["no column is left to use as a feature", *table.notes, advice]))


def _contexts(table: Table, columns: Columns, raw: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    """Features for per-arm models, which have no intercept of their own."""
    matrix, names, one_hot = encode(table, columns, raw)
    if raw:
        if not names:
            raise _no_features(table)
        table.notes.append("numbers as they are")
        return matrix, tuple(names)
    # One-hot columns stay 0 or 1: standardised, a rare category would become an outlier.
    matrix[:, ~one_hot] = standardise(matrix[:, ~one_hot])
    matrix = np.column_stack([matrix, np.ones(len(matrix))])
    matrix /= np.median(np.linalg.norm(matrix, axis=1))
    table.notes.append("numbers standardised, a constant added, rows scaled to a median norm of 1")
    return matrix, (*names, "(constant)")


def _describe(path: File, table: Table, matrix: np.ndarray) -> str:
    shape = f"{Path(path).name}: {len(matrix):,} rows, {matrix.shape[1]:,} features"
    return "; ".join([shape, *table.notes])


def read_actions(
    path: File,
    *,
    target: Key | None = None,
    raw: bool = False,
    keep: Keys = (),
    missing: str = "error",
    **options: Any,
) -> Catalogue:
    """Read a catalogue with one action in each row.

    Text columns are one-hot coded. Unless `raw`, columns are standardised and one common factor scales
    the rows into the unit ball. `target` is a column to return apart from the features. Ids and dates
    are left out, except columns of numbers in `keep`. `missing` is "error", "drop" (the rows) or "mean".
    The other options are those of `read_table`.
    """
    with naming(path):
        table = Table(path, **options)
        columns, found, outcomes = _gather(table, {"target": target}, None, keep, missing)
        values = _numbers(table, found["target"], outcomes[found["target"]]) if found else None
        matrix, names, _ = encode(table, columns, raw)
        if not names:
            raise _no_features(table)
    if raw:
        table.notes.append("numbers as they are")
    else:
        matrix = standardise(matrix)
        # The margin keeps rounding from putting the longest row just outside the ball.
        matrix /= np.linalg.norm(matrix, axis=1).max() * (1 + 1e-14) or 1
        table.notes.append("columns standardised, rows scaled into the unit ball")
    return Catalogue(matrix, tuple(names), values, _describe(path, table, matrix))


def read_labelled(
    path: File, label: Key, *, raw: bool = False, keep: Keys = (), missing: str = "error", **options: Any
) -> Labelled:
    """Read rows of features, each with a class in the column `label` (a name or a 0-based position).

    Text columns are one-hot coded. Unless `raw`, numbers are standardised, a constant column is added
    and one common factor gives the rows a median norm of 1. The options are those of `read_actions`.
    """
    if label is None:
        raise TypeError("label must be a column's name or position, not None")
    with naming(path):
        table = Table(path, **options)
        columns, found, outcomes = _gather(table, {"label": label}, None, keep, missing)
        labels = _labels(table, found["label"], outcomes[found["label"]])
        if not columns:
            raise _no_features(table)
        matrix, names = _contexts(table, columns, raw)
    return Labelled(matrix, names, labels, _describe(path, table, matrix))


def read_log(
    path: File,
    *,
    action: Key,
    reward: Key,
    probability: Key | None = None,
    context: Keys | None = None,
    raw: bool = False,
    keep: Keys = (),
    missing: str = "error",
    **options: Any,
) -> Log:
    """Read logged decisions, in the order of the file.

    `probability` is the column with the logging policy's chance of the action it took. `context` lists
    the feature columns, by default all the others, which are prepared as in `read_labelled`.
    """
    if action is None or reward is None:
        raise TypeError("action and reward must each be a column's name or position, not None")
    with naming(path):
        table = Table(path, **options)
        roles = {"action": action, "reward": reward, "probability": probability}
        columns, found, outcomes = _gather(table, roles, context, keep, missing)
        actions = _labels(table, found["action"], outcomes[found["action"]])
        rewards = _numbers(table, found["reward"], outcomes[found["reward"]])
        chances = None
        if name := found.get("probability"):
            chances = _numbers(table, name, outcomes[name])
            if len(bad := np.flatnonzero((chances <= 0) | (chances > 1))):
                raise ValueError(
                    f"{table.where(bad[0], name)}: the probability of a logged action must be above 0 and "
                    f"at most 1, not {chances[bad[0]]} ({len(bad):,} such in this column)"
                )
        matrix, names = _contexts(table, columns, raw)
    return Log(matrix, names, actions, rewards, chances, _describe(path, table, matrix))
