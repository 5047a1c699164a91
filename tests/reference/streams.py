"""Replaying SFC64 streams with NumPy's own generator."""

import numpy as np


def sfc64(words):
    """NumPy's generator, set to a state of four words."""
    generator = np.random.SFC64()
    generator.state = generator.state | {"state": {"state": np.array(words, np.uint64)}}
    return generator


def bounded_targets(wide, law, count):
    """(count, 8) targets from the four streams in the columns of `wide`: each word gives two, low half first."""
    words = np.column_stack([sfc64(column).random_raw(count) for column in wide.T])
    uniform = (words.view(np.int32) + 0.5) / 2**31
    return {"uniform": uniform, "rademacher": np.sign(uniform), "ternary": np.sign(uniform) * (abs(uniform) > 1 / 3)}[
        law
    ]
