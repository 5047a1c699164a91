"""For adding a policy or an environment from outside the package. See docs/extending.md."""

from fastens._runtime import compiled, shared
from fastens.environments import ChangingWorld, Environment, World
from fastens.fits import Fit, Observation
from fastens.kernels.products import dot
from fastens.policies import Exploration, Model, Optimist, Policy, Scorer

__all__ = [
    "ChangingWorld",
    "Environment",
    "Exploration",
    "Fit",
    "Model",
    "Observation",
    "Optimist",
    "Policy",
    "Scorer",
    "World",
    "compiled",
    "dot",
    "shared",
]
