"""Each released format version as the next one. docs/formats.md describes them. They never change once released."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastens._runtime import Array

Contents = tuple[dict[str, Any], dict[str, Array]]


def require_known_version(version: int, subject: str = "it") -> None:
    if version > len(_MIGRATIONS) + 1:
        raise ValueError(f"{subject} has format version {version}, from a newer fastens; upgrade to open it")


def upgrade(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Contents:
    """The contents of a file of any released version, as the present version would have them."""
    require_known_version(version := header["version"])
    contents = dict(header), dict(arrays)
    for migration in _MIGRATIONS[version - 1 :]:
        contents = migration(*contents)
    return contents


def _from_version_1(header: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    """Version 1 held a policy's buffers: padded, with rows that waited for some members, and no prior."""
    header["version"] = 2
    if header["kind"] not in ("policy", "per-arm"):
        return header, arrays
    header |= dict.fromkeys(("context_columns", "action_columns", "coding"))
    is_per_arm, dim, options = header["kind"] == "per-arm", header["dim"], header["options"]
    model = _take(arrays, "models." if is_per_arm else "model.")
    ridge = _take(model, "ridge.")
    if dim > ridge["theta"].shape[-1] or ridge["matrix"].size < dim**2 * max(ridge["steps"].size, 1):
        raise ValueError("its header describes a larger model than its arrays hold")
    learner = _fit(ridge, dim, options.get("regularization", 0.2), options.get("forgetting", 1.0))
    seeds = np.random.SeedSequence(header["key"]).generate_state(4 * ridge["steps"].size, np.uint64)
    learner["stream"] = seeds.reshape(*ridge["steps"].shape, 4)
    if "members.vectors" in model:
        learner |= _named("exploration.", _ensemble(_take(model, "members."), ridge, dim, options))
    elif model.keys() == {"sums", "stream"} and "ensemble_size" in options:
        learner["exploration.sums"] = model.pop("sums")[..., :dim, : options["ensemble_size"]]
        learner["stream"] = model.pop("stream")
    learner |= _named("exploration.model.", {k: v for k, v in model.items() if k not in ("parameter", "prior")})
    player = {
        "stream": arrays.pop("stream"),
        "tuner.due": np.array(1 if options.get("regularization") == 0.2 else 2**62),
    }
    if not is_per_arm:
        return header, arrays | player | _named("learner.", learner)
    squares, rows = ridge["squares"].sum(), max(ridge["mass"].sum(), 1.0)
    pool = {"weight": arrays.pop("mass"), "squares": np.array(squares), "typical_square": np.array(3 * squares / rows)}
    pool |= {"lowest": np.zeros(()), "highest": np.zeros(()), "has_between": np.array(int(pool["weight"] > 0))}
    return header, player | _named("stack.", arrays | pool | _named("learners.", learner))


def _take(arrays: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): arrays.pop(name) for name in list(arrays) if name.startswith(prefix)}


def _named(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: np.asarray(array) for name, array in arrays.items()}


def _fit(ridge: Mapping[str, Array], dim: int, regularization: float, forgetting: float) -> dict[str, Array]:
    matrix, pivots, pending = ridge["matrix"][..., :dim, :dim], ridge["pivots"][..., :dim], ridge["pending.count"]
    if pending.any():  # then the upper triangle is stale
        matrix = np.tril(matrix) + np.tril(matrix, -1).T
    # Version 1 let these two run on under forgetting once V was factored, until they overflowed.
    is_factored, diagonal = ridge["factored"] == 1, np.diagonal(matrix, axis1=-2, axis2=-1)
    trace = np.where(is_factored, (pivots * np.square(matrix).sum(axis=-1)).sum(axis=-1), ridge["trace"])
    widest = np.where(is_factored | (ridge["unsafe"] == 1), diagonal.max(axis=-1), ridge["widest"])
    solver = {name: ridge[name] for name in ("factored", "unsafe", "log_det", "growth", "pending.count")}
    solver |= {"matrix": matrix, "pivots": pivots, "trace": trace, "widest": widest, "variance": ridge["last_variance"]}
    solver["pending.rows"] = np.zeros((*pending.shape, 0, dim))
    if pending.any():
        solver["pending.rows"] = ridge["pending.rows"][: int(pending), :dim]
    steps, baseline = ridge["steps"], ridge["offset_fit"][..., :dim]
    tally = {name: ridge[name] for name in ("mass", "energy", "squares", "potential")}
    return {
        **_named(
            "fit.", {"steps": steps, "theta": ridge["theta"][..., :dim], "rotated": ridge["rotated"][..., 0, :dim]}
        ),
        **_named("fit.solver.", solver),
        **_named("fit.tally.", tally | {"prior_squares": np.zeros(steps.shape)}),
        "fit.prior.regularization": np.full(steps.shape, float(regularization)),
        "fit.prior.shares": _prior_shares(steps, dim, forgetting),
        "baseline.theta": baseline,
        "baseline.rotated": ridge["rotated"][..., -1, : baseline.shape[-1]],
        "baseline.products": ridge["offset_products"],
        "baseline.squares": ridge["offset_squares"],
    }


def _prior_shares(steps: Array, dim: int, forgetting: float) -> Array:
    """Step s restored the coordinates from s · restored on, so each got a geometric series of shares."""
    shares = np.ones((*steps.shape, dim)) * forgetting ** steps[..., None]
    if forgetting < 1:
        restored = -(-dim // max(1, min(dim, int(math.log(0.5) / math.log(forgetting)))))
        for phase in range(dim):
            turns, age = np.maximum(steps - phase + dim - 1, 0) // dim, (steps - 1 - phase) % dim
            total = forgetting**age * (1 - (forgetting**dim) ** turns) / (1 - forgetting**dim)
            coordinates = (phase * restored + np.arange(restored)) % dim
            shares[..., coordinates] += (dim / restored * (1 - forgetting) * total)[..., None]
    return shares


def _ensemble(old: dict[str, Array], ridge: Mapping[str, Array], dim: int, options: Any) -> dict[str, Array]:
    vectors, steps, law = old["vectors"][..., :dim], ridge["steps"], options["perturbation"]
    members = size = options["ensemble_size"]
    if isinstance(size, dict):
        growth = size["multiplier"] * dim
        size, members = math.ceil(growth * 44), math.ceil(growth * math.log(math.e + int(steps)))
    sums = {"decay": old["decay"]} if "decay" in old else {}
    if "epoch" in old:
        sums |= {name: old[name] for name in ("filled", "seen", "key")}
        sums |= {"rows": old["rows"][: int(old["filled"]), :dim], "clock": old["epoch"] * max(64, 2 * size)}
    else:
        streams = np.moveaxis(old["streams"], -3, -2).reshape(*steps.shape, 4, -1).copy()
        if "rows" in old:
            vectors = vectors + _waiting_sums(old, streams, law)[:, :dim]
        else:  # under factors, version 2 holds S_j in place of V⁻¹S_j
            unit, pivots = ridge["matrix"][..., :dim, :dim], ridge["pivots"][..., None, :dim]
            unsolved = (vectors @ np.swapaxes(unit, -1, -2) * pivots) @ unit
            vectors = np.where(ridge["factored"][..., None, None] == 1, unsolved, vectors)
        sums["streams"] = streams if law == "gaussian" else streams[..., : -(-size // 2)]
    return {"members": np.full(steps.shape, members)} | _named("sums.", sums | {"vectors": vectors[..., :size, :]})


def _waiting_sums(old: Mapping[str, Array], streams: Array, law: str) -> Array:
    """What the buffered rows add to each member. It advances `streams`, each an SFC64 that serves two members."""
    sums = np.zeros(old["vectors"].shape)
    for number, row in enumerate(old["rows"][: int(old["filled"])]):
        is_due = np.repeat(old["seen"] <= number, 4)
        a, b, c, counter = streams[:, is_due]
        words = a + b + counter
        streams[:, is_due] = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + words, counter + 1
        targets = words.astype("<u8").view("<i4") * 2.0**-31 + 2.0**-32
        if law != "uniform":
            targets = np.sign(targets) * (abs(targets) > (1 / 3 if law == "ternary" else 0))
        sums[np.repeat(is_due, 2)] += np.outer(targets, row)
    return sums


_MIGRATIONS = (_from_version_1,)
FORMAT_VERSION = len(_MIGRATIONS) + 1
