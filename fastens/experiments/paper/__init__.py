"""The paper's claims, checked by experiment. `fastens paper` runs them."""

from fastens.experiments.paper import _analysis, _optimism, _regret, _size
from fastens.experiments.paper._lab import Lab
from fastens.experiments.paper._report import markdown, save_figure

__all__ = ["EXPERIMENTS", "Lab", "markdown", "save_figure"]

EXPERIMENTS = {
    "band": _analysis.band,
    "drift": _analysis.drift,
    "confidence": _analysis.confidence,
    "optimism": _optimism.optimism,
    "size": _size.regret_by_size,
    "adequate": _size.adequate_size,
    "growth": _regret.growth,
    "constants": _regret.constants,
    "failure": _regret.failure,
}
"""By the names of their figures."""
