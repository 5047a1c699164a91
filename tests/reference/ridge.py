"""Ridge regression by Householder QR in extended precision, which never forms XᵀX."""

import numpy as np


class RidgeFit:
    def __init__(self, X, y, regularization, weights=1.0):
        dim = X.shape[1]
        data = np.column_stack([X, y]).astype(np.longdouble) * np.sqrt(np.longdouble(1) * weights).reshape(-1, 1)
        table = np.vstack([data, np.sqrt(np.longdouble(regularization)) * np.eye(dim, dim + 1)])
        for k in range(dim):
            mirror = table[k:, k].copy()
            mirror[0] += np.copysign(np.sqrt(mirror @ mirror), mirror[0])
            table[k:, k:] -= np.outer(mirror, mirror @ table[k:, k:] * (2 / (mirror @ mirror)))
        self._root, self._rotated = table[:dim, :dim], table[:dim, dim]

    def _whiten(self, X):
        """Each row times R⁻¹, where V = RᵀR."""
        rows = np.array(X, np.longdouble)
        for k in range(len(self._root)):
            rows[:, k] = (rows[:, k] - rows[:, :k] @ self._root[:k, k]) / self._root[k, k]
        return rows

    @property
    def theta(self):
        return self.predict(np.eye(len(self._root)))

    def predict(self, X):
        return (self._whiten(X) @ self._rotated).astype(float)

    def width(self, X):
        return np.sqrt((self._whiten(X) ** 2).sum(axis=1)).astype(float)


def gram(X, regularization):
    return regularization * np.eye(X.shape[1]) + X.T @ X
