"""What other packages may know of a policy, beyond its public interface."""

import contextlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fastens._runtime import Array, check
from fastens.fits import RidgeFit
from fastens.policies._options import DEFAULTS, build_policy, policy_class
from fastens.policies._per_arm import PerArm
from fastens.policies._per_user import PerUser
from fastens.policies._policy import Policy
from fastens.policies._shared import SharedState
from fastens.policies._votes import DRAWS_FOR_ALL
from fastens.storage import decode_label

_NO_LOCK = contextlib.nullcontext()


def describe(policy: Policy | PerArm) -> dict[str, Any]:
    """Its name, `dim` and options, as JSON can hold them."""
    return policy._design()


def restore_policy(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Policy | PerArm:
    """From a file of kind "policy", "per-arm" or "per-user"."""
    kind, options = policy_class(header["policy"]), dict(header["options"])
    is_bare = kind.__init__ is Policy.__init__
    # Files from 1.1 and before may hold any keyword that was given to a class with no constructor.
    unnamed = {name: options.pop(name) for name in list(options) if name not in DEFAULTS and is_bare}
    policy = build_policy(kind, header["dim"], options)
    policy._options |= unnamed
    if arrays or "upgraded" not in header:
        policy._require_held(arrays, len(header["arms"]) if header["kind"] == "per-arm" else 1)
    if header["kind"] == "per-arm":
        policy = PerArm(policy, [decode_label(label) for label in header["arms"]], center=header["center"])
    if header["kind"] == "per-user":
        policy = PerUser(policy)
        policy._name_users(map(decode_label, header["users"]))
    return policy._load(header, arrays)


def column_names(policy: Policy | PerArm) -> check.Names:
    return policy._names.columns


def arm_positions(policy: PerArm) -> Mapping[Hashable, int]:
    """A view, which follows `add_arm`."""
    return policy._arms.positions


def keeps_sparse(policy: Policy | PerArm) -> bool:
    return policy._layout.keeps_sparse


def require_playable(policy: Policy, actions: Any) -> None:
    policy._require_playable(actions)


def has_exact_probabilities(policy: Policy | PerArm) -> bool:
    design = policy._policy if isinstance(policy, PerArm) else policy
    exploration = design._layout.stand_in(design)._new_parts()[1].exploration
    return exploration.members > 0 or not exploration._is_random()


def frozen_copy(policy: Any) -> Any:
    """A copy that no other thread has, and so needs no lock. It stands for its own frozen copy."""
    if policy._lock is _NO_LOCK:
        return policy
    with policy._lock:
        twin = policy._twin(policy._started().copy())
    vars(twin)["_lock"] = _NO_LOCK
    return twin


def fit_of(policy: Policy | PerArm) -> RidgeFit:
    """A view, whose fields have a leading axis of arms for a `PerArm`."""
    policy._layout.require_dense("diagnostics and adapters, which read V")
    with policy._lock:
        return policy._started().posteriors().fit


def root_of(policy: Policy) -> Array:
    """The upper triangular R with V = RᵀR."""
    with policy._lock:
        return fit_of(policy).root()


def level_prior(policy: Policy) -> None:
    """Make θ̂ exactly a weighted ridge fit, where forgetting restores the prior by turns. V must be factored."""
    with policy._lock:
        posterior = policy._started().posterior
        posterior.fit.level_prior(posterior.seen)
        policy._state.version += 1


def deviations_of(policy: Policy) -> Array:
    """Each member's deviation, over the scale and without its sign."""
    state = frozen_copy(policy)._state
    return _members(state, 1.0, np.zeros_like(state.row))


def possible_parameters(policy: Policy) -> Array:
    """Equally likely values of the next draw of θ: all of them if there are members, and otherwise a sample."""
    state = (twin := frozen_copy(policy))._state
    if type(state) is not SharedState:
        raise TypeError(f"{type(policy).__name__} draws no θ")
    if (exploration := state.posterior.exploration).members:
        scales = (state.radius(), -state.radius())[: exploration.signs]
        return np.vstack([_members(state, scale, state.posterior.fit.theta) for scale in scales])
    state.stream = state.stream ^ np.uint64(0x5DEECE66D)  # not the draws that `select` is about to make
    return twin.sample(DRAWS_FOR_ALL)


def _members(state: Any, scale: float, centre: Array) -> Array:
    state.list_members(scale, centre, out := np.zeros((state.posterior.exploration.members, centre.size)))
    return out[:, : state.posterior.fit.dim].copy()


def draws_parameters(policy: Policy) -> bool:
    with policy._lock:
        return type(policy._started()) is SharedState
