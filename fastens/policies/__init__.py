"""Policies. Their public names are exported by `fastens` and `fastens.extend`."""

from fastens.policies._base import NUMBERS, warn_of
from fastens.policies._ensemble import EnsembleSampling, GrowingSize
from fastens.policies._ensemble_plus_plus import EnsemblePlusPlus
from fastens.policies._exploration import Exploration, Optimist, Scorer, Selector
from fastens.policies._greedy import Greedy
from fastens.policies._inspection import (
    arm_positions,
    column_names,
    describe,
    deviations_of,
    draws_parameters,
    fit_of,
    frozen_copy,
    has_exact_probabilities,
    keeps_sparse,
    level_prior,
    possible_parameters,
    require_playable,
    restore_policy,
    root_of,
)
from fastens.policies._labels import Positions
from fastens.policies._linucb import LinUCB
from fastens.policies._options import POLICIES, build_policy, encode_option, policy_class
from fastens.policies._per_arm import PerArm
from fastens.policies._per_user import PerUser
from fastens.policies._policy import Policy
from fastens.policies._scale import ConfidenceScale
from fastens.policies._spec import PolicySpec
from fastens.policies._thompson import ThompsonSampling
from fastens.policies._user import Fit, dot
from fastens.policies._widening import carry_over

__all__ = [
    "NUMBERS",
    "POLICIES",
    "ConfidenceScale",
    "EnsemblePlusPlus",
    "EnsembleSampling",
    "Exploration",
    "Fit",
    "Greedy",
    "GrowingSize",
    "LinUCB",
    "Optimist",
    "PerArm",
    "PerUser",
    "Policy",
    "PolicySpec",
    "Positions",
    "Scorer",
    "Selector",
    "ThompsonSampling",
    "arm_positions",
    "build_policy",
    "carry_over",
    "column_names",
    "describe",
    "deviations_of",
    "dot",
    "draws_parameters",
    "encode_option",
    "fit_of",
    "frozen_copy",
    "has_exact_probabilities",
    "keeps_sparse",
    "level_prior",
    "policy_class",
    "possible_parameters",
    "require_playable",
    "restore_policy",
    "root_of",
    "warn_of",
]
