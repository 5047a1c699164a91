"""`import fastens` does no more than it must, and leaves the process as it was."""

import subprocess
import sys

import pytest

import fastens as fe

SCRIPT = """
import gc, sys
gc.{}()
import fastens as fe
print(gc.isenabled(), "fastens.experiments" in sys.modules, {{*fe.__all__}} <= {{*dir(fe)}})
print(fe.experiments.compare is fe.compare, all(hasattr(fe, name) for name in fe.__all__))
"""


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_experiments_load_on_first_use_and_the_collector_is_left_alone(switch):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT.format(switch)], text=True)
    assert output.split() == [str(switch == "enable"), "False", "True", "True", "True"]


def test_an_unknown_name_is_refused():
    with pytest.raises(AttributeError, match="no attribute 'simulation_of'"):
        _ = fe.simulation_of
