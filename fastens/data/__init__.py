"""Catalogues, labelled data and logs, from files as people save them."""

from fastens.data._datasets import Catalogue, Labelled, Log, read_actions, read_labelled, read_log
from fastens.data._table import read_table
from fastens.features import Coding

__all__ = ["Catalogue", "Coding", "Labelled", "Log", "read_actions", "read_labelled", "read_log", "read_table"]
