"""The rival in JAX: float32, `scan` over steps and `vmap` over runs."""

import jax
import jax.numpy as jnp

from benchmarks.rivals import BLOCK
from benchmarks.suite.common import NOISE


def _argmax(scores):
    """Two plain reductions vectorise on a CPU, where `jnp.argmax` does not."""
    places = jnp.arange(len(scores), dtype=jnp.float32)
    return jnp.where(scores == scores.max(), places, 0).max().astype(jnp.int32)


def _targets(key, members, law):
    """From MurmurHash3's finaliser on a counter, as JAX's own generators would take most of a step on a CPU."""
    bits = jax.random.bits(key) + jnp.arange(members * BLOCK, dtype=jnp.uint32).reshape(members, BLOCK)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    uniform = ((bits.astype(jnp.int32) >> 9) + 0.5) * 2.0**-22
    return 2**0.5 * jax.lax.erf_inv(uniform) if law == "gaussian" else uniform


def scan_and_vmap(problem):
    """Compiles here, once for any horizon. Members are updated a block at a time, as in tuned NumPy."""
    dim, members = problem.dim, problem.members

    def run(key, blocks, features, means):
        def step(state, draws):
            (inverse, moment, rows), (place, start, mix, noise) = state, draws
            index = _argmax(features @ (inverse @ (moment + start + mix @ rows)))
            x = features[index]
            gain = inverse @ x
            inverse -= jnp.outer(gain, gain / (1 + gain @ x))
            return (inverse, moment + (means[index] + noise) * x, rows.at[place].set(x)), means[index]

        def block(number, state):
            inverse, moment, sums, earned = state
            keys = jax.random.split(jax.random.fold_in(key, number), 3)
            targets = _targets(keys[0], members, problem.law)
            picks, flips = jnp.divmod(jax.random.randint(keys[1], (BLOCK,), 0, 2 * members), 2)
            signs, noises = 2.0 * flips[:, None] - 1, NOISE * jax.random.normal(keys[2], (BLOCK,))
            draws = jnp.arange(BLOCK), signs * sums[picks], signs * targets[picks], noises
            (inverse, moment, rows), rewards = jax.lax.scan(step, (inverse, moment, jnp.zeros((BLOCK, dim))), draws)
            return inverse, moment, sums + targets @ rows, earned + rewards.sum()

        first = jnp.eye(dim), jnp.zeros(dim), jax.random.normal(key, (members, dim)), 0.0
        return blocks * BLOCK * means.max() - jax.lax.fori_loop(0, blocks, block, first)[-1]

    keys = jax.random.split(jax.random.key(0), problem.runs)
    arrays = jnp.asarray(problem.features, jnp.float32), jnp.asarray(problem.means, jnp.float32)
    if problem.runs == 1:  # a batch of one would only hide the matrix-vector products from the compiler
        function, keys = run, keys[0]
    else:
        function = jax.vmap(run, in_axes=(0, None, None, None))
    program = jax.jit(function).lower(keys, 1, *arrays).compile()
    return lambda horizon: jax.device_get(program(keys, horizon // BLOCK, *arrays)).mean()
