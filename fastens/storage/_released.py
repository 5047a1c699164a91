"""What the pickles of earlier releases hold, as today's classes would have it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, is_own
from fastens.storage._migrations import FORMAT_VERSION, require_known_version, upgrade
from fastens.storage._names import locate
from fastens.storage._pickles import Packed, unpack

# Versions 1 and 2 pickled a policy's attributes. These are now fields of its header,
_HEADER_FIELDS = {
    "dim": "dim",
    "_options": "options",
    "_key": "key",
    "_names": "columns",
    "_context_names": "context_columns",
    "_action_names": "action_columns",
    "_coding": "coding",
    "_policy": "policy",
    "_center": "center",
    "_labels": "arms",
}
# and these followed from them.
_DERIVED = ("_warned", "_positions", "_labels_as_array", "_arm_bytes")


def pickled_policy(
    pickled: Mapping[str, Any], kind: type
) -> tuple[dict[str, Any], Packed | dict[str, Array] | None, dict[str, Any]]:
    """From any version: the header, the arrays unless it was never used, and a subclass's own attributes."""
    own = dict(pickled)
    header, arrays = own.pop("fastens") if "fastens" in own else _take_released_policy(own, kind)
    require_known_version(header["version"], "the pickle")
    if arrays and header["version"] < FORMAT_VERSION:
        header, arrays = _upgraded_policy(header, unpack(*arrays) if isinstance(arrays, tuple) else arrays)
    return header, arrays, own


def _take_released_policy(attributes: dict[str, Any], kind: type) -> tuple[dict[str, Any], Any]:
    """Take out of `attributes` all that was fastens' own."""
    header = {field: attributes.pop(name, None) for name, field in _HEADER_FIELDS.items()}
    header |= {"version": attributes.pop("_version", 1), "seeded": True, "options": header["options"] or {}}
    if issubclass(kind, locate("EnsemblePlusPlus")):  # version 1 had no choice of laws
        header["options"] = {"reference": "gaussian", "perturbation": "sphere"} | header["options"]
    for name in _DERIVED:
        attributes.pop(name, None)
    return header, attributes.pop("_packed", None) or attributes.pop("_arrays", None)


def _upgraded_policy(header: dict[str, Any], arrays: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Migrations take options as a file has them, and `PerArm`'s are those of its policy."""
    inner = header.get("policy")
    options = (inner._pickled_design() if inner else header)["options"]
    plain = {name: vars(value) if dataclasses.is_dataclass(value) else value for name, value in options.items()}
    as_file = {"kind": "per-arm" if inner else "policy", "options": plain, "dim": inner.dim if inner else header["dim"]}
    upgraded, arrays = upgrade(header | as_file, arrays)
    changed = {name: value for name, value in upgraded["options"].items() if value is not plain.get(name)}
    return header | {"options": options | changed, "upgraded": True}, arrays


def set_attributes(thing: Any, attributes: dict[str, Any]) -> None:
    """The `__setstate__` of a class whose attributes differ from a release's."""
    vars(thing).update(attributes)
    for kind in type(thing).__mro__:
        if is_own(kind) and kind.__name__ in _UPGRADES:
            _UPGRADES[kind.__name__](thing)


def _upgrade_result(result: Any) -> None:
    later = {"actions": None, "rewards": None, "stopped": np.full(len(result.regret), result.steps[-1])}
    vars(result).update(later | vars(result))


def _upgrade_sweep_store(store: Any) -> None:
    if isinstance(store.manifest, dict):
        store.manifest = locate("Manifest").decode(store.manifest)


def _upgrade_growing_model(model: Any) -> None:
    """A wider policy must have the λ of the present one, which was the default or which "auto" had reached."""
    vars(model).setdefault("_reward_range", (-LIMIT, LIMIT))
    if (policy := vars(model).setdefault("policy", None)) is not None:
        model._options["regularization"] = policy._options["regularization"]
    if shape := vars(model).pop("_shape", None):  # release 1.0 had (1, action) ⊗ (1, context)
        model._rearrange(shape[::-1], np.arange(shape[0] * shape[1]).reshape(shape[::-1]).T.ravel())


def _upgrade_regressor(regressor: Any) -> None:
    if hasattr(regressor, "_policy"):
        later = {"_origin": 0.0, "_target_origin": 0.0, "_first_params": regressor.get_params()}
        vars(regressor).update(later | vars(regressor))


_UPGRADES = {
    "Result": _upgrade_result,
    "Store": _upgrade_sweep_store,
    "_Growing": _upgrade_growing_model,
    "EnsembleRegressor": _upgrade_regressor,
}
