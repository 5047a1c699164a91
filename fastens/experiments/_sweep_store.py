"""Pickles from release 1.0 name this class here."""

from fastens.experiments.sweep import Store

__all__ = ["Store"]
