"""The cost of one call of each public kernel."""

from functools import partial

import numpy as np

from fastens import kernels

from .common import accumulations, best_time, compiled_calls, one_by_one, rank_one_updates, unit_rows


class Algebra:
    params, param_names, unit = (8, 64, 512), ("d",), "seconds"

    def track_sherman_morrison(self, dim):
        return best_time(rank_one_updates(kernels.sherman_morrison, dim))

    def track_cholesky_update(self, dim):
        return best_time(rank_one_updates(kernels.cholesky_update, dim))

    def track_accumulate(self, dim):
        """64 rows into 256 members."""
        return best_time(accumulations(256, dim))

    def track_argmax(self, dim):
        """10,000 rows."""
        return best_time(one_by_one(partial(kernels.argmax, unit_rows(10_000, dim)), unit_rows(50, dim)))


class Streams:
    unit = "seconds"

    def setup(self):
        self.stream = np.zeros(4, np.uint64)
        kernels.seed_stream(self.stream, 0, 0)

    def track_seed_stream(self):
        """Called from Python."""
        return best_time(one_by_one(partial(kernels.seed_stream, self.stream, 0), range(20_000)))

    def track_random_word(self):
        return best_time(compiled_calls(10**7, kernels.random_word, self.stream))

    def track_random_uniform(self):
        return best_time(compiled_calls(10**7, kernels.random_uniform, self.stream))

    def track_random_normal(self):
        return best_time(compiled_calls(10**7, kernels.random_normal, self.stream))
