"""Preparing and searching a catalogue."""

from functools import partial

import fastens as fe

from . import shop
from .common import Job, best_time, needs, one_by_one, unit_rows


class Catalogue:
    """At d = 32."""

    params, param_names, unit = (1000, 10**6), ("actions",), "seconds"

    def setup(self, count):
        self.features, self.queries = unit_rows(count, 32), unit_rows(64, 32)

    def track_prepare(self, count):
        return best_time(Job(partial(fe.FiniteActions, self.features)))

    def track_query(self, count):
        return best_time(one_by_one(fe.FiniteActions(self.features).argmax, self.queries))

    def track_query_in_batch(self, count):
        return best_time(Job(partial(fe.FiniteActions(self.features).argmax, self.queries), len(self.queries)))


class Embeddings:
    """The best 10 of 10,000 float32 rows."""

    params, param_names, unit = (128, 768), ("d",), "seconds"

    def setup(self, dim):
        self.features, self.queries = unit_rows(10_000, dim).astype("float32"), unit_rows(64, dim)
        self.rank = partial(fe.FiniteActions(self.features).rank, k=10)

    def track_query(self, dim):
        return best_time(one_by_one(self.rank, self.queries))

    def track_query_in_batch(self, dim):
        return best_time(Job(partial(self.rank, self.queries), len(self.queries)))


class Slates:
    """A slate from 10,000 actions, once 128 members have learnt from 1,000 rows."""

    params, param_names, unit = (8, 16, 32, 64), ("d",), "seconds"

    def setup(self, dim):
        needs(fe.EnsembleSampling.rank, "return_probabilities")
        self.subject = shop.Shop(10_000, dim, learnt=1000)

    def track_slates(self, dim):
        return best_time(shop.slates(self.subject))

    def track_slate_chances(self, dim):
        return best_time(shop.slate_chances(self.subject))
