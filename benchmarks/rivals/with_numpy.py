"""Rivals in NumPy and SciPy's BLAS."""

import math

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dgemm, dgemv, dger, dsymv, dsyr

from benchmarks.rivals import BLOCK
from benchmarks.suite.common import NOISE


def _generator():
    return np.random.Generator(np.random.SFC64(0))


def _fill_targets(rng, law, out):
    if law == "gaussian":
        return rng.standard_normal(dtype=out.dtype, out=out)
    if out.dtype == np.float32:  # raw bits come several times faster than uniform floats
        bits = rng.bit_generator.random_raw(out.size // 2).view(np.int32).reshape(out.shape)
        return np.multiply(bits, np.float32(2.0**-31), out=out, dtype=np.float32, casting="unsafe")
    rng.random(out=out)
    out *= 2
    out -= 1
    return out


def plain(problem):
    """One run of Algorithm 1 as one would first write it."""
    features, means, dim, members = problem.features, problem.means, problem.dim, problem.members
    gaps = means.max() - means

    def play(horizon):
        rng, regret = np.random.default_rng(0), 0.0
        inverse, moment, sums = np.eye(dim), np.zeros(dim), rng.normal(size=(members, dim))
        for _ in range(horizon):
            sign = 1 if rng.random() < 0.5 else -1
            index = np.argmax(features @ (inverse @ (moment + sign * sums[rng.integers(members)])))
            x = features[index]
            gain = inverse @ x
            inverse -= np.outer(gain, gain / (1 + x @ gain))
            moment += (means[index] + rng.normal(0, NOISE)) * x
            sums += np.outer(rng.normal(size=members) if problem.law == "gaussian" else rng.uniform(-1, 1, members), x)
            regret += gaps[index]
        return regret

    return play


def tuned(problem):
    """One float64 run: symmetric BLAS in place, draws made in advance, and members updated a block at a time."""
    features, means, dim, members = problem.features, problem.means, problem.dim, problem.members
    gaps = means.max() - means

    def play(horizon):
        rng, chosen = _generator(), []
        inverse, moment = np.eye(dim, order="F"), np.zeros(dim)
        sums, targets = rng.normal(size=(dim, members)).T, np.empty((BLOCK, members))
        for _ in range(horizon // BLOCK):
            _fill_targets(rng, problem.law, targets)
            picks, signs = rng.integers(members, size=BLOCK), 2.0 * rng.integers(2, size=(BLOCK, 1)) - 1
            # The member drawn at a step is its value at the start of the block, plus a mix of the rows since.
            starts, mixes, rows = signs * sums[picks], signs * targets.T[picks], np.zeros((BLOCK, dim))
            columns = rows.T
            for row, start, mix, noise in zip(rows, starts, mixes, rng.normal(0, NOISE, BLOCK), strict=True):
                member = dgemv(1.0, columns, mix, 1.0, start)
                chosen.append(index := features.dot(dsymv(1.0, inverse, daxpy(moment, member))).argmax())
                row[:] = features[index]
                gain = dsymv(1.0, inverse, row)
                dsyr(-1 / (1 + ddot(gain, row)), gain, a=inverse, overwrite_a=True)
                daxpy(row, moment, dim, means[index] + noise)
            dgemm(1.0, targets.T, columns, 1.0, sums, trans_b=True, overwrite_c=True)
        return gaps[chosen].sum()

    return play


def lockstep(problem):
    """All runs at once in float32, so that scoring is one matrix product; members as in `tuned`."""
    features, means = problem.features.astype(np.float32), problem.means.astype(np.float32)
    dim, members, runs, gaps = problem.dim, problem.members, problem.runs, means.max() - means
    columns, each = features.T.copy(), np.arange(runs)[:, None]

    def play(horizon):
        rng, regret = _generator(), 0.0
        inverse, moment = np.tile(np.eye(dim, dtype=np.float32), (runs, 1, 1)), np.zeros((runs, 1, dim), np.float32)
        sums = rng.standard_normal((runs, members, dim), np.float32)
        targets, scores = np.empty((runs, members, BLOCK), np.float32), np.empty((runs, len(features)), np.float32)
        for _ in range(horizon // BLOCK):
            _fill_targets(rng, problem.law, targets)
            picks = rng.integers(members, size=(runs, BLOCK))
            signs = 2 * rng.integers(2, size=(runs, BLOCK, 1)).astype(np.float32) - 1
            starts, mixes = signs * sums[each, picks], signs * targets[each, picks]
            rows, noises = np.zeros((runs, BLOCK, dim), np.float32), rng.standard_normal((BLOCK, runs), np.float32)
            for step in range(BLOCK):
                now = slice(step, step + 1)
                thetas = (moment + starts[:, now] + mixes[:, now, :step] @ rows[:, :step]) @ inverse
                indices = np.dot(thetas[:, 0], columns, out=scores).argmax(axis=1)
                rows[:, step] = x = features.take(indices, axis=0)
                gain = (x[:, None] @ inverse)[:, 0]
                gain /= np.sqrt(1 + np.einsum("ri,ri->r", gain, x))[:, None]
                inverse -= np.einsum("ri,rj->rij", gain, gain)
                moment[:, 0] += (means[indices] + NOISE * noises[step])[:, None] * x
                regret += gaps[indices].sum()
            sums += targets @ rows
        return regret / runs

    return play


def per_arm(contexts, labels, arms):
    """LinUCB, which needs no draws and so is the quickest per-arm policy in NumPy."""
    dim = contexts.shape[1]

    def play(horizon):
        # Each arm's V⁻¹ with its θ̂ below, so that one product gives every gain and mean.
        models, mistakes = np.tile(np.eye(dim + 1, dim), (arms, 1, 1)), 0
        flat = models.reshape(-1, dim)
        for x, label in zip(contexts[:horizon], labels, strict=False):
            products = flat.dot(x).reshape(arms, -1)
            variances = products[:, :dim].dot(x)
            arm = int((products[:, dim] + 0.25 * np.sqrt(variances)).argmax())
            products[arm, dim] -= arm == label
            dger(-1 / (1 + variances[arm]), products[arm, :dim], products[arm], a=models[arm].T, overwrite_a=True)
            mistakes += arm != label
        return mistakes

    return play


def scan(features, dtype):
    matrix = np.asarray(features, dtype)

    def answer(queries):
        queries = queries.astype(dtype, copy=False)
        if queries.ndim == 1:
            return matrix.dot(queries).argmax()
        # In slices of the catalogue, so that the scores stay in the cache.
        span, each = max(2048, 2**18 // len(queries)), np.arange(len(queries))
        best, top = np.zeros(len(queries), np.int64), np.full(len(queries), -math.inf, dtype)
        for first in range(0, len(matrix), span):
            scores = queries @ matrix[first : first + span].T
            places = scores.argmax(axis=1)
            tops = scores[each, places]
            best, top = np.where(tops > top, first + places, best), np.maximum(tops, top)
        return best

    return answer
