"""A sweep's folder: one manifest, and a file for each finished piece. docs/sweeps.md gives the format."""

import contextlib
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, PathLike, check, write_atomically
from fastens._version import __version__
from fastens.experiments._sweep_spec import Plan
from fastens.simulation import Piece, Records
from fastens.storage import read_archive, write_archive

VERSION = 1
MANIFEST = "sweep.json"
_FIELDS = {"id": str, "spec": dict, "inputs": dict, "versions": dict, "cells": list, "policies": list, "steps": list}


class Store:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).absolute()
        try:
            self.manifest = manifest = json.loads((self.folder / MANIFEST).read_bytes())
            if manifest["format"] != "fastens-sweep":
                raise ValueError("it is not a sweep's manifest")
            if manifest["version"] != VERSION:
                raise ValueError(f"it has format version {manifest['version']}; a newer fastens may open it")
            if wrong := [name for name, kind in _FIELDS.items() if not isinstance(manifest[name], kind)]:
                raise ValueError(f"{wrong[0]} is damaged")
            self.runs = check.integer(manifest["spec"]["runs"], "runs")
            self.steps = np.array(manifest["steps"], np.int64)
        except (KeyError, TypeError, ValueError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load {self.folder / MANIFEST}: {reason}") from None

    @classmethod
    def for_plan(cls, folder: PathLike, plan: Plan) -> Self:
        """Start a folder, or open one that was started from the same spec and files."""
        folder, manifest = Path(folder), _describe(plan)
        if not (folder / MANIFEST).exists():
            folder.mkdir(parents=True, exist_ok=True)
            if any(not path.name.startswith(".") for path in folder.iterdir()):
                raise ValueError(f"{folder} is not empty and holds no sweep; choose another folder")
            with write_atomically(folder / MANIFEST) as file:
                file.write(json.dumps(manifest, indent=1, allow_nan=False).encode())
        store = cls(folder)
        old = store.manifest
        changes = _differences(old["spec"], plan.spec) or [
            f"the content of {name}" for name in _differences(old["inputs"], plan.inputs)
        ]
        if changes or old["cells"] != plan.cells:
            raise store._refusal(f"holds another sweep: {', '.join(changes) or 'the order of the options'} changed")
        return store

    def require_same_code(self, plan: Plan) -> None:
        """Other code may give other numbers, so it may read a sweep but not add to it."""
        old, new = self.manifest, _describe(plan)
        if changed := [name for name in _differences(old["versions"], new["versions"]) if name != "python"]:
            raise self._refusal(
                f"was started with {changed[0]} {old['versions'].get(changed[0])}, which resuming needs"
            )
        if (old["policies"], old["steps"]) != (new["policies"], new["steps"]):
            raise self._refusal("was started with other default options")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.folder} {reason}. To start afresh, choose another folder or delete this one")

    def write(self, piece: Piece, records: Records) -> None:
        folder = self.folder / "pieces" / str(piece.job)
        folder.mkdir(parents=True, exist_ok=True)
        header = {"sweep": self.manifest["id"], "cell": piece.job, "start": piece.runs.start, "stop": piece.runs.stop}
        arrays = {"regret": records.regret, "reward": records.reward}
        write_archive(folder / f"{piece.runs.start}-{piece.runs.stop}.npz", "sweep-piece", header, arrays)

    def missing(self) -> Iterator[Piece]:
        for cell in range(len(self.manifest["cells"])):
            absent = np.ones(self.runs, bool)
            for rows, _ in self._pieces(cell):
                absent[rows] = False
            edges = np.flatnonzero(np.diff(absent, prepend=False, append=False))
            yield from (Piece(cell, range(start, stop)) for start, stop in edges.reshape(-1, 2).tolist())

    def read(self, cell: int, *, final: bool) -> tuple[Array, Array, Array]:
        """Steps, regret and reward; at the horizon alone if `final`."""
        columns = slice(-1 if final else 0, None)
        check.require_memory(16 * self.runs * len(self.steps[columns]), "a cell of the sweep")
        regret, reward = np.full((2, self.runs, len(self.steps[columns])), np.nan)
        for rows, arrays in self._pieces(cell):
            regret[rows], reward[rows] = arrays["regret"][:, columns], arrays["reward"][:, columns]
        if absent := np.isnan(regret[:, -1]).sum():
            raise ValueError(f"{self.folder} is unfinished: cell {cell} lacks {absent} runs; run the sweep again")
        return self.steps[columns].copy(), regret, reward

    def _pieces(self, cell: int) -> Iterator[tuple[slice, dict[str, Array]]]:
        """One at a time. A damaged piece, or one of another sweep or cell, counts as absent."""
        for path in (self.folder / "pieces" / str(cell)).glob("*.npz"):
            sound = False
            with contextlib.suppress(ValueError), read_archive(path) as (header, arrays):
                start, stop = check.integer(header["start"], "start", low=0), check.integer(header["stop"], "stop")
                fits = arrays["regret"].shape == arrays["reward"].shape == (stop - start, len(self.steps))
                sound = fits and stop <= self.runs and (header["sweep"], header["cell"]) == (self.manifest["id"], cell)
            if sound:
                yield slice(start, stop), arrays


def _describe(plan: Plan) -> dict[str, Any]:
    versions = {name.lower(): importlib.metadata.version(name) for name in ("NumPy", "Numba")}
    content = {
        "spec": plan.spec,
        "inputs": plan.inputs,
        "versions": {"fastens": __version__, **versions, "python": platform.python_version()},
        "cells": plan.cells,
        "policies": plan.policies,
        "steps": plan.jobs[0].steps.tolist(),
    }
    text = json.dumps(content)
    stamp = {"format": "fastens-sweep", "version": VERSION, "id": hashlib.sha256(text.encode()).hexdigest()}
    return stamp | json.loads(text)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]
