"""Action sets. Their public names are exported by `fastens`."""

from fastens.actions._base import ActionSet, Chooser
from fastens.actions._changing import ChangingActions, Supply
from fastens.actions._convex import Ball, Box, Ellipsoid, Simplex
from fastens.actions._finite import FiniteActions, Unprepared, vote
from fastens.actions._oracle import OracleActions
from fastens.actions._polytope import Polytope
from fastens.actions.search._leaders import NO_MASK, Leaders
from fastens.actions.search._scan import CHUNK
from fastens.actions.search._search import Search

__all__ = [
    "CHUNK",
    "NO_MASK",
    "ActionSet",
    "Ball",
    "Box",
    "ChangingActions",
    "Chooser",
    "Ellipsoid",
    "FiniteActions",
    "Leaders",
    "OracleActions",
    "Polytope",
    "Search",
    "Simplex",
    "Supply",
    "Unprepared",
    "vote",
]
