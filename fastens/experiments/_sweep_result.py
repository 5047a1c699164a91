"""Pickles from release 1.0 name these classes here."""

from fastens.experiments.sweep import Rows, Sweep

__all__ = ["Rows", "Sweep"]
