"""What a folder says about its sweep, in each format version. docs/formats.md gives the format."""

import hashlib
import importlib.metadata
import itertools
import json
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from fastens._runtime import check
from fastens._version import __version__
from fastens.experiments.kinds import kind_name
from fastens.experiments.sweep._spec import FEEDBACK, Setting, read_spec
from fastens.storage import reduce_by_name

VERSION = 3
MANIFEST = "sweep.json"
_FORMAT = "fastens-sweep"
_ID_DIGITS = 20


@dataclass(frozen=True)
class Cell:
    id: str  # the folder of its pieces
    row: dict[str, Any]  # the names and the given options, as they appear in tables
    setting: dict[str, Any]  # kinds and given options
    sources: dict[str, str]  # a digest of each file and of the user's code, by what messages call it
    policy: dict[str, Any] | None  # every option, defaults included

    __reduce_ex__ = reduce_by_name

    @property
    def label(self) -> str:
        """What the user takes it for. It outlives an edit of its sources, as its id does not."""
        return digest([self.setting, self.row["policy"], self.row["environment"]])


@dataclass(frozen=True)
class Manifest:
    version: int  # of the format in which runs were last added
    id: str  # stamps its pieces
    spec: dict[str, Any]
    versions: dict[str, str]
    steps: list[int]
    cells: list[Cell]

    __reduce_ex__ = reduce_by_name

    @classmethod
    def start(cls, spec: dict[str, Any], steps: list[int], cells: list[Cell]) -> Self:
        libraries = {name.lower(): importlib.metadata.version(name) for name in ("NumPy", "Numba")}
        versions = {"fastens": __version__, **libraries, "python": platform.python_version()}
        return cls(VERSION, digest([shared_rules(spec), steps, versions]), spec, versions, steps, cells)

    @classmethod
    def decode(cls, content: Mapping[str, Any]) -> Self:
        if content["format"] != _FORMAT:
            raise ValueError("it is not a sweep's manifest")
        if content["version"] not in range(1, VERSION + 1):
            raise ValueError(f"it has format version {content['version']}; a newer fastens may open it")
        fields = {"id": str, "spec": dict, "versions": dict, "steps": list, "cells": list}
        if wrong := [name for name, kind in fields.items() if not isinstance(content[name], kind) or not content[name]]:
            raise ValueError(f"{wrong[0]} is damaged")
        check.integer(content["spec"]["runs"], "runs")
        check.integer(content["spec"]["seed"], "seed", low=0)
        steps = [check.integer(step, "each of steps") for step in content["steps"]]
        cells = _cells_of_version_1(content) if content["version"] == 1 else [Cell(**c) for c in content["cells"]]
        for cell in cells:
            is_whole = cell.row.keys() == cells[0].row.keys() >= {"policy", "environment"}
            is_whole = is_whole and isinstance(cell.row["policy"], str) and isinstance(cell.row["environment"], str)
            if not (is_whole and re.fullmatch("[0-9a-f]+", cell.id) and isinstance(cell.sources, dict)):
                raise ValueError("cells is damaged")
        return cls(content["version"], content["id"], content["spec"], content["versions"], steps, cells)

    def encode(self) -> bytes:
        return json.dumps({"format": _FORMAT} | asdict(self), indent=1, allow_nan=False).encode()


def _cells_of_version_1(content: Mapping[str, Any]) -> list[Cell]:
    """Its cells were known by their places in the grid, and its files were listed for the whole sweep."""
    _, environments, policies, _ = read_spec(content["spec"], len(content["cells"]))  # it had no limit of its own
    cells: list[Cell] = []
    places = itertools.product(environments, policies)
    for (environment, policy), row, built in zip(places, content["cells"], content["policies"], strict=True):
        file = environment.options.get("file")
        sources = {} if file is None else {file_source(file): content["inputs"][file]}
        cells.append(Cell(str(len(cells)), row, setting_of(policy, environment, {}), sources, built))
    return cells


def shared_rules(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What all the pieces in a folder have in common."""
    return {key: spec.get(key) for key in ("horizon", "seed", "record")} | {"trace": spec.get("trace", False)}


def setting_of(policy: Setting, environment: Setting, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` are those of `simulate` that belong to a cell. One at its default is left out."""
    return {
        "policy": {"kind": kind_name(policy.kind), **policy.options},
        "environment": {"kind": kind_name(environment.kind), **environment.options},
        **{key: value for key, value in options.items() if value != FEEDBACK.get(key)},
    }


def file_source(file: str) -> str:
    return f"the content of {file}"


def digest(value: Any) -> str:
    """Blind to the order of keys, and to whether a whole number is written 1 or 1.0."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:_ID_DIGITS]
