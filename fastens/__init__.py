"""Linear ensemble sampling and the linear bandit methods around it, on a Numba core."""

from fastens import data, diagnostics, extend, kernels, theory
from fastens._load import load
from fastens._version import __version__
from fastens.actions import Ball, Box, ChangingActions, Ellipsoid, FiniteActions, OracleActions, Polytope, Simplex
from fastens.environments import DatasetBandit, LinearBandit
from fastens.experiments import Comparison, Replay, compare, estimate_value, replay
from fastens.experiments.sweep import Sweep, sweep
from fastens.features import KernelFeatures
from fastens.fits import Statistics
from fastens.policies import (
    ConfidenceScale,
    EnsemblePlusPlus,
    EnsembleSampling,
    Greedy,
    GrowingSize,
    LinUCB,
    PerArm,
    ThompsonSampling,
)
from fastens.simulation import Result, simulate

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
    "KernelFeatures",
    "LinUCB",
    "LinearBandit",
    "OracleActions",
    "PerArm",
    "Polytope",
    "Replay",
    "Result",
    "Simplex",
    "Statistics",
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
