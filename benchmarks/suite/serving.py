"""The cost of serving one request."""

import fastens as fe

from . import shop
from .common import best_time, needs

_SIZES = ((1000, 16, 32), (1000, 128, 32), (1000, 16, 1024), (100_000, 16, 32))  # the least, then more of each in turn


class Requests:
    params, param_names, unit = (_SIZES,), ("actions, d, m",), "seconds"

    def setup(self, sizes):
        needs(fe.EnsembleSampling.rank, "candidates")
        self.subject = shop.Shop(*sizes)

    def track_candidates(self, sizes):
        return best_time(shop.candidates(self.subject))

    def track_chances(self, sizes):
        return best_time(shop.chances(self.subject))

    def track_contexts(self, sizes):
        return best_time(shop.contexts(self.subject))


class Upkeep:
    """1,000 actions and 128 members."""

    params, param_names, unit = (8, 64), ("d",), "seconds"

    def setup(self, dim):
        self.subject = shop.Shop(1000, dim)

    def track_predictions(self, dim):
        return best_time(shop.predictions(self.subject), 20)

    def track_weighted_updates(self, dim):
        return best_time(shop.weighted_updates(self.subject))

    def track_stored_policy(self, dim):
        return best_time(shop.stored_policy(self.subject))


class ChangingCatalogue:
    """Ten items come, ten go, and one query is answered, at d = 32."""

    params, param_names, unit = (1000, 100_000), ("actions",), "seconds"

    def setup(self, count):
        needs(fe.FiniteActions, "append")
        self.subject = shop.Shop(count, 32)

    def track_changes(self, count):
        return best_time(shop.changes(self.subject))


class ManyArms:
    """A choice at d = 16 with 32 members."""

    params, param_names, unit = (100, 2000), ("arms",), "seconds"

    def setup(self, count):
        self.subject = shop.Arms(count, 16)

    def track_choose_arms(self, count):
        return best_time(shop.choose_arms(self.subject))
