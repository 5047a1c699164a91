"""The routines that the policies use, on plain arrays. Call them from Python, from `@njit` code or from a hook.

They release the GIL. They check shapes and dtypes, but not the values in arrays. What they write to may be float64 or
float32, which keeps about seven digits. Inputs may have any real dtype, and C-contiguous arrays are the quickest. Each
mixture of dtypes and layouts is compiled when it is first used.

In a tight loop, pass the scratch space `work` and the result's array `out`, so that no array is made. `woodbury`,
`top_k` and `argmax` of many queries always make a little scratch space. Removing a row by a negative weight loses
accuracy if that row was most of what V held in its direction.
"""

from fastens.kernels._algebra import (
    accumulate,
    cholesky_draw,
    cholesky_solve,
    cholesky_update,
    sherman_morrison,
    woodbury,
)
from fastens.kernels._ranking import argmax, top_k
from fastens.kernels._streams import (
    random_binomial,
    random_gamma,
    random_integer,
    random_normal,
    random_uniform,
    random_word,
    seed_stream,
)

__all__ = [
    "accumulate",
    "argmax",
    "cholesky_draw",
    "cholesky_solve",
    "cholesky_update",
    "random_binomial",
    "random_gamma",
    "random_integer",
    "random_normal",
    "random_uniform",
    "random_word",
    "seed_stream",
    "sherman_morrison",
    "top_k",
    "woodbury",
]
