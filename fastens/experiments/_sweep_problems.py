"""The environments that a sweep's spec can name."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fastens import data
from fastens._runtime import Array, check
from fastens.actions import Ball, FiniteActions
from fastens.environments import DatasetBandit, RandomInstances

LISTS = ("theta", "drop", "keep", "categorical", "missing_values")
"""Options whose single value is a list."""
_READING = ("raw", "missing", "delimiter", "decimal", "encoding", "header", "skip_rows", "skip_footer", "array")
KINDS = {
    "random": ("dim", "count", "noise", "theta"),
    "ball": ("dim", "noise", "theta"),
    "catalogue": ("file", "target", "noise", *LISTS, *_READING),
    "dataset": ("file", "label", *LISTS[1:], *_READING),
}


class Problems:
    """Builds environments. Those that read a file in the same way share one copy of it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[str, Any] = {}
        self.inputs: dict[str, str] = {}  # the SHA-256 of each file read

    def build(self, kind: str, *, noise: Any = None, theta: Any = None, **options: Any) -> Any:
        if kind == "dataset":
            if "label" not in options:
                raise ValueError("a dataset needs label, the name or position of a column")
            return self._load(_dataset, **options)
        if theta is not None:
            theta = check.floats(theta, "theta", (None,))
        if kind != "catalogue":
            dim = check.integer(options.get("dim", 10 if theta is None else len(theta)), "dim")
            actions = Ball(dim) if kind == "ball" else check.integer(options.get("count", 100), "count")
            return RandomInstances(dim, actions, 0.5 if noise is None else noise, theta)
        if theta is not None and "target" in options:
            raise ValueError("give theta or target, not both")
        catalogue, fitted = self._load(_catalogue, **options)
        theta = fitted if theta is None else check.floats(theta, "theta", (catalogue.dim,))
        noise = default_noise(catalogue.features, theta) if noise is None else noise
        return RandomInstances(catalogue.dim, catalogue, noise, theta)

    def _load(self, read: Callable[..., Any], file: Any = None, **options: Any) -> Any:
        if not isinstance(file, str):
            raise ValueError(f"file must be the path of a table, not {file!r}")
        key = json.dumps([read.__name__, file, options], sort_keys=True)
        if key not in self._loaded:
            path = self._folder / Path(file).expanduser()
            self._loaded[key] = read(path, **options)
            with path.open("rb") as content:
                self.inputs[file] = hashlib.file_digest(content, "sha256").hexdigest()
        return self._loaded[key]


def _dataset(path: Path, **options: Any) -> DatasetBandit:
    labelled = data.read_labelled(path, **options)
    return DatasetBandit.from_labels(labelled.features, labelled.labels)


def _catalogue(path: Path, **options: Any) -> tuple[FiniteActions, Array | None]:
    table = data.read_actions(path, **options)
    return FiniteActions(table.features), None if table.target is None else fitted_theta(table.features, table.target)


def fitted_theta(features: Array, target: Array) -> Array:
    """The least-squares fit, scaled to norm 1."""
    theta = np.linalg.lstsq(features - features.mean(axis=0), target - target.mean(), rcond=1e-10)[0]
    if not theta.any() or np.ptp(target) == 0:
        raise ValueError("--target does not vary with the features, so every action would be the best")
    return theta / np.linalg.norm(theta)


def default_noise(features: Array, theta: Array | None) -> float:
    """The sd of the actions' mean rewards, to two digits."""
    spread = np.sqrt(features.var(axis=0).mean()) if theta is None else (features @ theta).std()
    return float(f"{spread:.2g}") or 1.0


def default_regularization(features: Array) -> float:
    """The policies' 0.2, which suits rows of norm 1, for rows that an outlier has made short in the unit ball."""
    return float(f"{0.2 * np.vdot(features, features) / len(features):.2g}") or 0.2
