"""Linear ensemble sampling and the linear bandit methods around it, on a Numba core."""

from fastens import data, diagnostics, extend, kernels, theory
from fastens._load import load
from fastens._version import __version__
from fastens.actions._changing import ChangingActions
from fastens.actions._convex import Ball, Box, Ellipsoid, Simplex
from fastens.actions._finite import FiniteActions
from fastens.actions._oracle import OracleActions
from fastens.actions._polytope import Polytope
from fastens.environments._dataset import DatasetBandit
from fastens.environments._linear import LinearBandit
from fastens.experiments._compare import Comparison, compare
from fastens.experiments._off_policy import estimate_value
from fastens.experiments._replay import Replay, replay
from fastens.experiments._sweep import sweep
from fastens.experiments._sweep_result import Sweep
from fastens.policies._ensemble import EnsembleSampling, GrowingSize
from fastens.policies._ensemble_plus_plus import EnsemblePlusPlus
from fastens.policies._greedy import Greedy
from fastens.policies._linucb import LinUCB
from fastens.policies._per_arm import PerArm
from fastens.policies._scale import ConfidenceScale
from fastens.policies._thompson import ThompsonSampling
from fastens.simulation._result import Result
from fastens.simulation._simulate import simulate

__all__ = [
    "Ball",
    "Box",
    "ChangingActions",
    "Comparison",
    "ConfidenceScale",
    "DatasetBandit",
    "Ellipsoid",
    "EnsemblePlusPlus",
    "EnsembleSampling",
    "FiniteActions",
    "Greedy",
    "GrowingSize",
    "LinUCB",
    "LinearBandit",
    "OracleActions",
    "PerArm",
    "Polytope",
    "Replay",
    "Result",
    "Simplex",
    "Sweep",
    "ThompsonSampling",
    "__version__",
    "compare",
    "data",
    "diagnostics",
    "estimate_value",
    "extend",
    "kernels",
    "load",
    "replay",
    "simulate",
    "sweep",
    "theory",
]
