"""Checks a sweep's spec and expands it into cells: one for each policy setting in each environment setting."""

import contextlib
import difflib
import inspect
import itertools
import json
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastens._runtime import PathLike, check
from fastens.environments import Environment
from fastens.experiments._sweep_problems import KINDS, LISTS, Problems, default_regularization
from fastens.policies import POLICIES, PerArm, build_policy, describe, encode_option
from fastens.simulation import Job, checkpoints, make_job

_DEFAULTS = {"runs": 20, "seed": 0, "record": 100, "environment": {"kind": "random"}}
# A user's own policy may have an option that is called like another column.
_TAKEN = {"policy", "environment", "run", "runs", "step", "horizon", "regret", "reward"}.union(*KINDS.values())


@dataclass(frozen=True)
class Plan:
    spec: dict[str, Any]
    inputs: dict[str, str]
    cells: list[dict[str, Any]]  # the names and the given options, as they appear in tables
    policies: list[dict[str, Any]]  # every option, defaults included
    jobs: list[Job]
    folder: Path  # where the spec's paths start


def make_plan(source: PathLike | Mapping[str, Any]) -> Plan:
    if isinstance(source, Mapping):
        return _expand(source, Path())
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"spec must be the path of a TOML file, or a dict, not {source!r:.60}")
    with _naming(os.fspath(source)):
        return _expand(tomllib.loads(Path(source).read_text("utf-8-sig")), Path(source).parent)


def _expand(given: Mapping[str, Any], folder: Path) -> Plan:
    _require_known(given, ("horizon", "policy", *_DEFAULTS))
    spec = json.loads(json.dumps(_DEFAULTS | dict(given), default=_plain))
    for key in ("horizon", "policy"):
        if key not in spec:
            raise ValueError(f"the spec has no {key}")
    horizon, seed = check.integer(spec["horizon"], "horizon", high=2**53), check.integer(spec["seed"], "seed", low=0)
    steps = checkpoints(spec["record"], horizon, check.integer(spec["runs"], "runs"))
    settings = list(_settings(spec, "policy", {name: _options_of(cls) for name, cls in POLICIES.items()}))
    problems, cells, policies, jobs = Problems(folder), {}, [], []
    for place, name, kind, options in _settings(spec, "environment", KINDS):
        with _naming(place):
            environment = problems.build(kind, **options)
            example = environment if isinstance(environment, Environment) else environment(np.random.default_rng(0))
        scaled = kind == "catalogue" and not options.get("raw")
        regularization = default_regularization(environment.actions.features) if scaled else None
        for policy_place, policy_name, policy_kind, policy_options in settings:
            with _naming(f"{policy_place} in {place}"):
                policy = build_policy(policy_kind, example.dim, policy_options, regularization)
                player = policy if example.arms is None else PerArm(policy, example.arms)
                job = make_job(player, example, horizon=horizon, runs=1, seed=seed, record=1)
                own = {f"policy_{key}" if key in _TAKEN else key: value for key, value in policy_options.items()}
                cell = {"policy": policy_name, "environment": name} | own | options
                if (key := json.dumps(cell, sort_keys=True)) in cells:
                    raise ValueError(f"{key} occurs twice; remove one, or give them different names")
            cells[key] = {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in cell.items()}
            policies.append(describe(policy))
            jobs.append(replace(job, environment=environment, steps=steps))
    columns = dict.fromkeys(key for cell in cells.values() for key in cell)
    return Plan(spec, problems.inputs, [columns | cell for cell in cells.values()], policies, jobs, folder)


def _settings(
    spec: dict[str, Any], section: str, kinds: Mapping[str, Collection[str] | None]
) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """The place in the spec, name, kind and options of each combination in each table of a section."""
    tables = spec[section] if isinstance(spec[section], list) else [spec[section]]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"{section} must be one or more tables, each headed [[{section}]]")
    for number, table in enumerate(tables, 1):
        with _naming(place := f"{section} {number}"):
            if "kind" not in table:
                _require_known(table, {"kind", "name"}.union(*filter(None, kinds.values())))
                raise ValueError(f"it needs a kind: one of {', '.join(kinds)}")
            for values in itertools.product(*(_values(key, value) for key, value in table.items())):
                options = dict(zip(table, values, strict=True))
                kind = check.choice(options.pop("kind"), "kind", kinds)
                name = str(options.pop("name", kind))
                if (known := kinds[kind]) is not None:
                    _require_known(options, ("kind", "name", *known), f" for {kind}")
                yield place, name, kind, options


def _values(key: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or (key in LISTS and not any(isinstance(item, list) for item in value)):
        return [value]
    if not value:
        raise ValueError(f"{key} is an empty list")
    return value


def _options_of(cls: type) -> list[str] | None:
    """None if the class takes any keyword."""
    parameters = list(inspect.signature(cls).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters if parameter.name != "seed"]


def _require_known(keys: Collection[str], known: Collection[str], where: str = "") -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(sorted(known))}"
            if key in ("horizon", "runs", "seed", "record"):
                advice = "it belongs above the first table"
            raise ValueError(f"unknown key {key!r}{where}; {advice}")


def _plain(value: Any) -> Any:
    """What JSON can hold, for the values that a spec written in Python may have."""
    if isinstance(value, range | os.PathLike):
        return list(value) if isinstance(value, range) else os.fspath(value)
    if (encoded := encode_option(value)) is value:
        raise TypeError(f"a spec holds numbers, text, lists and tables, not {value!r:.60}")
    return encoded


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None
