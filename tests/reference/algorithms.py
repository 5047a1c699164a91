"""The paper's algorithms, line by line. Every random draw is an argument."""

import numpy as np

TARGETS = {
    "uniform": lambda rng, size: rng.uniform(-1, 1, size),
    "gaussian": lambda rng, size: rng.standard_normal(size),
    "rademacher": lambda rng, size: rng.choice([-1.0, 1.0], size),
    "ternary": lambda rng, size: rng.choice([-1.0, 0.0, 1.0], size),
}


def on_sphere(rng, *shape):
    points = rng.standard_normal(shape)
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def beta(V, regularization, delta, *, noise=1.0, norm=1.0):
    information = np.linalg.slogdet(V / regularization)[1]
    return norm * np.sqrt(regularization) + noise * np.sqrt(2 * np.log(1 / delta) + information)


class Algorithm1:
    def __init__(self, initial_sums, regularization):
        self.S = initial_sums.copy()
        self.V = regularization * np.eye(self.S.shape[1])
        self.b = np.zeros(self.S.shape[1])

    def parameters(self, scale):
        """The m vectors with the sign +, then the m with −."""
        theta, deviations = np.linalg.solve(self.V, self.b), np.linalg.solve(self.V, self.S.T).T
        return np.vstack([theta + scale * deviations, theta - scale * deviations])

    def update(self, x, reward, targets):
        self.V += np.outer(x, x)
        self.b += reward * x
        self.S += np.outer(targets, x)


class Algorithm2:
    def __init__(self, initial_sums, regularization, scale):
        self.w = scale * np.vstack([initial_sums, -initial_sums]) / regularization
        self.V = regularization * np.eye(self.w.shape[1])
        self.scale = scale

    def parameters(self, scale):
        assert scale == self.scale
        return self.w

    def update(self, x, reward, targets):
        before, self.V = self.V, self.V + np.outer(x, x)
        perturbed = reward + self.scale * np.concatenate([targets, -targets])
        self.w = np.linalg.solve(self.V, before @ self.w.T + np.outer(x, perturbed)).T


def ensemble_regret(rng, actions, theta, *, noise, size, law, regularization, scale, horizon, runs):
    """The final regret of independent runs of Algorithm 1, played side by side."""
    dim, means, each = len(theta), actions @ theta, np.arange(runs)
    S = rng.standard_normal((runs, size, dim)) if law == "gaussian" else np.sqrt(dim) * on_sphere(rng, runs, size, dim)
    S *= np.sqrt(regularization)
    V, b, regret = np.tile(regularization * np.eye(dim), (runs, 1, 1)), np.zeros((runs, dim)), np.zeros(runs)
    for _ in range(horizon):
        signed = rng.choice([-1, 1], (runs, 1)) * S[each, rng.integers(size, size=runs)]
        chosen = (np.linalg.solve(V, (b + scale * signed)[..., None])[..., 0] @ actions.T).argmax(axis=1)
        x = actions[chosen]
        V += x[:, :, None] * x[:, None, :]
        b += (means[chosen] + noise * rng.standard_normal(runs))[:, None] * x
        S += TARGETS[law](rng, (runs, size, 1)) * x[:, None, :]
        regret += means.max() - means[chosen]
    return regret
