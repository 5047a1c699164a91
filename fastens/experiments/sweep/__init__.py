"""Grids of policies and environments, saved as they run."""

from fastens.experiments.sweep._manifest import MANIFEST
from fastens.experiments.sweep._plan import make_plan
from fastens.experiments.sweep._result import Rows, Sweep, varying
from fastens.experiments.sweep._run import default_folder, run_plan, sweep
from fastens.experiments.sweep._store import Store

__all__ = ["MANIFEST", "Rows", "Store", "Sweep", "default_folder", "make_plan", "run_plan", "sweep", "varying"]
