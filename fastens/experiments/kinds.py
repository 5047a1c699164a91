"""Kinds, and the policies that they name. A kind is a built-in name, or a user's own class, function or object."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastens._runtime import is_own
from fastens.features import Coding
from fastens.policies import PerArm, Policy, build_policy, policy_class, restore_policy
from fastens.storage import read_archive

SAVED = ".fastens"
"""A kind of policy that ends so is the file of a saved one."""


def kind_name(kind: Any) -> str:
    if isinstance(kind, functools.partial):
        return kind_name(kind.func)
    if isinstance(kind, type) and issubclass(kind, Policy) and kind.name is not None:
        return kind.name
    return kind if isinstance(kind, str) else getattr(kind, "__name__", type(kind).__name__)


def with_options(function: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    try:
        inspect.signature(function).bind(None, **options)
    except TypeError as error:
        raise TypeError(f"{kind_name(function)} must take rng and then its options as keywords: {error}") from None
    return functools.partial(function, **options) if options else function


def require_no_options(built: Any, options: Mapping[str, Any]) -> None:
    if options:
        raise ValueError(f"this {kind_name(built)} is built already, so it takes no {min(options)}; name its class")


def load_policy(path: Path) -> Policy | PerArm:
    with read_archive(path) as (header, arrays):
        if header["kind"] not in ("policy", "per-arm"):
            raise ValueError(f"it holds a {header['kind']}, not a policy")
        return restore_policy(header, arrays)


def coding_of(kinds: Iterable[Any]) -> Coding | None:
    """That under which the built policies among them have learnt, if any has one."""
    codings = [kind.coding for kind in kinds if isinstance(kind, Policy | PerArm) and kind.coding is not None]
    if any(coding != codings[0] for coding in codings):
        raise ValueError("the policies have different codings of a file's columns, so they cannot play it together")
    return codings[0] if codings else None


def policy_of(
    kind: Any, options: Mapping[str, Any], dim: int, arms: Any = None, defaults: Mapping[str, Any] | None = None
) -> Any:
    """A policy for `simulate`, under `PerArm` if there are `arms`. `defaults` stand in for those of its class."""
    if isinstance(kind, str) or (isinstance(kind, type) and issubclass(kind, Policy)):
        kind = _new_policy(kind, options, dim, defaults or {})
    elif isinstance(kind, Policy | PerArm):
        require_no_options(kind, options)
    elif callable(kind):
        takes, count = inspect.signature(kind).parameters, len(arms) if np.ndim(arms) else arms
        return with_options(
            kind, {name: v for name, v in (("dim", dim), ("arms", count)) if name in takes} | {**options}
        )
    else:
        raise TypeError(f"a policy's kind is a name, a policy, its class or a function of rng, not {kind!r:.60}")
    return kind if arms is None or isinstance(kind, PerArm) else PerArm(kind, arms)


def _new_policy(kind: str | type[Policy], options: Mapping[str, Any], dim: int, defaults: Mapping[str, Any]) -> Policy:
    cls, taken = policy_class(kind), dict(defaults)
    while taken and not is_own(cls):  # a user's class need not take every option of ours
        with contextlib.suppress(TypeError, ValueError):
            return build_policy(cls, dim, {**taken, **options})
        del taken[next(iter(taken))]
    return build_policy(cls, dim, {**taken, **options})
