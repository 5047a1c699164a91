"""Ridge regression by Householder QR in extended precision, which never forms XᵀX."""

import numpy as np


class RidgeFit:
    """`regularization` is a number, a diagonal or a matrix. An intercept is one more column, whose prior is flat."""

    def __init__(self, X, y, regularization, weights=1.0, *, intercept=False):
        self._dim, self._has_intercept = X.shape[1], intercept
        data = np.column_stack([self._features(X), y]) * np.sqrt(np.longdouble(1) * weights).reshape(-1, 1)
        dim, prior = data.shape[1] - 1, root_of(regularization, self._dim)
        table = np.vstack([data, np.pad(prior, [(0, 0), (0, dim + 1 - self._dim)])])
        for k in range(dim):
            mirror = table[k:, k].copy()
            mirror[0] += np.copysign(np.sqrt(mirror @ mirror), mirror[0])
            table[k:, k:] -= np.outer(mirror, mirror @ table[k:, k:] * (2 / (mirror @ mirror)))
        self._root, self._rotated = table[:dim, :dim], table[:dim, dim]

    def _features(self, X):
        return np.column_stack([X, np.ones((len(X), int(self._has_intercept)))]).astype(np.longdouble)

    def _whiten(self, rows):
        """Each row times R⁻¹, where V = RᵀR, in place."""
        for k in range(len(self._root)):
            rows[:, k] = (rows[:, k] - rows[:, :k] @ self._root[:k, k]) / self._root[k, k]
        return rows

    @property
    def theta(self):
        return (self._whiten(np.eye(self._dim, len(self._root), dtype=np.longdouble)) @ self._rotated).astype(float)

    @property
    def intercept(self):
        return self.predict(np.zeros((1, self._dim)))[0]

    def predict(self, X):
        return (self._whiten(self._features(X)) @ self._rotated).astype(float)

    def width(self, X):
        return np.sqrt((self._whiten(self._features(X)) ** 2).sum(axis=1)).astype(float)


def root_of(regularization, dim):
    """The upper triangular L with Λ = LᵀL."""
    if np.ndim(regularization) == 2:
        return np.linalg.cholesky(regularization).T
    return np.sqrt(np.longdouble(1) * regularization) * np.eye(dim)


def gram(X, regularization):
    return regularization * np.eye(X.shape[1]) + X.T @ X
