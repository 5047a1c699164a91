"""The options that every policy has, and policies by name, as files, sweeps and the command line write them."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Seed, check
from fastens.fits import LINKS, SOLVERS, Link, Regularization, SolverName, checked_regularization
from fastens.policies._scale import ConfidenceScale, ScaleLike, checked_scale

POLICIES: dict[str, Any] = {}
OPTION_TYPES: dict[str, type] = {"ConfidenceScale": ConfidenceScale}


class FitOptions(TypedDict, total=False):
    regularization: Regularization | None
    prior_mean: ArrayLike | None
    link: Link
    epsilon: float
    forgetting: float
    window: int | None
    solver: SolverName
    seed: Seed


class Options(FitOptions, total=False):
    scale: ScaleLike


DEFAULTS: dict[str, Any] = {
    "regularization": None,
    "prior_mean": None,
    "link": "identity",
    "scale": "auto",
    "epsilon": 0.0,
    "forgetting": 1.0,
    "window": None,
    "solver": "auto",
}


def checked_options(given: Mapping[str, Any], dim: int) -> dict[str, Any]:
    """All of `DEFAULTS`, after whatever else is given."""
    options = {name: value for name, value in given.items() if name not in DEFAULTS}
    ridge, mean, link, scale, epsilon, forgetting, window, solver = (given.get(*item) for item in DEFAULTS.items())
    if mean is not None:
        mean = np.broadcast_to(check.floats(mean, "prior_mean", (dim,), (), limit=1e50), dim).copy()
    return options | {  # sweep folders hold digests that depend on this order
        "prior_mean": mean,
        "link": check.choice(link, "link", LINKS),
        "epsilon": check.number(epsilon, "epsilon", high=1.0),
        "regularization": None if ridge is None else checked_regularization(ridge, dim),
        "scale": checked_scale(scale),
        "forgetting": check.number(forgetting, "forgetting", low=1e-6, high=1.0),
        "window": None if window is None else check.integer(window, "window", high=2**40),
        "solver": check.choice(solver, "solver", SOLVERS),
    }


def spell_out_options(constructor: Any) -> None:
    """Give a constructor that takes `**options: Unpack[…]` the signature that `help` and notebooks should show."""
    signature = inspect.signature(constructor)
    *own, rest = signature.parameters.values()
    for name, annotation in rest.annotation.__args__[0].__annotations__.items():
        own.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=annotation))
    constructor.__signature__ = signature.replace(parameters=own)


def parameters_of(cls: type) -> frozenset[str]:
    """The names in the constructor's signature, with "**" if it takes any."""
    parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
    return frozenset("**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters)


def encode_option(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"type": type(value).__name__, **dataclasses.asdict(value)}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def policy_class(kind: str | type) -> Any:
    return kind if isinstance(kind, type) else POLICIES[check.choice(kind, "policy", POLICIES)]


def build_policy(kind: str | type, dim: int, options: Mapping[str, Any]) -> Any:
    """A policy from its class or name, and options that may have been through JSON or TOML."""
    cls, decoded = policy_class(kind), dict(options)
    for option, value in options.items():
        if isinstance(value, dict) and "type" in value:
            option_type = OPTION_TYPES[check.choice(value["type"], f"the type of {option}", OPTION_TYPES)]
            decoded[option] = option_type(**{field: v for field, v in value.items() if field != "type"})
    return cls(dim, **decoded)
