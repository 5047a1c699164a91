"""The one loop, its runner and its results."""

from fastens.simulation._job import Job, PolicyLike, PythonPolicy, checkpoints, count_runs, make_job
from fastens.simulation._plot import Band, Drawing, Metric, draw_results
from fastens.simulation._records import Records
from fastens.simulation._remote import Piece, play_pieces, require_executor
from fastens.simulation._result import Result, result_contents, result_from_contents
from fastens.simulation._simulate import progress_bar, simulate
from fastens.simulation._summary import Summary, format_table, standard_error

__all__ = [
    "Band",
    "Drawing",
    "Job",
    "Metric",
    "Piece",
    "PolicyLike",
    "PythonPolicy",
    "Records",
    "Result",
    "Summary",
    "checkpoints",
    "count_runs",
    "draw_results",
    "format_table",
    "make_job",
    "play_pieces",
    "progress_bar",
    "require_executor",
    "result_contents",
    "result_from_contents",
    "simulate",
    "standard_error",
]
