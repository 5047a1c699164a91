"""A policy written against the extension interface of version 1.0. Samples name this module, so it stays as it is."""

import numpy as np

from fastens.extend import Model, Policy, compiled
from fastens.kernels import random_normal


class Sums(Model):
    @compiled
    def start(self, stream):
        for j in range(self.ridge.dim):
            self.fit[j] = random_normal(stream)

    @compiled
    def absorb(self, x, is_prior):
        self.rows += 0 if is_prior else 1
        for j in range(self.ridge.dim):
            self.fit[j] += self.size * np.cos(self.rows) * x[j] * self.ridge.variance(x)

    @compiled
    def discount(self, factor):
        for j in range(self.ridge.dim):
            self.fit[j] *= np.sqrt(factor)

    @compiled
    def score(self, stream):
        return random_normal(stream) + self.ridge.theta[0] / (1 + self.ridge.steps)

    @compiled
    def deviate(self, stream, out):
        self.ridge.solve(self.fit, out)
        factor = self.score(stream)
        for j in range(self.ridge.dim):
            out[j] *= factor


class Summed(Policy, name="summed"):
    def __init__(self, dim, *, size=5.0, **options):
        super().__init__(dim, size=float(size), **options)

    def build_model(self, ridge):
        return Sums(ridge, size=self.options["size"], rows=0, fit=np.zeros(ridge.theta.size))
