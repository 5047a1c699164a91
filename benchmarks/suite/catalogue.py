"""Preparing and searching a catalogue at d = 32."""

from functools import partial

import fastens as fe

from .common import Job, best_time, one_by_one, unit_rows


class Catalogue:
    params, param_names, unit = (1000, 10**6), ("actions",), "seconds"

    def setup(self, count):
        self.features, self.queries = unit_rows(count, 32), unit_rows(64, 32)

    def track_prepare(self, count):
        return best_time(Job(partial(fe.FiniteActions, self.features)))

    def track_query(self, count):
        return best_time(one_by_one(fe.FiniteActions(self.features).argmax, self.queries))

    def track_query_in_batch(self, count):
        return best_time(Job(partial(fe.FiniteActions(self.features).argmax, self.queries), len(self.queries)))
