"""The diagonal fit, on dense arrays and with nothing kept between rows but what its formulas name."""

import numpy as np

PRIORS = np.array([0.04, 0.16, 0.64, 2.56, 10.24])


class Diagonal:
    """Under a given `regularization` there is one prior, and no base."""

    def __init__(self, dim, arms=1, regularization=None):
        self.regularization, count = regularization, 1 if regularization else len(PRIORS)
        self.n, self.mu, self.errors = np.zeros((arms, dim)), np.zeros((arms, count, dim)), np.zeros(count)
        self.rewards, self.weights, self.squares = [], [], []

    def bases(self):
        if self.regularization:
            return np.zeros(1)
        mean = np.average(self.rewards, weights=self.weights)
        variance = np.average((np.array(self.rewards) - mean) ** 2, weights=self.weights)
        return mean + 0.5 * np.sqrt(variance * PRIORS / (1 + PRIORS))

    def variances(self, arm):
        if self.regularization:
            return 1 / (self.regularization + self.n[arm, None])
        square = np.average(self.squares, weights=self.weights) or 1
        return 1 / (square / PRIORS[:, None] + self.n[arm])

    def update(self, x, arm, reward, weight=1.0):
        residuals = reward - (self.bases() if self.rewards or self.regularization else reward) - self.mu[arm] @ x
        self.rewards.append(reward), self.weights.append(weight), self.squares.append(x @ x)
        v = self.variances(arm)
        self.mu[arm] += v * x * (weight * residuals / (1 + weight * v @ x**2))[:, None]
        self.n[arm] += weight * x**2
        self.errors += weight * residuals**2

    def predict(self, X):
        best = self.errors.argmin()
        return self.bases()[best] + X @ self.mu[:, best].T

    def width(self, X):
        return np.sqrt(np.transpose([X**2 @ self.variances(arm)[self.errors.argmin()] for arm in range(len(self.n))]))
