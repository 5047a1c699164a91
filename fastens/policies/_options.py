"""Policies by name, and their options as files, sweeps and the command line write them."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastens._runtime import check
from fastens.fits import LINKS
from fastens.policies._scale import ConfidenceScale

POLICIES: dict[str, Any] = {}
OPTION_TYPES: dict[str, type] = {"ConfidenceScale": ConfidenceScale}
LATER_OPTIONS = {"prior_mean": None, "link": "identity", "epsilon": 0.0}
"""Every policy's options that version 1.0 lacked, with their defaults."""


def checked_later_option(name: str, value: Any, dim: int) -> Any:
    if name == "link":
        return check.choice(value, name, LINKS)
    if name == "epsilon":
        return check.number(value, name, high=1.0)
    return None if value is None else np.broadcast_to(check.floats(value, name, (dim,), (), limit=1e50), dim).copy()


def parameters_of(cls: type) -> frozenset[str]:
    """The names in the constructor's signature, with "**" if it takes any."""
    parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
    return frozenset("**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters)


def encode_option(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"type": type(value).__name__, **dataclasses.asdict(value)}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def build_policy(kind: str | type, dim: int, options: Mapping[str, Any]) -> Any:
    """A policy from its class or name, and options that may have been through JSON or TOML."""
    cls = kind if isinstance(kind, type) else POLICIES[check.choice(kind, "policy", POLICIES)]
    decoded = dict(options)
    for option, value in options.items():
        if isinstance(value, dict) and "type" in value:
            option_type = OPTION_TYPES[check.choice(value["type"], f"the type of {option}", OPTION_TYPES)]
            decoded[option] = option_type(**{field: v for field, v in value.items() if field != "type"})
    return cls(dim, **decoded)
