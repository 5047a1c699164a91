"""For adding a policy or an environment from outside the package. See docs/extending.md."""

from fastens._runtime import compiled, shared
from fastens.environments import ChangingWorld, Environment, World
from fastens.policies import Model, Policy

__all__ = ["ChangingWorld", "Environment", "Model", "Policy", "World", "compiled", "shared"]
