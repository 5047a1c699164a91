"""A polytope's answer does not depend on how its rows, columns and offsets are scaled."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastens as fe


def vertices(A, b):
    corners = [list(rows) for rows in itertools.combinations(range(len(A)), A.shape[1])]
    points = np.array([np.linalg.solve(A[rows], b[rows]) for rows in corners if abs(np.linalg.det(A[rows])) > 1e-9])
    return points[(points @ A.T <= b + 1e-12).all(axis=1)]


def test_loose_bounds_do_not_hide_a_row():
    polytope = fe.Polytope([[-1, 0], [0, -1], [1, 1], [1, 2], [1, 0], [0, 1]], [0, 0, 1, 1.5, 1e9, 1e9])
    assert_allclose(polytope.argmax([0, 1]), [0, 0.75], atol=1e-15)


@pytest.mark.parametrize("kind", ["rows", "columns", "loose", "far", "rows columns loose", "flat far"])
def test_against_every_vertex(kind):
    rng = np.random.default_rng(0)
    A = np.vstack([rng.normal(size=(5, 3)), np.eye(3), -np.eye(3)])
    b = np.r_[rng.uniform(0.5, 1, 5), np.ones(3), np.zeros(3)]
    if "flat" in kind:
        A, b = np.vstack([A, np.ones(3), -np.ones(3) / 3]), np.r_[b, 0.3, -0.1]
    corners, queries = vertices(A, b), rng.normal(size=(7, 3))
    if "loose" in kind:
        A, b = np.vstack([A, *[np.eye(3)] * 5]), np.r_[b, 10 ** rng.uniform(8, 40, 15)]
    origin = rng.normal(size=3) * 1e9 * ("far" in kind)
    rows = 10 ** (rng.uniform(-20, 20, len(b)) * ("rows" in kind))
    units = np.array([1e-15, 1, 1e12]) ** ("columns" in kind)
    polytope = pickle.loads(pickle.dumps(fe.Polytope(rows[:, None] * A / units, rows * (b + A @ origin))))
    expected = corners[(queries @ corners.T).argmax(axis=1)]
    assert_allclose(polytope.argmax(queries / units) / units - origin, expected, atol=1e-4 if "far" in kind else 1e-12)


def test_a_small_part_of_theta_counts():
    polytope = fe.Polytope([[-1, 0, 0], [0, -1, 0], [0, 0, -1], [1, 0, 0], [0, 1, 1]], [0, 0, 0, 1, 1])
    assert_allclose(polytope.argmax([[-1, 2e-13, 1e-13], [-1, 1e-13, 2e-13]]), [[0, 1, 0], [0, 0, 1]], atol=1e-15)


def test_emptiness_is_not_hidden_by_loose_bounds():
    with pytest.raises(ValueError, match="empty"):
        fe.Polytope([[1], [-1], [1], [1], [1]], [1, -1.5, 1e12, 1e12, 1e12])
