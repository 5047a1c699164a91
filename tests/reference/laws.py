"""Checks of samples against a law. A correct sampler fails one with a chance of about 1e-5, whatever its seed."""

import numpy as np
from scipy import stats

LEVEL = 1e-5


def assert_law(samples, law):
    assert stats.kstest(np.ravel(samples), law.cdf).pvalue > LEVEL


def assert_frequencies(choices, chances):
    counts = np.bincount(choices, minlength=len(chances))
    law = stats.binom(len(choices), np.clip(chances, 0, 1))
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > LEVEL / len(chances), (counts, chances)


def assert_white(rows):
    """Independent rows have mean 0 and covariance I, to five standard errors of a Gaussian sample."""
    count, dim = rows.shape
    np.testing.assert_allclose(rows.mean(axis=0), 0, atol=5 / np.sqrt(count))
    errors = (rows.T @ rows / count - np.eye(dim)) / np.sqrt(1 + np.eye(dim))
    np.testing.assert_allclose(errors, 0, atol=5 / np.sqrt(count))
