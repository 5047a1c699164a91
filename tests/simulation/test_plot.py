"""What plots draw, on numbers that can be checked by hand."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastens as fe

REGRET, REWARD = np.array([[1.0, 2.0], [1.0, 9.0], [4.0, 4.0]]), np.array([[5.0, 10.0], [5.0, 30.0], [5.0, 20.0]])
RESULT = fe.Result(np.array([5, 10]), REGRET, REWARD, name="mine")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(("band", "edges"), [("quantiles", [2.4, 8]), ((0, 0.5), [2, 4])])
def test_a_band_of_quantiles(band, edges, ax):
    vertices = RESULT.plot(ax, band=band).collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(vertices[vertices[:, 0] == 10, 1]), edges)
    assert "quantiles" in ax.get_legend().get_title().get_text()


@pytest.mark.parametrize("band", [None, "none"])
def test_line_options_log_axes_and_no_band(band, ax):
    (line,) = RESULT.plot(ax, band=band, logx=True, logy=True, c="red", ls=":", lw=3, label="other").lines
    assert (line.get_color(), line.get_linestyle(), line.get_linewidth(), line.get_label()) == ("red", ":", 3, "other")
    assert (ax.get_xscale(), ax.get_yscale(), len(ax.collections)) == ("log", "log", 0)
    assert_allclose(line.get_xydata(), [[5, 2], [10, 5]])


def test_a_log_axis_keeps_the_early_steps_of_a_long_record(ax):
    steps = np.arange(1, 100_001)
    shown = fe.Result(steps, steps[None], steps[None], name="long").plot(ax, logx=True).lines[0].get_xdata()
    assert (shown[:3].tolist(), shown[-1]) == ([1, 2, 3], 100_000)


@pytest.mark.parametrize(("metric", "ends"), [("regret", [2, 4, 9]), ("reward", [3, 2, 1])])
def test_the_spread_runs_from_the_best_run_to_the_worst(metric, ends, ax):
    (line,) = RESULT.plot(ax, metric=metric, spread=True).lines
    assert_allclose(line.get_xydata().T, [ends, [1, 2 / 3, 1 / 3]])


def test_many_results_are_told_apart_and_their_names_stay_text(ax):
    lines = fe.Comparison({f"${number}$": RESULT for number in range(23)}).plot(ax, lw=2).lines
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 23
    assert (lines[1].get_label(), lines[1].get_linewidth()) == (r"\$1\$", 2)


@pytest.mark.parametrize("options", [{"band": "sd"}, {"band": (0.9, 0.1)}, {"logx": "yes"}, {"colour": "red"}], ids=str)
def test_a_bad_option_is_named_and_draws_nothing(options, ax):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        RESULT.plot(ax, **options)
    assert not ax.lines
