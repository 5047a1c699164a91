"""Policies. Their public names are exported by `fastens`."""

from fastens.policies._ensemble import EnsembleSampling, GrowingSize
from fastens.policies._ensemble_plus_plus import EnsemblePlusPlus
from fastens.policies._entrant import Entrant
from fastens.policies._greedy import Greedy
from fastens.policies._learner import NUMBERS, Learner, warn_unsafe
from fastens.policies._linucb import LinUCB
from fastens.policies._model import Model
from fastens.policies._per_arm import PerArm, per_arm_from_header
from fastens.policies._policy import POLICIES, Policy, build_policy, encode_option
from fastens.policies._scale import ConfidenceScale
from fastens.policies._thompson import ThompsonSampling

__all__ = [
    "NUMBERS",
    "POLICIES",
    "ConfidenceScale",
    "EnsemblePlusPlus",
    "EnsembleSampling",
    "Entrant",
    "Greedy",
    "GrowingSize",
    "Learner",
    "LinUCB",
    "Model",
    "PerArm",
    "Policy",
    "ThompsonSampling",
    "build_policy",
    "encode_option",
    "per_arm_from_header",
    "warn_unsafe",
]
