"""The cost of one call of each public kernel."""

from functools import partial

import numpy as np

from fastens import kernels

from .common import Job, accumulations, best_time, compiled_calls, needs, one_by_one, rank_one_updates, unit_rows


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


class Factors:
    """Against d, from the factors of V = I + XᵀX for 100 rows X."""

    params, param_names, unit = (8, 64, 512), ("d",), "seconds"

    def setup(self, dim):
        needs(kernels, "cholesky_solve")
        self.rows, self.factors = unit_rows(100, dim), (np.eye(dim), np.ones(dim))
        for row in self.rows:
            kernels.cholesky_update(*self.factors, row)

    def track_cholesky_solve(self, dim):
        return best_time(one_by_one(partial(kernels.cholesky_solve, *self.factors), self.rows))

    def track_cholesky_draw(self, dim):
        kernels.seed_stream(stream := np.zeros(4, np.uint64), 0, 0)
        return best_time(one_by_one(partial(kernels.cholesky_draw, *self.factors), [stream] * 1000))


class Woodbury:
    params, param_names, unit = (8, 64, 512), ("d",), "seconds"

    def setup(self, dim):
        needs(kernels, "woodbury")

    def track_woodbury(self, dim):
        """32 rows."""
        return best_time(one_by_one(partial(kernels.woodbury, np.eye(dim)), unit_rows(320, dim).reshape(10, 32, dim)))


class Stacks:
    """For each of 2,000 models, in one call."""

    params, param_names, unit = ((8, 32), ("float64", "float32")), ("d", "dtype"), "seconds"

    def setup(self, dim, dtype):
        needs(kernels, "woodbury")  # which came with stacks
        self.matrices, self.rows = np.tile(np.eye(dim, dtype=dtype), (2000, 1, 1)), unit_rows(2000, dim).astype(dtype)

    def track_sherman_morrison(self, dim, dtype):
        return best_time(Job(partial(kernels.sherman_morrison, self.matrices, self.rows), 2000))

    def track_cholesky_update(self, dim, dtype):
        return best_time(Job(partial(kernels.cholesky_update, self.matrices, np.ones_like(self.rows), self.rows), 2000))


class Members:
    """64 rows at d = 32."""

    params, param_names, unit = (8, 256, 8192), ("m",), "seconds"

    def track_accumulate(self, members):
        return best_time(accumulations(members, 32))


class Ranking:
    """For each query on plain float32 rows, at d = 32."""

    params, param_names, unit = (1000, 100_000), ("actions",), "seconds"

    def setup(self, count):
        needs(kernels, "top_k")
        self.features, self.queries = unit_rows(count, 32).astype("float32"), unit_rows(32, 32)

    def track_top_k(self, count):
        return best_time(one_by_one(partial(kernels.top_k, self.features, k=10), self.queries))

    def track_argmax_in_batch(self, count):
        return best_time(Job(partial(kernels.argmax, self.features, self.queries), len(self.queries)))


class Distributions:
    """Against n, or the shape."""

    params, param_names, unit = (5, 1000, 10**15), ("n",), "seconds"

    def setup(self, size):
        needs(kernels, "random_gamma")
        self.stream = np.zeros(4, np.uint64)
        kernels.seed_stream(self.stream, 0, 0)

    def track_random_integer(self, size):
        return best_time(compiled_calls(10**6, kernels.random_integer, self.stream, size))

    def track_random_binomial(self, size):
        return best_time(compiled_calls(10**6, kernels.random_binomial, self.stream, size, 0.3))

    def track_random_gamma(self, size):
        return best_time(compiled_calls(10**6, kernels.random_gamma, self.stream, float(size)))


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
