"""Action sets, and the serving of requests from them. Their public names are exported by `fastens`."""

from fastens.actions._base import (
    ActionSet,
    Chooser,
    chooser_of,
    extremes_of,
    lockstep_of,
    magnitude_of,
    names_of,
    raise_if_failed,
    solve,
    widths_searchable,
)
from fastens.actions._changing import ActionSampler, ChangingActions, one_set_per_run, sampler_of
from fastens.actions._convex import Ball, Box, Ellipsoid, Simplex
from fastens.actions._finite import FiniteActions, catalogue_from_contents, revision_of
from fastens.actions._oracle import OracleActions
from fastens.actions._polytope import Polytope
from fastens.actions._request import Indices, Request, as_list
from fastens.actions._serve import serve, visit
from fastens.actions.search._filter import CHUNK
from fastens.actions.search._ranks import SLOTS, count_against, share_of_place
from fastens.actions.search._search import Search

__all__ = [
    "CHUNK",
    "SLOTS",
    "ActionSampler",
    "ActionSet",
    "Ball",
    "Box",
    "ChangingActions",
    "Chooser",
    "Ellipsoid",
    "FiniteActions",
    "Indices",
    "OracleActions",
    "Polytope",
    "Request",
    "Search",
    "Simplex",
    "as_list",
    "catalogue_from_contents",
    "chooser_of",
    "count_against",
    "extremes_of",
    "lockstep_of",
    "magnitude_of",
    "names_of",
    "one_set_per_run",
    "raise_if_failed",
    "revision_of",
    "sampler_of",
    "serve",
    "share_of_place",
    "solve",
    "visit",
    "widths_searchable",
]
