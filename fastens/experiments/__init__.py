"""Experiments made of several simulations. `problems`, `sweep` and `paper` are imported by their own names."""

from fastens.experiments._compare import Comparison, compare, comparison_from_contents
from fastens.experiments._off_policy import estimate_value
from fastens.experiments._replay import Replay, replay

__all__ = ["Comparison", "Replay", "compare", "comparison_from_contents", "estimate_value", "replay"]
