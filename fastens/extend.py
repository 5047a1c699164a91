"""For adding a policy or an environment from outside the package. See docs/extending.md."""

from fastens._jit import compiled
from fastens._state import shared
from fastens.environments._base import Environment, World
from fastens.policies._model import Model
from fastens.policies._policy import Policy

__all__ = ["Environment", "Model", "Policy", "World", "compiled", "shared"]
