"""The cost of one step of the compiled loop."""

import fastens as fe

from .common import FIXED, Problem, best_time, unit_rows


class Dimension:
    """100 actions and 32 members."""

    params, param_names, unit = (2, 8, 32, 128, 512), ("d",), "seconds"

    def track_step(self, dim):
        return best_time(Problem(unit_rows(100, dim), horizon=10**9 // (dim + 60) ** 2).simulation())


class EnsembleSize:
    """100 actions at d = 10. Runs are long enough for every member to catch up."""

    params, param_names, unit = ((1, 32, 1000, 40_000), ("uniform", "gaussian")), ("m", "law"), "seconds"

    def track_step(self, members, law):
        horizon = 200_000 if law == "gaussian" else 2 * 10**8 // (members + 1000)
        return best_time(Problem(unit_rows(100, 10), members, horizon, law=law).simulation())


class CatalogueSize:
    """The first 5,000 steps at d = 16 with 32 members; later steps on a large catalogue cost less."""

    params, param_names, unit = (10, 100, 1000, 10**4, 10**5, 10**6), ("actions",), "seconds"

    def track_step(self, count):
        return best_time(Problem(unit_rows(count, 16), horizon=5000, runs=1 + 20_000 // (count + 1000)).simulation())


class NoRepeats:
    """On a ball, where no action comes twice, at d = 32."""

    params, param_names, unit = (32, 1000), ("m",), "seconds"

    def track_step(self, members):
        return best_time(Problem(unit_rows(1, 32), members).simulation_on_ball())


class Policies:
    """1,000 actions at d = 32."""

    params = ("EnsembleSampling", "ThompsonSampling", "EnsemblePlusPlus", "LinUCB", "Greedy")
    param_names, unit = ("policy",), "seconds"

    def track_step(self, name):
        options = {"regularization": 1.0} if name == "Greedy" else FIXED
        if name.startswith("Ensemble"):
            options = options | {"ensemble_size": 128}
        return best_time(Problem(unit_rows(1000, 32)).simulation(getattr(fe, name)(32, **options)))
