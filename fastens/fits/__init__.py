"""Least-squares fits: the solver, the prior, links, the choice of λ, and statistics that can be merged."""

from fastens.fits._block import BLOCK, BLOCKS_FROM_DIM, Block
from fastens.fits._evidence import Evidence, typical_regularization
from fastens.fits._fit import Baseline, Fit, Observation
from fastens.fits._links import IDENTITY, LINKS, LOGISTIC, REWARD_RANGES, Link, mean_and_slope
from fastens.fits._prior import DEFAULT_REGULARIZATION, Prior, Regularization, checked_regularization
from fastens.fits._solver import SOLVERS, Solver, SolverName
from fastens.fits._statistics import Statistics, statistics_from_contents, totals_of
from fastens.fits._totals import Columns, Pool, Totals

__all__ = [
    "BLOCK",
    "BLOCKS_FROM_DIM",
    "DEFAULT_REGULARIZATION",
    "IDENTITY",
    "LINKS",
    "LOGISTIC",
    "REWARD_RANGES",
    "SOLVERS",
    "Baseline",
    "Block",
    "Columns",
    "Evidence",
    "Fit",
    "Link",
    "Observation",
    "Pool",
    "Prior",
    "Regularization",
    "Solver",
    "SolverName",
    "Statistics",
    "Totals",
    "checked_regularization",
    "mean_and_slope",
    "statistics_from_contents",
    "totals_of",
    "typical_regularization",
]
